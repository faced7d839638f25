"""A fitted model, arranged by how its columns can be shown, whichever families model them."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastem._engine.group import Group
from fastem._engine.scores import Label
from fastem._trees import ratio
from fastem._types import Array


class Parameter(NamedTuple):
    """One of a group's parameters, in every component."""

    name: str  # the group's
    group: Group
    key: str
    labels: list[Label]  # whose columns are features
    values: Array  # (components, labels)


class View:
    """`continuous` and `categorical` list the features of all such groups. Those of any other
    group are shown by its `parameters`."""

    def __init__(self, model: Any) -> None:
        self.model, restored = model, model._restored()
        (self.weights,), self.names = restored.params.weights, restored.features.names
        self.k, self.features = len(self.weights), sorted({*sum(restored.features.groups, ())})
        self.continuous: list[int] = []
        self.categorical: list[int] = []
        self.levels: list[tuple[Array, Array]] = []  # with their probabilities in each component
        self.parameters: list[Parameter] = []
        self._moments: list[tuple[Array, Array]] = []
        groups = restored.model.groups, restored.params.parts, restored.features.groups
        for entry, group, params, features in zip(model._entries(), *groups):
            self._add(entry.name, group, params, list(features))
        none = np.empty((self.k, 0))
        self.means = np.hstack([none, *(means for means, _ in self._moments)])
        variances = (c if c.ndim == 2 else c.diagonal(0, 1, 2) for _, c in self._moments)
        self.deviations = np.sqrt(np.hstack([none, *variances]))

    def _add(self, name: str, group: Group, params: Any, features: list[int]) -> None:
        if group.continuous:
            self.continuous += features
            self._moments.append(group.moments(params))
            return
        for key, (labels, values) in group.estimates(params, features).items():
            if group.levels:
                edges = np.cumsum([len(levels) for levels in group.levels])[:-1]
                self.categorical += features
                self.levels += zip(group.levels, np.split(values, edges, axis=1))
            else:
                self.parameters.append(Parameter(name, group, key, labels, values))

    def name(self, feature: int) -> str:
        return f"column {feature}" if self.names is None else self.names[feature]

    def correlations(self, i: int, j: int) -> Array:
        """Of two of the continuous columns, in each component. Groups are independent."""
        start = 0
        for _, covariances in self._moments:
            a, b, start = i - start, j - start, start + covariances.shape[1]
            if covariances.ndim == 3 and min(a, b) >= 0 and max(i, j) < start:
                return covariances[:, a, b] / self.deviations[:, i] / self.deviations[:, j]
        return np.zeros(self.k)

    def _spread(self, values: Array) -> Array:
        """The variance among components, for each column of `values`."""
        return self.weights @ (values - self.weights @ values) ** 2

    def telling_continuous(self, most: int) -> Array:
        """The columns whose means differ most among components, relative to their widths."""
        return largest(self._spread(self.means) / (self.weights @ self.deviations**2), most)

    def telling_categorical(self, most: int) -> Array:
        """The columns whose probabilities differ most among components."""
        return largest([self._spread(table).sum() for _, table in self.levels], most)

    def telling_values(
        self, parameter: Parameter, most: int, among: Collection[int] | None = None
    ) -> Iterator[tuple[str, str, Array]]:
        """The values that differ most for their size, which is how counts vary, or those of the
        features `among`. Each has the name of its column or else its group, and its own."""
        name, _, _, labels, values = parameter
        shown: Sequence[int] | Array
        if among is None:
            shown = largest(ratio(self._spread(values), self.weights @ np.abs(values)), most)
        else:
            shown = [i for i, (column, *_) in enumerate(labels) if column in among]
        for i in shown:
            column, *kind = labels[i]
            owner = name if column is None else self.name(column)
            yield owner, " ".join(str(part) for part in kind if part is not None), values[:, i]


def largest(values: Any, most: int) -> Array:
    """The positions of the `most` largest values, in their own order."""
    return np.sort(np.argsort(-np.asarray(values), kind="stable")[:most])
