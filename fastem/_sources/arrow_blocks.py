"""Arrow tables and schemas as blocks. Imported only when there is Arrow data."""

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from fastem._sources.blocks import Block, Columns
from fastem._sources.cells import BadRow

OBJECTS = pa.struct({"object": pa.bool_()})
"""Stands in a schema for Polars objects, which Arrow cannot hold."""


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
