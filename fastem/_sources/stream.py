"""Items that can be folded any number of times, here or wherever they live."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from fastem._sources.budget import Budget
from fastem._sources.cache import Cache
from fastem._sources.source import Chunk, Request, Source
from fastem._types import Array


class Stream[T]:
    """One partition of items in this process. A Dask collection has several, elsewhere."""

    local = True

    def __init__(self, read: Callable[[], Iterable[T]], budget: Budget) -> None:
        self.read, self.budget = read, budget

    def transform[U](self, change: Callable[[Iterable[T]], Iterable[U]]) -> Stream[U]:
        return Stream(lambda: change(self.read()), self.budget)

    def cached(self) -> Stream[T]:
        """The same items, made only once."""
        cache = Cache(self.read(), self.budget)
        return Stream(lambda: cache, self.budget)

    def lasting(self) -> Stream[T]:
        """The same items, in a stream that `cached` is sure to keep."""
        return self

    def fold[U](self, job: Callable[[Iterable[T], int], U], merge: Callable[[U, U], U]) -> U:
        """Run `job(items, partition)` on each partition, and merge the results in order."""
        return job(self.read(), 0)

    def threads(self, n_threads: int) -> int:
        """For each job. Dask runs many at once, so there each gets one."""
        return n_threads if self.local else 1

    def stack(self, job: Callable[[T], Array], like: Callable[[], Array]) -> Any:
        """One array of every item's results, of which `like()` is an example with no rows."""
        results = [job(item) for item in self.read()]
        return results[0] if len(results) == 1 else np.concatenate(results)

    def __iter__(self) -> Iterator[T]:
        return iter(self.read())


def stream_of(source: Source, request: Request, budget: Budget) -> Stream[Chunk]:
    if partitions := getattr(source, "partitions", None):
        return partitions(request, budget)
    return Stream(lambda: source.read(request, budget), budget)
