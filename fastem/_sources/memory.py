"""Tables over data in memory: one object, or a series of chunks."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
lazy import pyarrow as pa

from fastem._sources.blocks import Block, Columns, Matrix, Sparse, names_of
from fastem._sources.budget import Budget
from fastem._sources.chunking import BlockSource, check_names, check_shape
from fastem._sources.concurrency import Workers
from fastem._sources.source import Chunk, Request, find_names, listed
from fastem._types import Array, Data
lazy from fastem._sources.arrow_blocks import batch_block


class MemorySource(BlockSource):
    """One array or data frame."""

    in_memory = True

    def __init__(self, block: Block) -> None:
        self._block = block
        self.n_rows = block.size
        self.direct = type(block) is Matrix and block.ready
        if not (block.size and block.n_columns):
            check_shape((block.size, block.n_columns), "the data")
        check_names(block.names, "the data")
        self._begin(block)

    def blocks(self, request: Request, budget: Budget, workers: Workers) -> Iterator[Block]:
        yield self._block

    def read(self, request: Request, budget: Budget) -> Iterator[Chunk]:
        block, others = (
            self._block,
            len(request.categories) + len(request.counts) + len(request.keep),
        )
        if (
            not (self.direct and isinstance(block, Matrix) and block.is_whole(request.numbers))
            or others
        ):
            return super().read(request, budget)
        if request.weights is None and request.labels is None:
            return iter((Chunk(0, block.size, block.array, None, None, None, None, None),))
        return self._chunks(request, budget, sys.maxsize)  # one view of all the rows


class ChunkedSource(BlockSource):
    """The chunks that a function yields. The first call is shared by opening and reading."""

    reuses_buffers = True

    def __init__(self, function: Callable[[], Iterable[Data]], once: bool = False) -> None:
        self._function, self.once = function, once
        self._errors: Any = np.geterr()
        blocks = self._call()
        first = next(blocks, None)
        if first is None:
            raise ValueError("There are no rows in the data: it yielded no chunk that has any.")
        self._started: Iterator[Block] | None = chain([first], blocks)
        self._begin(first)
        check_shape((first.size, first.n_columns), "the first chunk")

    def _call(self) -> Iterator[Block]:
        as_called = np.errstate(**self._errors)  # the user's code keeps the user's settings
        chunks = as_called(self._function)()
        if hasattr(chunks, "shape") or isinstance(chunks, str) or not isinstance(chunks, Iterable):
            raise TypeError(
                "A function given as data must return an iterator of chunks, "
                f"not {type(chunks).__name__}."
            )
        following, end = as_called(partial(next, iter(chunks))), object()
        while (chunk := following(end)) is not end:
            if isinstance(chunk, list | tuple | np.ndarray) and np.shape(chunk[:1])[0] == 0:
                continue
            block = to_block(chunk, stable=False)
            check_names(block.names, "a chunk of the data")
            if block.size:
                yield block

    def blocks(self, request: Request, budget: Budget, workers: Workers) -> Iterator[Block]:
        blocks, self._started = self._started, None
        if blocks is None and self.once:
            raise ValueError(ONE_SHOT)
        start = 0
        for block in blocks or self._call():
            yield self._matched(block, start)
            start += block.size

    def _matched(self, block: Block, start: int) -> Block:
        names, theirs = self._head.names, block.names
        if block.n_columns != self.n_columns:
            raise ValueError(
                f"The chunk at row {start:,} has {block.n_columns} columns, but the first has "
                f"{self.n_columns}. Give every chunk the same columns."
            )
        if names is None or theirs is None or names == theirs:
            return block
        if None in (found := find_names(theirs, names)):
            raise ValueError(
                f"The chunk at row {start:,} has columns {listed(theirs)}, but the first has "
                f"{listed(names)}. Give every chunk the same columns."
            )
        return block.rearranged(dict(enumerate(found)), names)  # type: ignore[arg-type]


ONE_SHOT = (
    "The data is an iterator, which can be read only once, but it is needed several times. "
    "Pass a function that returns a fresh iterator: `chunks`, not `chunks()`."
)


def to_block(data: Data, stable: bool = True) -> Block:
    """Wrap any kind of data that is in memory."""
    if isinstance(data, np.ndarray):
        return _from_array(data, stable)
    if is_a(data, "pandas", "DataFrame"):
        return _from_pandas(data)
    if is_a(data, "polars", "DataFrame"):
        return _from_polars(data)
    if is_a(data, "pyarrow", "Table") or is_a(data, "pyarrow", "RecordBatch"):
        return batch_block(data, data.schema)
    if hasattr(data, "tocsr"):
        check_matrix(data.shape, data.dtype, "sparse data")
        return Sparse(data)
    if isinstance(data, list | tuple):
        return _from_array(_from_rows(data), stable)
    if hasattr(data, "__array__"):
        return _from_array(np.asarray(data), stable)
    raise TypeError(
        f"Cannot read rows from {type(data).__name__}. Pass a 2-D array, nested lists, a data "
        f"frame, a path, or a function that returns an iterator of chunks."
    )


def is_frame(data: Data) -> bool:
    kinds = [
        ("pandas", "DataFrame"),
        ("polars", "DataFrame"),
        ("pyarrow", "Table"),
        ("pyarrow", "RecordBatch"),
    ]
    return any(is_a(data, *kind) for kind in kinds)


def is_a(data: Data, module: str, name: str) -> bool:
    """`isinstance`, without importing a library that the user has not."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def _from_array(array: Array, stable: bool) -> Block:
    if type(array) is not np.ndarray and not (array.dtype.names or np.ma.is_masked(array)):
        array = np.asarray(array)
    if (names := array.dtype.names) and array.ndim == 1:
        lists = [c for c, name in enumerate(names) if array.dtype[name].shape]
        return Columns(lambda c: array[names[c]], len(array), names, None, lists)
    check_matrix(array.shape, array.dtype, "the data")
    return Matrix(array, stable)


