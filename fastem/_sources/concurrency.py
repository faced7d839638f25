"""Overlap reading with computing, and share it among threads."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from queue import SimpleQueue
from typing import Any, Self


def prefetch[T](items: Iterable[T]) -> Generator[T]:
    """Yield `items`, making the next one on another thread while this one is in use.

    Errors surface where the item would have. The thread ends when the generator is closed.
    """
    orders: SimpleQueue[bool] = SimpleQueue()
    results: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def work() -> None:
        iterator = None
        try:
            iterator = iter(items)
            while orders.get():
                results.put((next(iterator), None))
        except BaseException as error:
            results.put((None, error))
        finally:
            if isinstance(iterator, Generator):
                iterator.close()

    thread = threading.Thread(target=work, name="fastem-prefetch", daemon=True)
    try:
        thread.start()
        orders.put(True)
        while True:
            item, error = results.get()
            if isinstance(error, StopIteration):
                return
            if error is not None:
                raise error
            orders.put(True)
            yield item
    finally:
        orders.put(False)
        if not sys.is_finalizing() and thread.is_alive() and thread != threading.current_thread():
            thread.join(timeout=5)  # a stuck read must not swallow Ctrl-C


class Workers:
    """Threads that work through a stream in order. With one, the caller does the work."""

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.n_threads, "fastem-worker")

    def map[T, U](self, function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
        """Like `map`, reading only a little ahead. Errors come where they would have."""
        return map(function, items) if self.n_threads == 1 else self._ahead(function, iter(items))

    def _ahead[T, U](self, function: Callable[[T], U], items: Iterator[T]) -> Iterator[U]:
        running: deque[Future[U]] = deque()
        while True:
            try:
                item = next(items)
            except Exception as end:
                while running:
                    yield running.popleft().result()
                if isinstance(end, StopIteration):
                    return
                raise
            running.append(self._pool.submit(function, item))
            if len(running) > self.n_threads:
                yield running.popleft().result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "_pool" in vars(self):
            self._pool.shutdown(wait=False, cancel_futures=True)
