"""Showing a fit's progress on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from tqdm import tqdm

from fastem._engine.rows import Meter
from fastem._fitting.optimisers import Optimiser


@contextmanager
def watching(
    verbose: int, interval: int, meter: Meter
) -> Iterator[Callable[[Optimiser], None] | None]:
    """A bar that counts rows read. From `verbose=2`, also a line every `interval` iterations."""
    if not verbose:
        yield None
        return
    with tqdm(desc="reading", unit=" rows", unit_scale=True, file=sys.stderr) as bar:

        def watch(run: Optimiser) -> None:
            status = f"iteration {run.n_iterations}, objective {run.objective.max():.7g}"
            bar.set_description(status, refresh=False)
            bar.total, bar.n = run.rows.size, run.rows.size if run.done else 0
            bar.last_print_n = 0
            if verbose > 1 and run.n_iterations % interval == 0:
                bar.write(status, file=sys.stderr)

        meter.on_rows = bar.update
        yield watch
        meter.on_rows = None
