"""A progress bar for the commands that read their data once."""

import copy
import sys
from collections.abc import Iterator
from contextlib import contextmanager

lazy from tqdm import tqdm

from fastem._sources import Budget, Chunk, Request, Source


@contextmanager
def counted(source: Source) -> Iterator[Source]:
    """The same table, but on a terminal, reading it moves a bar."""
    if not sys.stderr.isatty():
        yield source
        return
    total = getattr(source, "n_rows", None)
    with tqdm(total=total, desc="reading", unit=" rows", unit_scale=True, leave=False) as bar:

        def read(request: Request, budget: Budget) -> Iterator[Chunk]:
            for chunk in source.read(request, budget):
                yield chunk
                bar.update(chunk.size)

        watched = copy.copy(source)
        watched.read = read  # type: ignore[method-assign]
        yield watched
