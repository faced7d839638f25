"""Keep what was slow to make: in memory while it fits, then in a temporary file."""

import io
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Generator, Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
lazy import psutil

from fastem._sources.budget import Budget, Recycler
from fastem._sources.concurrency import prefetch

_ALIGNMENT = 64


class SpillError(OSError):
    """The temporary file could not be written."""


class Cache[T]:
    """Items that are made once, when first wanted, and replayed on every later iteration."""

    def __init__(self, items: Iterable[T], budget: Budget) -> None:
        self.resident = 0  # bytes held in memory
        self._source: Iterator[T] | None = iter(items)
        self._budget = budget
        self._held: list[T] = []
        self._spill: Spill | None = None
        self._failure: BaseException | None = None
        budget.caches.add(self)

    def __iter__(self) -> Iterator[T]:
        done = 0
        while True:
            if self._failure is not None:
                raise self._failure
            spilled = len(self._spill.records) if self._spill else 0
            if done < len(self._held):
                yield self._held[done]
                done += 1
            elif self._spill and done < len(self._held) + spilled:
                yield from prefetch(map(self._spill.load, range(done - len(self._held), spilled)))
                done = len(self._held) + spilled
            elif self._source is None:
                return
            else:
                for item in self._pull(self._source):
                    done += 1
                    yield item

    def close(self) -> None:
        """Free the memory and the file. The cache cannot be read afterwards."""
        if isinstance(self._source, Generator):
            self._source.close()
        if self._spill:
            self._spill.close()
        self._source, self._spill, self._held, self.resident = None, None, [], 0
        self._failure = ValueError("The cache is closed.")

    def _pull(self, source: Iterator[T]) -> list[T]:
        """Make and keep the next item, if there is one."""
        try:
            item = next(source)
            self._keep(item)
        except StopIteration:
            self._source = None
            return []
        except BaseException as error:
            self.close()
            self._failure = error  # or the items so far would pass for all of them
            raise
        return [item]

    def _keep(self, item: T) -> None:
        size = sum(part.nbytes + 128 for part in _pickled(item))  # 128: an array's own header
        if self._spill is None and self._budget.has_room(size):
            self._held.append(item)
            self.resident += size
        else:
            self._spill = self._spill or Spill()
            self._spill.append(item)


def _pickled(item: Any) -> list[memoryview]:
    """An outline, and then the item's own buffers."""
    buffers: list[pickle.PickleBuffer] = []
    outline = pickle.dumps(item, protocol=5, buffer_callback=buffers.append)
    return [memoryview(outline), *(buffer.raw() for buffer in buffers)]


class Spill:
    """Pickles with their arrays laid beside them, in a file that has no name."""

    def __init__(self) -> None:
        self.records: list[tuple[int, Any]] = []  # offset, and the size of each part
        self._end = 0
        self._folder = _folder_on_disk()
        self._file = tempfile.TemporaryFile(prefix="fastem-", dir=self._folder, buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        self._recycler = Recycler()
        self.close = weakref.finalize(self, self._file.close)

    def append(self, item: Any) -> int:
        """Returns its place, for `load`."""
        parts = _pickled(item)
        sizes = [part.nbytes for part in parts]
        starts = _starts(sizes)
        try:
            with self._lock:
                for start, part in zip(starts, parts):
                    self._file.seek(self._end + start)
                    while part.nbytes:
                        part = part[self._file.write(part) :]
        except OSError as error:
            raise SpillError(
                error.errno,
                f"The decoded rows do not fit in memory, and writing them to {self._folder} failed "
                f"after {self._end / 1e6:,.0f} MB: {error.strerror}. Free some disk space, "
                "point TMPDIR at a larger disk, or raise memory_limit.",
            ) from None
        self.records.append((self._end, np.array(sizes)))
        self._end += starts[-1]
        return len(self.records) - 1

    def load(self, place: int) -> Any:
        offset, packed = self.records[place]
        sizes = packed.tolist()
        starts = _starts(sizes)
        record = self._recycler.empty((starts[-1],), np.uint8)
        with self._lock:
            self._file.seek(offset)
            fill(self._file, record.data)
        outline, *buffers = (record[start : start + n] for start, n in zip(starts, sizes))
        return pickle.loads(outline.data, buffers=buffers)


def fill(file: io.RawIOBase, buffer: memoryview) -> bool:
    """Read into `buffer` until it is full, and say whether the file lasted."""
    while buffer.nbytes and (count := file.readinto(buffer)):
        buffer = buffer[count:]
    return not buffer.nbytes


def _starts(sizes: list[int]) -> list[int]:
    return list(accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0))


def _folder_on_disk() -> str:
    """The temporary folder, unless it lives in RAM and the user did not choose it."""
    usual = tempfile.gettempdir()
    if "TMPDIR" in os.environ or not os.access("/var/tmp", os.W_OK):
        return usual
    kinds = {Path(part.mountpoint): part.fstype for part in psutil.disk_partitions(all=True)}
    folder = Path(usual).resolve()
    kind = next((kinds[path] for path in (folder, *folder.parents) if path in kinds), None)
    return "/var/tmp" if kind in ("tmpfs", "ramfs") else usual
