"""NumPy cells as categories: codes and levels, without sorting the rows."""

from __future__ import annotations

import datetime
import unicodedata
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastem._sources.cells import COMPLEX, BadCell, is_missing
from fastem._sources.table import Coded
from fastem._types import Array

_NARROW = 256  # a range of integers up to this wide serves as levels, used or not
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_NO_LEVELS = np.empty(0, np.int64)


def encode(values: Array) -> Coded:
    """Encode one column."""
    if isinstance(values, np.ma.MaskedArray):
        present = np.flatnonzero(~np.ma.getmaskarray(values))
        codes = np.full(len(values), -1)
        codes[present] = np.arange(len(present))
        return recode(codes, values.data[present])
    values = np.ascontiguousarray(values)
    if values.dtype.kind in "biuf" and (narrow := encode_narrow(values[:, None])):
        return narrow[0]
    return recode(*_factorise(values))


def encode_narrow(matrix: Array) -> list[Coded] | None:
    """Encode all columns by subtraction, if they hold a narrow range of whole numbers."""
    kind = matrix.dtype.kind
    low, high = matrix.min().item(), matrix.max().item()
    holes = low != low
    if holes:
        low, high = np.fmin.reduce(matrix, None).item(), np.fmax.reduce(matrix, None).item()
    if not (high - low < _NARROW and -(2**52) < low < 2**52 and low == int(low)):
        return None
    n_rows, n_columns = matrix.shape
    dtype = _code_type(int(high - low) + 1)
    codes = np.empty((n_columns, n_rows), dtype)
    step = max(250, 100_000 // n_columns)  # a strip that is transposed within the cache
    for start in range(0, n_rows, step):
        strip = matrix[start : start + step]
        if kind == "f":
            if (strip > np.floor(strip)).any():
                return None
            strip = np.fmax(strip - low, -1) if holes else strip - low
        elif low and kind != "b":
            strip = strip - low  # may wrap around in int8, which the unsigned cast undoes
            strip = strip.astype(np.uint8)
        codes[:, start : start + step] = strip.astype(dtype, copy=False).T
    levels = np.array([False, True]) if kind == "b" else np.arange(int(low), int(high) + 1)
    return [Coded(column, levels) for column in codes]


def recode(codes: Array, values: Array) -> Coded:
    """Turn codes into `values`, which may repeat, be missing or be of any type, into levels."""
    try:
        renumber, levels = _levels(values)
    except BadCell as bad:
        rows = np.flatnonzero(codes == bad.row)
        if len(rows):
            bad.row = int(rows[0])
            raise
        values = values.astype(object)  # no row holds the bad value
        values[bad.row] = None
        return recode(codes, values)
    dtype = _code_type(len(levels))
    if np.array_equal(renumber, np.arange(len(values))):
        return Coded(codes.astype(dtype), levels)
    return Coded(np.append(renumber, -1).astype(dtype).take(codes), levels)


def _code_type(n_levels: int) -> Any:
    return np.int8 if n_levels < 1 << 7 else np.int16 if n_levels < 1 << 15 else np.int32


def _factorise(values: Array) -> tuple[Array, Array]:
    """Codes and the values that they stand for, by one round of hashing the cells' bytes.

    The bytes of an object are its address. Cells that lose their slot stand for themselves.
    """
    if values.dtype.kind in "TV" or not values.itemsize:
        values = values.astype(object)
    width = next(width for width in (8, 4, 2, 1) if values.itemsize % width == 0)
    if values.dtype.kind == "O":
        words = np.frombuffer(values.tobytes(), f"u{width}")[None]
    else:
        words = np.ascontiguousarray(values[:, None].view(f"u{width}").T)
    keys = words[0] * _GOLDEN
    for word in words[1:]:
        keys += word
        keys *= _GOLDEN
    bits = min(16, len(values).bit_length() + 2)
    slots = (keys >> np.uint64(64 - bits)).view(np.int64)
    owners = np.full(1 << bits, -1, np.int32)
    owners[slots] = np.arange(len(values), dtype=np.int32)
    taken = np.flatnonzero(owners >= 0)
    winners = owners[taken]
    owners[taken] = np.arange(len(taken))
    codes = owners.take(slots).astype(np.intp)
    lost = np.zeros(len(values), bool)
    for word in words:
        lost |= word[winners].take(codes) != word
    losers = np.flatnonzero(lost)
    codes[losers] = len(winners) + np.arange(len(losers))
    return codes, values[np.concatenate([winners, losers])]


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
    if set(map(type, cells)) != {str}:
        cells = [_plain(row, cell) for row, cell in enumerate(cells)]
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
            return recode(renumber, np.array(composed, dtype=object))
        return renumber, np.array(distinct, dtype=object)
    if len(numbers) < len(distinct):
        word = next(cell for cell in distinct if isinstance(cell, str))
        problem = f"is text, but the column also holds {numbers[0]}. Give it one type."
        raise BadCell(cells.index(word), word, problem)
    levels = recode(renumber, np.array(numbers))
    return levels.codes, levels.levels


def _plain(row: int, cell: Any) -> str | bool | int | float | None:
    """The cell as a value that can be a level."""
    if is_missing(cell):
        return None
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    if isinstance(cell, Integral):
        if abs(int(cell)) >= 2**63:
            raise BadCell(row, cell, "is too large for a level. Use text.")
        return int(cell)
    if isinstance(cell, Real | Decimal):
        return float(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, datetime.date):
        return str(cell).removesuffix(" 00:00:00")  # a day is one level in every format
    if isinstance(cell, str | datetime.time | datetime.timedelta):
        return str(cell)
    if isinstance(cell, complex | np.complexfloating):
        raise BadCell(row, cell, COMPLEX)
    problem = f"cannot be a level: the argument must be a string or a number, not {type(cell)}."
    raise BadCell(row, cell, problem, kind=TypeError)
