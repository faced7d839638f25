"""Which of a source's columns a model reads."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple, cast

import numpy as np

from fastem import _checks as check
from fastem._engine.encoding import Positions
from fastem._estimators.groups import Entry
from fastem._sources import Source
from fastem._sources.source import find_names, listed
from fastem._types import Array

_MOST_FEATURES = 1_000_000  # of a `Mixture`, whose unused columns no attribute vouches for


def column_or_values(source: Source, value: Any) -> Any:
    """`sample_weight` or `labels`: a column's position if it is a name, and else as it is."""
    if value is not None and isinstance(value, Integral):
        return np.asarray(value)  # one number is not one for each row, and reading will say so
    return source.position(value) if isinstance(value, str) else value


def free_columns(source: Source, taken: Sequence[Any]) -> tuple[int, ...]:
    """The source's default columns, less those that hold weights, labels or keys."""
    positions = {column for column in taken if isinstance(column, int)}
    columns = source.default_columns()
    return (
        tuple(column for column in columns if column not in positions)
        if positions
        else tuple(columns)
    )


class Features(NamedTuple):
    n_features: int
    names: tuple[str, ...] | None
    groups: Positions  # each group's columns, as positions among the features

    @classmethod
    def choose(cls, source: Source, features: Sequence[int], columns: Positions) -> Features:
        """Those of a new model that reads `columns`, which are among `features`."""
        index = {column: i for i, column in enumerate(features)}
        names = source.names and tuple(source.names[column] for column in features)
        return cls(len(features), names, tuple(tuple(index[c] for c in group) for group in columns))

    @classmethod
    def of(cls, estimator: Any, entries: Sequence[Entry]) -> Features:
        """The features of a fitted model, or of one whose attributes were set by hand."""
        first, mixed = entries[0], hasattr(estimator, "columns_")
        width = 0 if mixed else first.group.width(first.values(estimator))
        n = check.integer("n_features_in_", getattr(estimator, "n_features_in_", width), 1)
        names = getattr(estimator, "feature_names_in_", None)
        if names is not None and (
            np.shape(names) != (n,) or not all(isinstance(name, str) for name in names)
        ):
            raise ValueError(f"feature_names_in_ must hold {n} names.")
        if n > (_MOST_FEATURES if mixed else width):
            raise ValueError(
                f"n_features_in_ is {n:,}, but the parameters are for {width:,} columns."
            )
        groups = tuple(map(tuple, getattr(estimator, "columns_", {"": range(n)}).values()))
        if len(groups) != len(entries) or not all(
            group and 0 <= min(group) <= max(group) < n for group in groups
        ):
            raise ValueError("columns_ does not match the model's groups. Fit the model again.")
        return cls(n, None if names is None else tuple(names), groups)

    def attributes(self) -> dict[str, Any]:
        names = {} if self.names is None else {"feature_names_in_": np.array(self.names, object)}
        return {"n_features_in_": self.n_features, **names}

    def labels(self) -> list[tuple[str, ...]]:
        """Each group's columns, as messages name them."""
        return [
            tuple(f'"{self.names[c]}"' if self.names else str(c) for c in group)
            for group in self.groups
        ]

    def find(self, source: Source, owner: str, taken: Sequence[Any]) -> Positions:
        """Where each group's columns are in a new source: by name if both sides have names."""
        if self.names and source.names:
            found = find_names(source.names, self.names)
            for column, span in source.elements.items():
                name = source.names[column].casefold()
                width = sum(own.casefold().rpartition("[")[0] == name for own in self.names)
                if width not in (0, len(span)):
                    raise ValueError(
                        f"{source.place(None, column)} holds vectors of {len(span):,} values, but "
                        f"the model was fitted on vectors of {width:,}."
                    )
            if absent := [name for name, column in zip(self.names, found) if column is None]:
                raise ValueError(
                    f"The model was fitted on {listed(absent)}, missing from {source.place()}, "
                    f"whose columns are {listed(source.names[: source.n_columns])}."
                )
            features = cast(tuple[int, ...], tuple(found))
        else:
            features = free_columns(source, ())
            features = features if len(features) == self.n_features else free_columns(source, taken)
            if len(features) != self.n_features:
                raise ValueError(
                    f"X has {len(free_columns(source, ()))} features, but {owner} is expecting "
                    f"{self.n_features} "
                    "features as input. Without names on both sides, columns are matched by "
                    "position."
                )
        if self.groups == (tuple(range(self.n_features)),):
            return (features,)
        return tuple(tuple(features[c] for c in group) for group in self.groups)


def arrange(features: Features, parts: Sequence[Any]) -> Array:
    """One matrix with a column for each feature, from each group's matrix or list of columns.

    It holds objects if any column is text. A feature that no group reads is NaN.
    """
    if isinstance(parts[0], np.ndarray) and features.groups == (tuple(range(features.n_features)),):
        return parts[0]
    columns = {
        c: column
        for group, part in zip(features.groups, parts)
        for c, column in zip(group, getattr(part, "T", part))
    }
    dtypes = [column.dtype for column in columns.values()] + [np.dtype(float)] * (
        len(columns) < features.n_features
    )
    kinds = {dtype.kind for dtype in dtypes}
    exact = kinds <= set("if") or kinds == {"b"}
    out = np.empty(
        (len(columns[features.groups[0][0]]), features.n_features),
        np.result_type(*set(dtypes)) if exact else object,
    )
    for c in range(features.n_features):
        out[:, c] = columns.get(c, np.nan)
    return out
