"""One file in a binary format."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
lazy import pyarrow as pa

from fastem._sources.blocks import Block
from fastem._sources.budget import Budget, Recycler
from fastem._sources.cache import SpillError, fill
from fastem._sources.chunking import rows_per_chunk
from fastem._sources.concurrency import Workers
from fastem._sources.memory import check_matrix, to_block
from fastem._sources.source import Request
from fastem._sources.vectors import width_of
lazy from fastem._sources.arrow_blocks import batch_block, head_block, index_columns


class File(ABC):
    """A file whose columns are known. It is open only while it is being read."""

    path: Path
    head: Block  # a few rows or none, which show the columns' names and types
    n_rows: int | None = None
    n_empty_rows = 0  # at its end, which the last read left out
    unused: frozenset[int] = frozenset()  # columns that only number the rows
    direct = False

    @abstractmethod
    def blocks(self, request: Request, budget: Budget, workers: Workers) -> Iterator[Block]:
        """Yield blocks that hold the requested columns, at the file's own positions."""

    def numeric(self, column: int) -> bool:
        return self.head.numeric(column)

    def typed_by_hand(self, column: int) -> bool:
        return False


def damaged(path: Path, form: str, cause: object) -> ValueError:
    return ValueError(
        f"{path} is truncated, damaged or not {form} ({str(cause).strip().rstrip('.')}). "
        "Copy or write the file again."
    )


class NpyFile(File):
    """Read rather than mapped, since mapped pages count as resident memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            mapped = np.lib.format.open_memmap(path, mode="r")  # no page is touched
        except (ValueError, EOFError) as error:
            raise damaged(path, "a .npy file of numbers or text", error) from None
        self._dtype, self._shape, self._offset = mapped.dtype, mapped.shape, mapped.offset
        self._by_rows = mapped.flags.c_contiguous
        if not (mapped.dtype.names and mapped.ndim == 1):
            check_matrix(mapped.shape, mapped.dtype, str(path))
        self.n_rows = len(mapped)
        self.head = to_block(np.zeros((1, *mapped.shape[1:]), mapped.dtype))
        self.direct = self._by_rows and mapped.dtype in (np.float32, np.float64)

    def blocks(self, request: Request, budget: Budget, workers: Workers) -> Iterator[Block]:
        n_rows, *rest = self._shape
        item, width = self._dtype.itemsize, rest[0] if rest else 1
        step = rows_per_chunk(budget.chunk_bytes, max(item, 8) * width)
        spare, wanted = Recycler(), request.columns()
        with self.path.open("rb", buffering=0) as file:
            for start in range(0, n_rows, step):
                size = min(step, n_rows - start)
                if self._by_rows:
                    rows = spare.empty((size, *rest), self._dtype)
                    runs = [(start * width, rows.reshape(-1))]
                else:
                    rows = spare.empty((width, size), self._dtype).T
                    runs = [(column * n_rows + start, rows[:, column]) for column in wanted]
                for first, run in runs:
                    file.seek(self._offset + first * item)
                    if not fill(file, run.view(np.uint8).data):
                        raise damaged(self.path, "a .npy file", "it ends early")
                yield to_block(rows)


class ArrowFile(File):
    """A file that pyarrow reads as record batches."""

    form: str

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._explained():
            self._schema = self._read_schema()
        self.head, self.unused = head_block(self._schema, self._first), index_columns(self._schema)

    @abstractmethod
    def _read_schema(self) -> Any: ...

    @abstractmethod
    def _batches(
        self, request: Request, names: list[str], rows: int, budget: Budget
    ) -> Iterator[Any]: ...

    def _first(self, name: str) -> Iterator[Any]:
        with self._explained():
            yield from self._batches(Request(), [name], 256, Budget())

    def blocks(self, request: Request, budget: Budget, workers: Workers) -> Iterator[Block]:
        columns, lists = request.columns() or [0], set(self.head.list_columns)
        width = sum(max(1, width_of(self.head.column(c))) if c in lists else 1 for c in columns)
        rows = rows_per_chunk(
            budget.chunk_bytes, 16 * width - 8 * len(request.categories)
        )  # a batch and its conversion
        names = [self._schema.field(c).name for c in columns]
        with self._explained():
            for batch in self._batches(request, names, rows, budget):
                yield batch_block(batch, self._schema)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except PermissionError, FileNotFoundError, MemoryError, SpillError:
            raise
        except (pa.ArrowException, OSError) as error:
            raise damaged(self.path, self.form, error) from None


class IpcFile(ArrowFile):
    form = "an Arrow IPC file"

    def _read_schema(self) -> Any:
        with self._open() as reader:
            return reader.schema

    def _batches(
        self, request: Request, names: list[str], rows: int, budget: Budget
    ) -> Iterator[Any]:
        with self._open(included_fields=list(map(self._schema.get_field_index, names))) as reader:
            if hasattr(reader, "get_batch"):
                yield from map(reader.get_batch, range(reader.num_record_batches))
            else:
                yield from reader

    @contextmanager
    def _open(self, **options: Any) -> Iterator[Any]:
        with pa.OSFile(str(self.path)) as source:
            opener = pa.ipc.open_file if source.read(6) == b"ARROW1" else pa.ipc.open_stream
            source.seek(0)
            yield opener(source, options=pa.ipc.IpcReadOptions(**options))
