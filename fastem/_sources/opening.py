"""From whatever the user passed to a table."""

import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from fastem._sources.chunking import BlockSource
from fastem._sources.files import FileSource
from fastem._sources.memory import ONE_SHOT, ChunkedSource, MemorySource, is_a, is_frame, to_block
from fastem._sources.paths import Listing, list_files
from fastem._sources.source import Source
from fastem._sources.text.options import CsvOptions
from fastem._types import Data
lazy from fastem._sources.distributed import DaskSource
lazy from fastem._sources.queries import QuerySource


@dataclass(frozen=True)
class Scan:
    """Data and how to read it, as returned by `scan`."""

    source: Any  # a Listing, or data of any other kind
    columns: tuple[str | int, ...] | None
    options: CsvOptions

    @property
    def paths(self) -> tuple[Path, ...]:
        return self.source.paths if isinstance(self.source, Listing) else ()


def scan(
    paths: Data,
    columns: Iterable[str | int] | str | None = None,
    *,
    delimiter: str | None = None,
    quote: str | None = None,
    escape: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    skip_after_header: int | None = None,
    skip_footer: int | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    missing: Iterable[str | float] | str | float = (),
    text: Iterable[str | int] | str = (),
    encoding: str = "utf-8",
) -> Scan:
    r"""Say which columns of some data to use, and how to read them. It is read a chunk at a time.

    Parameters
    ----------
    paths
        A path, a glob, a folder or a list of them: .npy, Parquet, Arrow IPC, or CSV or TSV
        (gzipped too). Or a frame, a pyarrow data set, a Polars LazyFrame or an Arrow stream.
    columns
        The columns to model, by name or number. The others can still be weights or be kept.
    missing
        More words or numbers that mean a missing value.
    delimiter, header, skip_rows
        For CSV: the separator ("\s+" for any run of blanks), whether there is a row of names, and
        how many lines come before the table. Each is detected if not given.
    quote, escape
        For CSV: the character that encloses a cell ("" for none), and one that protects the next.
    skip_after_header, skip_footer
        For CSV: how many rows to drop from the top (units) and from the bottom (totals).
    decimal, thousands
        For CSV: the decimal mark, "." or ",", and the mark that groups digits.
    text
        For CSV: categorical columns whose levels are taken exactly as they are written.
    encoding
        For CSV: the name of the text encoding.
    """
    chosen = None if columns is None else _several(columns)
    if chosen == ():
        raise ValueError("columns is empty. Name at least one, or pass None for all of them.")
    options = CsvOptions(
        delimiter=delimiter,
        quote=quote,
        escape=escape,
        header=header,
        skip_rows=skip_rows,
        skip_after_header=skip_after_header,
        skip_footer=skip_footer,
        decimal=decimal,
        thousands=thousands,
        missing=tuple(str(word) if isinstance(word, Real) else word for word in _several(missing)),
        text=tuple(int(c) if isinstance(c, Integral) else c for c in _several(text)),
        encoding=encoding,
    )
    source = _unwrapped(paths)
    if _is_dask(source):
        raise TypeError("scan does not take Dask collections. Choose their columns with Dask.")
    return Scan(source if _holds_rows(source) else list_files(_several(source)), chosen, options)


def _unwrapped(data: Data) -> Data:
    return data.data if is_a(data, "xarray", "DataArray") else data


def _holds_rows(data: Data) -> bool:
    """As opposed to naming files."""
    if isinstance(data, list | tuple):
        return bool(data) and not _is_path(data[0])
    structured = isinstance(data, np.ndarray) and data.dtype.names is not None
    return _is_query(data) or callable(data) or structured or len(getattr(data, "shape", ())) > 1


def _several(values: Any) -> tuple[Any, ...]:
    return (values,) if isinstance(values, str | os.PathLike | Real) else tuple(values)


def open_source(
    data: Data, *, once: bool = False, expected: Collection[str] | None = None
) -> Source:
    """Open any kind of data. With `once`, it will be read only once, so an iterator will do.

    A text file's first row is its header if it holds the `expected` names.
    """
    if isinstance(data, np.ndarray) or isinstance(data := _unwrapped(data), np.ndarray):
        return MemorySource(to_block(data))
    if isinstance(data, Source):
        return data
    if _is_dask(data):
        return DaskSource(data)
    if _is_path(data) or (isinstance(data, list | tuple) and data and all(map(_is_path, data))):
        data = scan(data)
    if not isinstance(data, Scan):
        return _open_rows(data, once)
    if isinstance(data.source, Listing):
        names = [c for c in data.columns or () if isinstance(c, str) and not c.isdecimal()]
        source: BlockSource = FileSource(
            data.source, data.options, data.columns, names or expected or ()
        )
    else:
        source = _open_rows(data.source, once)
    source.choose(data.columns, data.options)
    return source


def _open_rows(data: Data, once: bool) -> BlockSource:
    if _is_query(data):
        return QuerySource(data)
    if isinstance(data, Iterator):
        if not once:
            raise ValueError(ONE_SHOT)
        return ChunkedSource(lambda: data, once=True)
    return ChunkedSource(data) if callable(data) else MemorySource(to_block(data))


def _is_path(data: Data) -> bool:
    return isinstance(data, str | os.PathLike)


def _is_dask(data: Data) -> bool:
    return type(data).__module__.startswith(("dask", "dask_expr")) and hasattr(data, "to_delayed")


def _is_query(data: Data) -> bool:
    if is_frame(data) or is_a(data, "pandas", "Series") or is_a(data, "polars", "Series"):
        return False
    lazy = [("polars", "LazyFrame"), ("pyarrow.dataset", "Dataset"), ("pyarrow.dataset", "Scanner")]
    return hasattr(type(data), "__arrow_c_stream__") or any(is_a(data, *kind) for kind in lazy)
