"""Which of a table's columns a model reads."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple, cast

import numpy as np

from fastem._estimators import arguments as check
from fastem._estimators.parts import CategoricalPart, Part
from fastem._sources import Table
from fastem._sources.table import find_names, listed
from fastem._types import Array

Positions = tuple[tuple[int, ...], ...]
_MOST_FEATURES = 1_000_000  # of a `Mixture`, whose unused columns no attribute vouches for


def column_or_values(table: Table, value: Any) -> Any:
    """`sample_weight` or `labels`: a column's position if it is a name, and else as it is."""
    if isinstance(value, Integral):
        return np.asarray(value)  # one number is not one for each row, and reading will say so
    return table.position(value) if isinstance(value, str) else value


def free_columns(table: Table, taken: Sequence[Any]) -> tuple[int, ...]:
    """The table's default columns, less those that hold weights, labels or keys."""
    positions = {column for column in taken if isinstance(column, int)}
    columns = table.default_columns()
    return (
        tuple(column for column in columns if column not in positions)
        if positions
        else tuple(columns)
    )


class Layout(NamedTuple):
    n_features: int
    names: tuple[str, ...] | None
    groups: Positions  # each family's columns, as positions among the features

    @classmethod
    def choose(cls, table: Table, features: Sequence[int], columns: Positions) -> Layout:
        """The layout of a new model that reads `columns`, which are among the table's
        `features`."""
        index = {column: i for i, column in enumerate(features)}
        names = table.names and tuple(table.names[column] for column in features)
        return cls(len(features), names, tuple(tuple(index[c] for c in group) for group in columns))

    @classmethod
    def of(cls, estimator: Any, parts: tuple[Part, ...]) -> Layout:
        """The layout of a fitted model, or of one whose attributes were set by hand."""
        first = getattr(estimator, parts[0].attributes[0])
        width = len(first) if isinstance(parts[0], CategoricalPart) else (1, *np.shape(first))[-1]
        n = check.integer("n_features_in_", getattr(estimator, "n_features_in_", width), 1)
        names = getattr(estimator, "feature_names_in_", None)
        if names is not None and (
            np.shape(names) != (n,) or not all(isinstance(name, str) for name in names)
        ):
            raise ValueError(f"feature_names_in_ must hold {n} names.")
        if n > (_MOST_FEATURES if hasattr(estimator, "columns_") else width):
            raise ValueError(
                f"n_features_in_ is {n:,}, but {parts[0].attributes[0]} is for {width:,} columns."
            )
        groups = tuple(map(tuple, getattr(estimator, "columns_", {"": range(n)}).values()))
        if len(groups) != len(parts) or not all(
            group and 0 <= min(group) <= max(group) < n for group in groups
        ):
            raise ValueError("columns_ does not match the model's parts. Fit the model again.")
        return cls(n, None if names is None else tuple(names), groups)

    def attributes(self) -> dict[str, Any]:
        names = {} if self.names is None else {"feature_names_in_": np.array(self.names, object)}
        return {"n_features_in_": self.n_features, **names}

    def labels(self) -> list[tuple[str, ...]]:
        """Each family's columns, as messages name them."""
        return [
            tuple(f'"{self.names[c]}"' if self.names else str(c) for c in group)
            for group in self.groups
        ]

    def find(self, table: Table, owner: str, taken: Sequence[Any]) -> Positions:
        """Where each family's columns are in a new table: by name if both sides have names."""
        if self.names and table.names:
            found = find_names(table.names, self.names)
            for column, span in table.elements.items():
                name = table.names[column].casefold()
                width = sum(own.casefold().rpartition("[")[0] == name for own in self.names)
                if width not in (0, len(span)):
                    raise ValueError(
                        f"{table.place(None, column)} holds vectors of {len(span):,} values, but "
                        f"the model was fitted on vectors of {width:,}."
                    )
            if absent := [name for name, column in zip(self.names, found) if column is None]:
                raise ValueError(
                    f"The model was fitted on {listed(absent)}, missing from {table.place()}, "
                    f"whose columns are {listed(table.names[: table.n_columns])}."
                )
            features = cast(tuple[int, ...], tuple(found))
        else:
            features = free_columns(table, ())
            features = features if len(features) == self.n_features else free_columns(table, taken)
            if len(features) != self.n_features:
                raise ValueError(
                    f"X has {len(free_columns(table, ()))} features, but {owner} is expecting "
                    f"{self.n_features} "
                    "features as input. Without names on both sides, columns are matched by "
                    "position."
                )
        if len(self.groups[0]) == self.n_features and self.groups[0] == tuple(
            range(self.n_features)
        ):
            return (features,)
        return tuple(tuple(features[c] for c in group) for group in self.groups)


def arrange(layout: Layout, parts: Sequence[Any]) -> Array:
    """One matrix with a column for each feature, from each family's matrix or list of columns.

    It holds objects if any column is text. A feature that no family reads is NaN.
    """
    if isinstance(parts[0], np.ndarray) and layout.groups == (tuple(range(layout.n_features)),):
        return parts[0]
    columns = {
        c: column
        for group, part in zip(layout.groups, parts)
        for c, column in zip(group, getattr(part, "T", part))
    }
    dtypes = [column.dtype for column in columns.values()] + [np.dtype(float)] * (
        len(columns) < layout.n_features
    )
    kinds = {dtype.kind for dtype in dtypes}
    exact = kinds <= set("if") or kinds == {"b"}
    out = np.empty(
        (len(columns[layout.groups[0][0]]), layout.n_features),
        np.result_type(*set(dtypes)) if exact else object,
    )
    for c in range(layout.n_features):
        out[:, c] = columns.get(c, np.nan)
    return out
