"""How much working memory a job may use, and buffers that are recycled within it."""

import contextlib
import math
import re
import weakref
from collections import deque
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
lazy import psutil

from fastem._types import Array

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_LARGEST_CHUNK = 16 << 20  # larger chunks are no faster, and fall out of the cache
_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


class Budget:
    """A limit on working memory, shared by the chunks in flight and by caches."""

    def __init__(self, memory_limit: str | int | None = None, n_threads: int = 1) -> None:
        self._limit = None if memory_limit is None else _parse(memory_limit)
        self.chunk_bytes = (
            _LARGEST_CHUNK if self._limit is None else min(_LARGEST_CHUNK, self._limit // 16 or 1)
        )
        in_flight = n_threads if self._limit is None else self._limit // (8 * self.chunk_bytes)
        self.n_readers = max(1, min(n_threads, in_flight))
        """How many threads may be making chunks at once."""

    @cached_property
    def caches(self) -> weakref.WeakSet[Any]:
        return weakref.WeakSet()

    def for_one_thread(self) -> Budget:
        return Budget(self._limit)

    @cached_property
    def bytes(self) -> int:
        """The limit; by default half of what is free when first asked."""
        return max(_free_memory() // 2, _LARGEST_CHUNK) if self._limit is None else self._limit

    def allows(self, size: float) -> bool:
        """Whether `size` bytes are within the limit."""
        return (self._limit is None and size <= _LARGEST_CHUNK) or size <= self.bytes

    def has_room(self, size: int) -> bool:
        """Whether the live caches, with `size` more bytes, fit in their half of the budget."""
        held = size + sum(cache.resident for cache in self.caches)
        if self._limit is None and held <= _LARGEST_CHUNK // 2:
            return True  # small jobs never pay for asking the system
        return held <= self.bytes // 2

    def __reduce__(self) -> tuple[type[Budget], tuple[int | None]]:
        return Budget, (self._limit,)


def _parse(limit: object) -> int:
    size = 0.0
    if isinstance(limit, str) and (match := _SIZE.fullmatch(limit)):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        size = float(number) * (1024 if binary else 1000) ** power
    elif isinstance(limit, Real) and not isinstance(limit, bool):
        size = float(limit)
    if not 1 <= size < math.inf:
        raise ValueError(
            'memory_limit must be a size such as "256MB" or "2GiB", a positive number of bytes, '
            f"or None; got {limit!r}."
        )
    return int(size)


def _free_memory() -> int:
    return min([psutil.virtual_memory().available, *_cgroup_room()])


def _cgroup_room() -> list[int]:
    """What is left under each limit of this process's control groups and their ancestors."""
    if not _MEMBERSHIP.exists():
        return []
    room = []
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controller, group = line.split(":", 2)
        if controller not in ("", "memory"):
            continue
        limit, used = ("limit_in_bytes", "total_rss") if controller else ("max", "anon")
        relative = Path(group.lstrip("/"))
        for folder in (_CGROUPS / controller / part for part in (relative, *relative.parents)):
            try:
                # The group's page cache is given back on demand, so it counts as free.
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                room.append(int((folder / f"memory.{limit}").read_text()) - int(stats[used]))
            except OSError, ValueError, KeyError:
                continue  # no limit at this level
    return room


class Recycler:
    """Hands out arrays whose memory is used again once nothing refers to them.

    Touching fresh pages costs more than copying into them, and a consumer may keep any chunk.
    """

    def __init__(self) -> None:
        self._free: deque[Array] = deque(maxlen=6)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """Like `numpy.empty`."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < 1 << 18:
            return np.empty(shape, dtype)
        storage = None
        with contextlib.suppress(IndexError):  # another thread may take the last
            storage = self._free.pop()
        if storage is None or not size <= storage.size <= size + size // 8:
            storage = np.empty(size, np.uint8)
        # Behind a memoryview, `loan` is the base of every view taken of it, so it dies last.
        loan = np.frombuffer(storage.data, np.uint8, size)
        weakref.finalize(loan, _give_back, weakref.ref(self), storage)
        return loan.view(dtype).reshape(shape)


def _give_back(owner: weakref.ref[Recycler], storage: Array) -> None:
    if recycler := owner():
        recycler._free.append(storage)
