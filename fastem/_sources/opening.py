"""From whatever the user passed to a table."""

from __future__ import annotations

import os
from collections.abc import Iterator

import numpy as np

from fastem._sources.files import FileTable, Scan, scan
from fastem._sources.memory import ONE_SHOT, ChunkedTable, MemoryTable, to_block
from fastem._sources.table import Table
from fastem._types import Data


def open_table(data: Data, *, once: bool = False) -> Table:
    """Open any kind of data. With `once`, it will be read only once, so an iterator will do."""
    if isinstance(data, np.ndarray):
        return MemoryTable(to_block(data))
    if isinstance(data, Table):
        return data
    if hasattr(data, "__dask_graph__"):
        from fastem._sources.distributed import DaskTable

        return DaskTable(data)
    if isinstance(data, Scan):
        return FileTable(data)
    if _is_path(data) or (isinstance(data, list | tuple) and data and all(map(_is_path, data))):
        return FileTable(scan(data))
    if isinstance(data, Iterator):
        if not once:
            raise ValueError(ONE_SHOT)
        return ChunkedTable(lambda: data, once=True)
    if callable(data):
        return ChunkedTable(data)
    return MemoryTable(to_block(data))


def _is_path(data: Data) -> bool:
    return isinstance(data, str | os.PathLike)
