"""NumPy cells as categories: codes and levels, without sorting the rows."""

import datetime
import unicodedata
import uuid
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastem._sources.cells import COMPLEX, BadCell, is_missing
from fastem._sources.source import Categories, Coded
from fastem._types import Array
lazy from fastem._kernels import text  # so that `fastem --help` loads no Numba
lazy from fastem._sources import arrow

_NARROW = 127  # a range of integers up to this wide serves as levels, used or not
_STRIP_CELLS = 100_000  # transposed at a time, within the cache
_MANY_OBJECTS = 1000  # from which equal text is found by Arrow, not by a dict
_SPELT = ("Period", "Interval")  # types of pandas
_NO_LEVELS = np.empty(0, np.int64)


def encode(values: Array) -> Coded:
    """Encode one column."""
    if isinstance(values, np.ma.MaskedArray):
        present = np.flatnonzero(~np.ma.getmaskarray(values))
        codes, distinct = np.full(len(values), -1), _NO_LEVELS
        if len(present):
            codes[present], distinct = _factorise(values.data[present])
        return recode(codes, distinct)
    values = np.ascontiguousarray(values)
    if values.dtype.kind in "biuf" and (narrow := encode_narrow(values[:, None])):
        return next(iter(narrow))
    return recode(*_factorise(values))


