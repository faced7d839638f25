"""One file in a binary format: .npy, Parquet or Arrow IPC."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fastem._sources.blocks import Block, Columns
from fastem._sources.budget import Recycler
from fastem._sources.chunking import rows_per_chunk
from fastem._sources.memory import check_matrix, to_block
from fastem._sources.shelf import fill
from fastem._sources.table import Request


class File(ABC):
    """A file whose columns are known. It is open only while it is being read."""

    path: Path
    head: Block  # a few rows or none, which show the columns' names and types
    n_rows: int | None = None
    index: frozenset[int] = frozenset()  # columns that only number the rows
    direct = False

    @abstractmethod
    def blocks(self, request: Request, chunk_bytes: int) -> Iterator[Block]:
        """Yield blocks that hold the requested columns, at the file's own positions."""

    def numeric(self, column: int) -> bool:
        return self.head.numeric(column)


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
        self.head = to_block(np.empty((0, *mapped.shape[1:]), mapped.dtype))
        self.direct = self._by_rows and mapped.dtype in (np.float32, np.float64)

    def blocks(self, request: Request, chunk_bytes: int) -> Iterator[Block]:
        n_rows, *rest = self._shape
        item, width = self._dtype.itemsize, rest[0] if rest else 1
        step = rows_per_chunk(chunk_bytes, max(item, 8) * width)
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


class _ArrowFile(File):
    """A file that pyarrow reads as record batches."""

    form: str

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._explained():
            schema = self._schema()
        self.head = to_block(schema.empty_table())
        self._names: list[str] = schema.names
        stored = (schema.pandas_metadata or {}).get("index_columns", [])
        self.index = frozenset(c for c, name in enumerate(schema.names) if name in stored)

    @abstractmethod
    def _schema(self) -> Any: ...

    @abstractmethod
    def _batches(self, request: Request, columns: Sequence[int], rows: int) -> Iterator[Any]: ...

    def blocks(self, request: Request, chunk_bytes: int) -> Iterator[Block]:
        columns, names = request.columns() or [0], self._names
        # A batch and its conversion are alive together.
        rows = rows_per_chunk(chunk_bytes, 16 * len(columns))
        with self._explained():
            for batch in self._batches(request, columns, rows):
                yield Columns(lambda c, batch=batch: batch[names[c]], batch.num_rows, names)  # type: ignore[misc]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        import pyarrow as pa

        try:
            yield
        except (PermissionError, FileNotFoundError, MemoryError):
            raise
        except (pa.ArrowException, OSError) as error:
            raise damaged(self.path, self.form, error) from None


class ParquetFile(_ArrowFile):
    form = "a Parquet file"

    def _schema(self) -> Any:
        with self._open() as file:
            self.n_rows = file.metadata.num_rows
            return file.schema_arrow

    def _batches(self, request: Request, columns: Sequence[int], rows: int) -> Iterator[Any]:
        from fastem._sources.arrow import is_text

        # Text is stored as codes already, so it need not be hashed again.
        coded = [self._names[c] for c in request.categories if is_text(self.head.column(c).type)]
        with self._open(read_dictionary=coded) as file:
            names = [self._names[c] for c in columns]
            yield from file.iter_batches(rows, columns=names, use_threads=False)

    @contextmanager
    def _open(self, **options: Any) -> Iterator[Any]:
        import pyarrow as pa
        from pyarrow import parquet

        with pa.OSFile(str(self.path)) as source:
            # With no buffer size, or with pre-buffering, a whole row group is read at once.
            yield parquet.ParquetFile(
                source,
                pre_buffer=False,
                buffer_size=1 << 16,
                page_checksum_verification=True,
                **options,
            )


class IpcFile(_ArrowFile):
    form = "an Arrow IPC file"

    def _schema(self) -> Any:
        with self._open() as reader:
            return reader.schema

    def _batches(self, request: Request, columns: Sequence[int], rows: int) -> Iterator[Any]:
        with self._open(included_fields=list(columns)) as reader:
            if hasattr(reader, "get_batch"):
                yield from map(reader.get_batch, range(reader.num_record_batches))
            else:
                yield from reader

    @contextmanager
    def _open(self, **options: Any) -> Iterator[Any]:
        import pyarrow as pa

        with pa.OSFile(str(self.path)) as source:
            opener = pa.ipc.open_file if source.read(6) == b"ARROW1" else pa.ipc.open_stream
            source.seek(0)
            yield opener(source, options=pa.ipc.IpcReadOptions(**options))
