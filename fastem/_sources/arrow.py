"""Arrow columns as numbers and categories. Imported only when there is Arrow data."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastem._kernels.text import LONGEST_CELL, factorise
from fastem._sources import levels
from fastem._sources.blocks import Block, Columns
from fastem._sources.cells import NOT_A_NUMBER, BadCell, BadRow, not_numeric
from fastem._sources.table import Coded
from fastem._types import Array

OBJECTS = pa.struct({"object": pa.bool_()})
"""Stands in a schema for Polars objects, which Arrow cannot hold."""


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
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def encode(column: Any) -> Coded:
    """Encode one column as categories."""
    column = whole(column)
    kind = column.type
    if pa.types.is_nested(kind) or pa.types.is_null(kind) or isinstance(kind, pa.BaseExtensionType):
        return levels.encode(np.fromiter(column.to_pylist(), object, len(column)))
    if pa.types.is_floating(kind) or (pa.types.is_integer(kind) and not column.null_count):
        return levels.encode(column.to_numpy(zero_copy_only=False))
    if not pa.types.is_dictionary(kind):
        column = as_dictionary(column)
    indices = column.indices
    if indices.null_count or pa.types.is_unsigned_integer(indices.type):
        indices = indices.cast(pa.int32()).fill_null(-1)
    values = np.fromiter(column.dictionary.to_pylist(), object, len(column.dictionary))
    return levels.recode(indices.to_numpy(), values, column.type.ordered)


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


def batch_block(batch: Any, schema: Any) -> Block:
    """A table or record batch that holds some of the columns of `schema`."""

    def column(c: int) -> Any:
        _check_type(field := schema.field(c))
        return batch[field.name]

    return Columns(
        column,
        batch.num_rows,
        schema.names,
        lambda c: batch[schema.field(c).name],
        _list_columns(schema),
    )


def head_block(schema: Any, batches: Callable[[str], Iterable[Any]]) -> Block:
    """No rows but, for a column of lists, the first of its `batches`, which shows their length."""

    def column(c: int) -> Any:
        field = schema.field(c)
        if c in lists and not hasattr(getattr(field.type, "storage_type", field.type), "list_size"):
            for batch in filter(lambda b: b[field.name].null_count < len(b), batches(field.name)):
                return batch[field.name].drop_null()[:1]
        return pa.nulls(0, field.type)

    lists = _list_columns(schema)
    return Columns(column, 0, schema.names, None, lists)


def _list_columns(schema: Any) -> list[int]:
    kinds = (getattr(kind, "storage_type", kind) for kind in schema.types)
    return [c for c, kind in enumerate(kinds) if hasattr(kind, "value_field")]


def _check_type(field: Any) -> None:
    """Unless pandas happens to be loaded, its periods would pass for whole numbers."""
    stored = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    name = getattr(field.type, "extension_name", stored)
    if name.startswith("pandas.") or field.type == OBJECTS:
        kind = name or "Object"
        raise BadRow(0, f"its type, {kind}, has no meaning in Arrow. Convert the column to text.")


def index_columns(schema: Any) -> frozenset[int]:
    """Those in which pandas stored its index."""
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    return frozenset(c for c, name in enumerate(schema.names) if name in stored)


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
    except (pa.ArrowException, OverflowError, TypeError):  # objects of several types
        return pa.array([None if cell is None else str(cell) for cell in column], pa.string())
    return carried.cast(pa.string()) if pa.types.is_null(carried.type) else carried


def whole(column: Any) -> Any:
    """One contiguous array, of a type that every compute function takes."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column.cast(pa.large_string()) if column.type == pa.string_view() else column