def check_matrix(shape: tuple[int, ...], dtype: np.dtype[Any], where: str) -> None:
    if dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported: {where} is {dtype}. "
            "Give real and imaginary parts a column each."
        )
    if len(shape) == 2:
        return
    if shape == (0,):
        check_shape((0, 0), where)
    remedy = (
        "with X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row"
        if len(shape) < 2
        else "to one row per observation; to give chunks, pass a function that yields them"
    )
    raise ValueError(
        f"Expected a 2-D array of rows and columns, but {where} is {len(shape)}-D, "
        f"with shape {shape}. Reshape your data {remedy}."
    )


def _from_rows(rows: Sequence[Any]) -> Array:
    try:
        array = np.array(rows)
    except ValueError:
        if getattr(rows[0], "ndim", 0) == 2:
            raise ValueError(
                "The data is a list of tables. Join them, or pass a function that yields them."
            ) from None
        lengths = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
        for row, length in enumerate(lengths):
            if length != lengths[0]:
                raise ValueError(
                    f"The rows are ragged: row {row:,} has {length} values, but row 0 has "
                    f"{lengths[0]}. Fill missing cells with None or NaN."
                ) from None
        return np.array(rows, dtype=object)
    # Beside text, NumPy would turn numbers and NaN into text too.
    return np.array(rows, dtype=object) if array.dtype.kind in "SU" else array


def _from_pandas(frame: Any) -> Block:
    labels = frame.columns.tolist()
    # Fetching a column from pandas takes longer than copying a small frame whole.
    if 0 < len(frame) * len(labels) <= 1 << 16:
        dtype, *others = set(frame.dtypes.tolist())
        if not others and isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            matrix = Matrix(np.array(frame.to_numpy(), order="C"))
            matrix.names = names_of(labels)
            return matrix
    lists = [c for c, dtype in enumerate(frame.dtypes.tolist()) if _may_hold_vectors(dtype)]
    return Columns(lambda c: _from_series(frame.iloc[:, c]), len(frame), labels, None, lists)


def _may_hold_vectors(dtype: Any) -> bool:
    return dtype.kind == "O" and (
        isinstance(dtype, np.dtype) or "list" in dtype.name or "tensor" in dtype.name
    )


def _from_polars(frame: Any) -> Block:
    kinds = [type(dtype).__name__ for dtype in frame.dtypes]

    def column(c: int) -> Any:
        series = frame.to_series(c)
        if kinds[c] in ("Object", "Int128", "UInt128"):  # which Arrow cannot hold
            return np.fromiter(series, object, len(series))
        return series.to_arrow()

    lists = [c for c, kind in enumerate(kinds) if kind in ("List", "Array", "Object")]
    return Columns(column, frame.height, frame.columns, None, lists)


def _from_series(series: Any) -> Any:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) or is_a(dtype, "pandas", "SparseDtype"):
        return series.to_numpy()
    if dtype.name == "category":
        plain = (
            "string",
            "integer",
            "floating",
            "boolean",
            "empty",
            "date",
            "datetime64",
            "timedelta64",
        )
        if dtype.categories.inferred_type not in plain:
            series = series.cat.rename_categories(str)  # intervals from `cut`, periods, mixtures
        codes, levels = series.array.codes, pa.array(series.array.categories)
        mask = codes < 0 if codes.min(initial=0) < 0 else None  # Arrow would always make one
        return pa.DictionaryArray.from_arrays(
            pa.array(codes, mask=mask), levels, ordered=dtype.ordered, safe=False
        )
    if dtype.name.startswith(("period", "interval")):
        series = series.astype("string")
    return pa.array(series)
