"""Arrow columns as numbers and dictionaries. Imported only when there is Arrow data."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastem._kernels.text import LONGEST_CELL, factorise
from fastem._sources.cells import NOT_A_NUMBER, BadCell, not_numeric
from fastem._types import Array


def is_numeric(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def to_numbers(column: Any) -> Array:
    """One column as an array of any real dtype, with NaN for null."""
    column = whole(column)
    kind = column.type
    if pa.types.is_dictionary(kind):
        return to_numbers(whole(column.dictionary).take(column.indices))
    if is_text(kind):
        column = parse_numbers(column)
    elif pa.types.is_decimal(kind):
        column = parse_numbers(column.cast(pa.string()))  # the direct cast is off by an ulp
    elif pa.types.is_boolean(kind) or pa.types.is_null(kind):
        column = column.cast(pa.float64())
    elif not is_numeric(kind):
        row = max(0, pc.index(column.is_valid(), True).as_py())
        raise BadCell(row, column[row].as_py(), not_numeric(kind))
    return column.to_numpy(zero_copy_only=False)


def parse_numbers(text: Any) -> Any:
    """Text as float64. Blank cells are missing, and any other word is a bad cell."""
    if (numbers := try_cast(text, pa.float64())) is not None:
        return numbers
    text = pc.utf8_trim_whitespace(text)
    text = pc.if_else(pc.equal(text, ""), None, text)
    if (numbers := try_cast(text, pa.float64())) is not None:
        return numbers
    good, bad = 0, len(text)  # the first `good` cells are numbers; the first `bad` are not
    while bad - good > 1:
        middle = (good + bad) // 2
        fails = try_cast(text[good:middle], pa.float64()) is None
        good, bad = (good, middle) if fails else (middle, bad)
    raise BadCell(good, text[good].as_py(), NOT_A_NUMBER)


def try_cast(column: Any, kind: Any) -> Any:
    try:
        return column.cast(kind)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return None


def as_dictionary(column: Any) -> Any:
    if is_text(column.type) and len(column):
        _, offsets, text = column.buffers()
        offsets = np.frombuffer(offsets, np.int32 if column.type == pa.string() else np.int64)
        offsets = offsets[column.offset : column.offset + len(column) + 1]
        lengths = offsets[1:] - offsets[:-1]
        longest = int(lengths.max())
        # Nulls usually hold empty text, which is missing too.
        hidden = column.null_count and lengths[np.asarray(column.is_null())].any()
        if text and longest <= LONGEST_CELL and not hidden:
            codes, firsts = factorise(np.frombuffer(text, np.uint8), offsets, longest)
            return pa.DictionaryArray.from_arrays(codes, column.take(firsts), safe=False)
    return column.dictionary_encode()


def as_text_dictionary(objects: Array) -> Any:
    """None unless all are text or missing."""
    with contextlib.suppress(pa.ArrowException, UnicodeError):
        return as_dictionary(whole(pa.array(objects, pa.string(), from_pandas=True)))
    return None


def to_table(columns: list[Any], names: list[str]) -> Any:
    """Columns of either kind, NumPy or Arrow, as one Arrow table."""
    return pa.table([_carried(column) for column in columns], names=names)


def _carried(column: Any) -> Any:
    if not isinstance(column, np.ndarray):
        column = whole(column)
        if pa.types.is_dictionary(column.type):  # each chunk has a dictionary of its own
            return whole(column.dictionary).take(column.indices)
        return column
    try:
        native = column.astype(column.dtype.newbyteorder("="))
        carried = pa.array(native, from_pandas=True)
    except pa.ArrowException, OverflowError, TypeError:  # objects of several types
        return pa.array([None if cell is None else str(cell) for cell in column], pa.string())
    return carried.cast(pa.string()) if pa.types.is_null(carried.type) else carried


def whole(column: Any) -> Any:
    """One contiguous array, of a type that every compute function takes."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column.cast(pa.large_string()) if column.type == pa.string_view() else column
