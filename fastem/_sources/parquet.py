"""One Parquet file, streamed whatever the size of its row groups and the number of its columns."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from fastem._sources.arrow import is_text
from fastem._sources.budget import Budget
from fastem._sources.cache import Spill
from fastem._sources.formats import ArrowFile
from fastem._sources.source import Request

_PAGES = 3  # that an open column holds: its dictionary, and its data as stored and as decoded
_PAGE_BYTES = 1 << 20  # as most writers cut them


class ParquetFile(ArrowFile):
    form = "a Parquet file"

    def _read_schema(self) -> Any:
        with self._open() as file:
            self.n_rows = file.metadata.num_rows
            return file.schema_arrow

    def _batches(
        self, request: Request, names: list[str], rows: int, budget: Budget
    ) -> Iterator[Any]:
        # Text is stored as codes already, so it need not be hashed again.
        fields = map(self._schema.field, request.categories)
        with self._open(read_dictionary=[f.name for f in fields if is_text(f.type)]) as file:
            threads = budget.n_readers >= pa.cpu_count()  # Arrow's pool takes no limit
            for group in range(file.num_row_groups):
                pages = min(8 * file.metadata.row_group(group).num_rows, _PAGE_BYTES)
                step = len(names)
                while step > 1 and not budget.allows(4 * step * _PAGES * pages):
                    step = -(-step // 2)
                strips = [
                    file.iter_batches(rows, [group], names[first : first + step], threads)
                    for first in range(0, len(names), step)
                ]
                yield from strips[0] if len(strips) == 1 else _side_by_side(strips)

    @contextmanager
    def _open(self, **options: Any) -> Iterator[Any]:
        with pa.OSFile(str(self.path)) as source:
            # With no buffer size, or with pre-buffering, a whole row group is read at once.
            yield parquet.ParquetFile(
                source,
                pre_buffer=False,
                buffer_size=1 << 16,
                page_checksum_verification=True,
                **options,
            )


def _side_by_side(strips: list[Iterator[Any]]) -> Iterator[Any]:
    """Whole rows, from strips of columns that cannot all be open at once. They wait on disk."""
    spill, places = Spill(), []
    while strips:
        places.append([spill.append(batch) for batch in strips.pop(0)])
    for row in zip(*places, strict=True):
        batches = list(map(spill.load, row))
        names = [name for batch in batches for name in batch.schema.names]
        yield pa.record_batch([column for batch in batches for column in batch.columns], names)
