"""NumPy cells as numbers, counts, weights and labels, and the error for one that is none."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastem._types import Array

NOT_A_NUMBER = "is not a number. Fix the cell, or leave it empty if it is missing."
COMPLEX = "is complex. Complex data not supported: give real and imaginary parts a column each."


class BadCell(Exception):
    """A cell that cannot be used. The table that catches it knows how to name the place."""

    def __init__(
        self,
        row: int,
        value: object,
        problem: str,
        column: int | None = None,
        kind: type[Exception] = ValueError,
    ) -> None:
        value = value.item() if isinstance(value, np.number | np.bool_) else value
        shown = f'"{value}"' if isinstance(value, str) else str(value)
        super().__init__(f"{shown if len(shown) <= 60 else shown[:57] + '...'} {problem}")
        self.row, self.value, self.column, self.kind = int(row), value, column, kind


class BadRow(BadCell):
    """A row that cannot be used, whatever its cells."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, None, problem)
        self.args = (problem,)


@contextmanager
def in_column(column: int | None) -> Iterator[None]:
    """Attribute any bad cell to `column`."""
    try:
        yield
    except BadCell as bad:
        bad.column = column
        raise


def is_missing(value: object) -> bool:
    if value is None or value is np.ma.masked:
        return True
    if isinstance(value, float | np.floating):
        return bool(value != value)
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NA or value is pandas.NaT)


def to_numbers(values: Array) -> Array:
    """One column as a plain array of any real dtype, with NaN where it is missing."""
    if isinstance(values, np.ma.MaskedArray):
        blank = "0" if values.dtype.kind in "SUT" else 0
        return np.where(np.ma.getmaskarray(values), np.nan, to_numbers(values.filled(blank)))
    kind = values.dtype.kind
    if kind in "biuf":
        return values
    if kind not in "OSUT":
        raise BadCell(0, values[0], COMPLEX if kind == "c" else not_numeric(values.dtype))
    cells = values.tolist()
    if set(map(type, cells)) <= {float, int, bool, type(None)}:
        return values.astype(np.float64)
    return np.array([_number(row, cell) for row, cell in enumerate(cells)])


def not_numeric(dtype: object) -> str:
    return f"is not a number: its type is {dtype}. Convert the column, or leave it out."


def _number(row: int, cell: Any) -> float:
    if is_missing(cell) or (isinstance(cell, str) and not cell.strip()):
        return np.nan
    if isinstance(cell, complex | np.complexfloating):
        raise BadCell(row, cell, COMPLEX)
    try:
        if isinstance(cell, str) and "_" in cell:  # Python reads "1_2" as 12
            raise ValueError
        return float(cell)
    except ValueError:
        raise BadCell(row, cell, NOT_A_NUMBER) from None
    except TypeError as error:
        raise BadCell(row, cell, f"is not a number: {error}.", kind=TypeError) from None


def check_counts(counts: Any, columns: Sequence[int]) -> None:
    """Refuse a CSR matrix that holds anything but whole numbers from 0 up, and NaN."""
    data = counts.data
    bad = (data < 0) | (data > np.floor(data)) | (data == np.inf)
    if bad.any():
        at = int(bad.argmax())
        row = int(np.searchsorted(counts.indptr, at, side="right")) - 1
        problem = "is not a count. Counts are finite whole numbers, 0 or more."
        if data[at] < 0:
            problem += " Negative values in data cannot be counted."
        raise BadCell(row, data[at], problem, columns[counts.indices[at]])


def to_weights(values: Array) -> Array:
    weights = np.ascontiguousarray(to_numbers(values), dtype=np.float64)
    if not 0 <= weights.min() <= weights.max() < np.inf:
        row = int(np.argmin((weights >= 0) & (weights < np.inf)))
        problem = "is not a valid weight. Weights must be finite, and not negative or missing."
        raise BadCell(row, weights[row], problem)
    return weights


def to_labels(values: Array) -> Array:
    problem = "is not a valid label. Give a component's number from 0 up, or -1 if it is unknown."
    try:
        labels = to_numbers(values)
    except BadCell as bad:
        raise BadCell(bad.row, values[bad.row], problem) from None
    wide = labels.astype(np.float64)
    good = (wide >= -1) & (wide < 2.0**53) & (wide == np.floor(wide))
    if not good.all():
        raise BadCell(int(good.argmin()), labels[good.argmin()], problem)
    return labels.astype(np.int64)