def encode_narrow(matrix: Array) -> Categories | None:
    """Encode all columns by subtraction, if they hold a narrow range of whole numbers."""
    kind, (n_rows, n_columns) = matrix.dtype.kind, matrix.shape
    matrix = matrix.view(np.uint8) if kind == "b" else matrix
    codes, step = np.empty((n_columns, n_rows), np.int8), max(250, _STRIP_CELLS // n_columns)
    low, high, gaps = np.inf, -np.inf, False
    for start in range(0, n_rows, step):  # each strip is read from memory only once
        strip = matrix[start : start + step]
        low = min(low, float(np.fmin.reduce(strip, None)))
        high = max(high, float(np.fmax.reduce(strip, None)))
        if not (high - low < _NARROW and -(2**31) < low < 2**31):
            return None
        if kind == "f":
            if (strip > np.floor(strip)).any():
                return None
            gaps = gaps or bool(np.isnan(strip).any())
            strip = (np.nan_to_num(strip) if gaps else strip).astype(np.int32)
        codes[:, start : start + step] = strip.astype(np.int8).T  # which wraps around
    if low:
        codes -= np.int64(low).astype(np.int8)  # and this wraps back
    if gaps:
        codes[np.isnan(matrix).T] = -1
    levels = np.arange(int(low), int(high) + 1).astype(bool if kind == "b" else np.int64)
    return Categories(codes, (levels,) * n_columns, (False,) * n_columns)


def recode(codes: Array, values: Array, ordered: bool = False) -> Coded:
    """Turn codes into `values`, which may repeat, be missing or be of any type, into levels."""
    if values.dtype.kind == "O" and len(values) < _NARROW and _are_levels(values.tolist()):
        return Coded(codes.astype(np.int8), values, ordered)
    try:
        renumber, levels = _levels(values)
    except BadCell as bad:
        rows = np.flatnonzero(codes == bad.row)
        if len(rows):
            bad.row = int(rows[0])
            raise
        values = values.astype(object)  # no row holds the bad value
        values[bad.row] = None
        return recode(codes, values, ordered)
    if ordered:  # the levels of numbers come sorted
        order = np.array(list(dict.fromkeys(renumber[renumber >= 0].tolist())), np.intp)
        renumber, levels = np.append(order.argsort(), -1)[renumber], levels[order]
    dtype = _code_type(len(levels))
    if np.array_equal(renumber, np.arange(len(values))):
        return Coded(codes.astype(dtype), levels, ordered)
    return Coded(np.append(renumber, -1).astype(dtype).take(codes), levels, ordered)


def _are_levels(cells: list[Any]) -> bool:
    """Whether they are plain, distinct words, as they usually are."""
    words = {cell for cell in cells if type(cell) is str and cell.isascii() and cell.strip()}
    return 0 < len(words) == len(cells)


def _code_type(n_levels: int) -> Any:
    return np.int8 if n_levels < 1 << 7 else np.int16 if n_levels < 1 << 15 else np.int32


def _factorise(values: Array) -> tuple[Array, Array]:
    """Codes, and the values that they stand for. Objects are told apart by their addresses."""
    if values.dtype.kind in "TV" or not 0 < values.itemsize <= text.LONGEST_CELL:
        values = values.astype(object)
    offsets = np.arange(len(values) + 1) * values.itemsize
    codes, firsts = text.factorise(
        np.frombuffer(values.tobytes(), np.uint8), offsets, values.itemsize
    )
    distinct = values[firsts]
    if values.dtype.kind != "O" or len(firsts) < _MANY_OBJECTS:
        return codes, distinct
    if (coded := arrow.as_text_dictionary(distinct)) is None:
        return codes, distinct
    return coded.indices.fill_null(-1).to_numpy()[codes], np.array(
        coded.dictionary.to_pylist(), object
    )


def _levels(values: Array) -> tuple[Array, Array]:
    """The level of each value, or -1, and the distinct levels."""
    kind = values.dtype.kind
    if not len(values):
        return _NO_LEVELS, _NO_LEVELS
    if kind in "Mm":
        values = values.astype(f"{kind}8[us]")  # the unit that Python's own types have
    if kind not in "biuf":
        return _object_levels(values.tolist())
    if kind == "u" and values.max() >= 2**63:
        raise BadCell(int(values.argmax()), values.max(), "is too large for a level. Use text.")
    if kind == "f" and np.isinf(values).any():
        row = int(np.isinf(values).argmax())
        raise BadCell(row, values[row], "is infinite, and cannot be a level. Use NaN if missing.")
    present = values == values
    renumber = np.full(len(values), -1)
    levels, renumber[present] = np.unique(values[present], return_inverse=True)
    if kind == "f":
        levels = levels.astype(np.float64)
        if (levels != np.floor(levels)).any() or (np.abs(levels) >= 2.0**63).any():
            return renumber, levels
    return renumber, levels if kind == "b" else levels.astype(np.int64)


def _object_levels(cells: list[Any]) -> tuple[Array, Array]:
    cells = [
        (cell if cell.strip() else None) if type(cell) is str else _plain(row, cell)
        for row, cell in enumerate(cells)
    ]
    distinct = [cell for cell in dict.fromkeys(cells) if cell is not None]
    index = {None: -1} | {cell: code for code, cell in enumerate(distinct)}
    renumber = np.fromiter(map(index.__getitem__, cells), np.intp, len(cells))
    numbers = [cell for cell in distinct if not isinstance(cell, str)]
    if not distinct:
        return renumber, _NO_LEVELS
    if not numbers:
        # An accent may be its own character, as macOS writes it. The word is the same.
        composed = [unicodedata.normalize("NFC", cell) for cell in distinct]
        if composed != distinct:
            return recode(renumber, np.array(composed, dtype=object))[:2]
        return renumber, np.array(distinct, dtype=object)
    if len(numbers) < len(distinct):
        word = next(cell for cell in distinct if isinstance(cell, str))
        problem = f"is text, but the column also holds {numbers[0]}. Give it one type."
        raise BadCell(cells.index(word), word, problem)
    levels = recode(renumber, np.array(numbers))
    return levels.codes, levels.levels


def spelt_date(moment: datetime.date) -> str:
    """The same in every format: to the microsecond, and a day without a time."""
    if isinstance(moment, datetime.datetime):
        moment = datetime.datetime.combine(moment.date(), moment.timetz())
    return str(moment).removesuffix(" 00:00:00")


def _plain(row: int, cell: Any) -> str | bool | int | float | None:
    """The cell as a value that can be a level."""
    if is_missing(cell):
        return None
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    if isinstance(cell, Integral) and not isinstance(cell, np.timedelta64):
        if abs(int(cell)) >= 2**63:
            raise BadCell(row, cell, "is too large for a level. Use text.")
        return int(cell)
    if isinstance(cell, Real | Decimal) and not isinstance(cell, np.timedelta64):
        return float(cell)
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return _plain(row, cell.astype(f"{cell.dtype.kind}8[us]").item())
    if isinstance(cell, datetime.date):
        return spelt_date(cell)
    if isinstance(cell, datetime.timedelta):  # pandas has a spelling of its own
        return str(datetime.timedelta(cell.days, cell.seconds, cell.microseconds))
    if isinstance(cell, str | datetime.time | uuid.UUID) or type(cell).__name__ in _SPELT:
        return str(cell) if str(cell).strip() else None
    if isinstance(cell, complex | np.complexfloating):
        raise BadCell(row, cell, COMPLEX)
    problem = f"cannot be a level: the argument must be a string or a number, not {type(cell)}."
    raise BadCell(row, cell, problem, kind=TypeError)
