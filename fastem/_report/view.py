"""A fitted model's attributes, arranged by kind of column, whichever estimator they came from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastem._types import Array


class View:
    """`gaussian`, `categorical`, `poisson` and `counts` are positions among the features."""

    def __init__(self, model: Any) -> None:
        self.model, self.weights = model, np.asarray(model.weights_, float)
        self.k = len(self.weights)
        columns = getattr(model, "columns_", None) or _one_kind(model)
        self.listed = getattr(model, "group_params_", {})
        """The groups of `families=`, which have no attributes of their own."""
        self.gaussian, self.categorical, self.poisson, self.counts = (
            () if kind in self.listed else columns.get(kind, ())
            for kind in ("gaussian", "categorical", "poisson", "counts")
        )
        self.n_columns = len({feature for own in columns.values() for feature in own})
        self.names: Sequence[str] | None = getattr(model, "feature_names_in_", None)

    def name(self, feature: int) -> str:
        return f"column {feature}" if self.names is None else self.names[feature]

    def estimates(self, most: int) -> Iterator[tuple[str, str, list[str], Array]]:
        """For each parameter of a `listed` group: their two names, and the labels and the
        (components, values) of up to `most` of its values."""
        if not self.listed:
            return
        restored = self.model._restored()
        groups = zip(self.model.columns_.items(), restored.model.groups, restored.params.parts)
        for (name, own), group, params in groups:
            found = (
                group.estimates(params, list(map(self.name, own))) if name in self.listed else {}
            )
            for key, (labels, values) in found.items():
                values = np.broadcast_to(values, (self.k, len(labels)))
                shown = largest(self.spread(values), most)
                texts = [
                    " ".join(str(part) for part in labels[i] if part is not None) for i in shown
                ]
                yield name, key, texts, values[:, shown]

    @property
    def means(self) -> Array:
        return np.asarray(self.model.means_, float)

    def covariances(self, columns: Sequence[int]) -> Array:
        """Each component's matrix over a few of the Gaussian columns."""
        values, kind = np.asarray(self.model.covariances_, float), self.model.covariance_type
        if kind in ("diag", "spherical"):
            return self.deviations[:, columns, None] ** 2 * np.eye(len(columns))
        part = values[..., columns, :][..., columns]
        return np.broadcast_to(part, (self.k, len(columns), len(columns)))

    @property
    def deviations(self) -> Array:
        """Standard deviations, components by Gaussian columns."""
        values, kind = np.asarray(self.model.covariances_, float), self.model.covariance_type
        if kind != "diag":
            values = values[:, None] if kind == "spherical" else values.diagonal(0, -2, -1)
        return np.broadcast_to(np.sqrt(values), (self.k, len(self.gaussian)))

    def levels(self, column: int) -> tuple[Array, Array]:
        """One categorical column's levels, and their probabilities in each component."""
        model = self.model
        return np.asarray(model.categories_[column]), np.asarray(model.probabilities_[column])

    def spread(self, values: Array) -> Array:
        """The variance among components, for each column of `values`."""
        return self.weights @ (values - self.weights @ values) ** 2


def _one_kind(model: Any) -> dict[str, Sequence[int]]:
    if hasattr(model, "means_"):
        return {"gaussian": range(np.shape(model.means_)[1])}
    if hasattr(model, "categories_"):
        return {"categorical": range(len(model.categories_))}
    return {"counts": range(np.shape(model.probabilities_)[1])}


def largest(values: Any, most: int) -> Array:
    """The positions of the `most` largest values, in their own order."""
    return np.sort(np.argsort(-np.asarray(values), kind="stable")[:most])


def telling_gaussians(view: View, most: int) -> Array:
    """The Gaussian columns whose means differ most among components, relative to their widths."""
    return largest(view.spread(view.means) / (view.weights @ view.deviations**2), most)


def telling_categoricals(view: View, most: int) -> Array:
    """The categorical columns whose probabilities differ most among components."""
    spreads = [view.spread(view.levels(j)[1]).sum() for j in range(len(view.categorical))]
    return largest(spreads, most)


def telling_rates(view: View, most: int) -> Array:
    """The Poisson columns whose rates differ most; the square root evens out their noise."""
    return largest(view.spread(np.sqrt(view.model.rates_)), most)
