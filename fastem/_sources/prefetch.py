"""Overlap reading with computing."""

from __future__ import annotations

import sys
import threading
from collections.abc import Generator, Iterable
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


def prefetch(items: Iterable[T]) -> Generator[T, None, None]:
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
