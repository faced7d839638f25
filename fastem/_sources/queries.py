"""Rows that the user's own library computes: data sets, lazy queries, and any Arrow stream."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
lazy import polars

from fastem._sources.arrow_blocks import batch_block, head_block, index_columns
from fastem._sources.blocks import Block
from fastem._sources.budget import Budget
from fastem._sources.cache import Cache
from fastem._sources.chunking import BlockSource, check_names, rows_per_chunk
from fastem._sources.concurrency import Workers
from fastem._sources.memory import is_a
from fastem._sources.source import Request
from fastem._types import Data

_Batches = Callable[[list[str], int], Iterable[Any]]  # from columns and a number of rows
_FIRST_ROWS = 1024


def _of_dataset(dataset: Any) -> tuple[Any, _Batches]:
    def batches(columns: list[str], rows: int) -> Iterable[Any]:
        little_ahead = {"batch_readahead": 2, "fragment_readahead": 1}
        return dataset.to_batches(columns=columns, batch_size=rows, **little_ahead)

    return dataset.schema, batches


def _of_lazy_frame(frame: Any) -> tuple[Any, _Batches]:
    def batches(columns: list[str], rows: int) -> Iterable[Any]:
        chosen = frame.select(polars.nth([types.names().index(name) for name in columns]))
        return (part.to_arrow() for part in chosen.collect_batches(chunk_size=rows))

    types = frame.collect_schema()
    # See `arrow_blocks.OBJECTS`.
    readable = {
        n: polars.Struct({"object": polars.Boolean}) if t == polars.Object else t
        for n, t in types.items()
    }
    return polars.DataFrame(schema=readable).to_arrow().schema, batches


class _Stream:
    """A reader that is opened for its schema, and can be read to its end only once."""

    def __init__(self, source: Any) -> None:
        reader = pa.RecordBatchReader.from_stream(source)
        self.schema, self._rest = reader.schema, filter(len, reader)
        self.first: Any = next(self._rest, None)
        if self.first is None:
            raise ValueError("There are no rows in the data. A stream can be read only once.")

    def batches(self, columns: list[str], rows: int) -> Iterable[Any]:
        return (batch.select(columns) for batch in chain([self.first], self._rest))


class QuerySource(BlockSource):
    def __init__(self, source: Data) -> None:
        self._budget: Budget | None = None
        self._kept: Iterable[Any] | None = None
        if is_a(source, "polars", "LazyFrame") or is_a(source, "pyarrow.dataset", "Dataset"):
            schema, self._batches = (
                _of_dataset if hasattr(source, "to_batches") else _of_lazy_frame
            )(source)
            self._schema = schema
            head = head_block(schema, lambda name: self._batches([name], _FIRST_ROWS))
        else:
            stream = _Stream(
                source.to_reader() if is_a(source, "pyarrow.dataset", "Scanner") else source
            )
            self._schema, self._batches = stream.schema, stream.batches
            head = head_block(stream.schema, lambda _: [stream.first])
        if is_a(source, "pyarrow.dataset", "FileSystemDataset"):
            self.paths = tuple(map(Path, source.files))
        check_names(head.names, "the data")
        self._begin(head, index_columns(self._schema))

    def keep(self, budget: Budget) -> None:
        self._budget = budget

    def blocks(self, request: Request, budget: Budget, workers: Workers) -> Iterator[Block]:
        columns = [self._schema.names[c] for c in request.columns() or [0]]
        width = sum(len(self.features(c)) for c in request.columns())
        batches = self._kept or self._batches(
            columns, rows_per_chunk(budget.chunk_bytes, 16 * width)
        )
        if self._budget and self._kept is None:
            batches = self._kept = Cache(batches, self._budget)
        return (batch_block(batch, self._schema) for batch in batches)
