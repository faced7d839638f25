"""What one look at every row can tell about numeric columns, exactly and in any order."""

import math

import numpy as np

from fastem._kernels.runtime.jit import step
from fastem._kernels.runtime.threads import Launch, workers_for
from fastem._kernels.tile import RUN, frozen
from fastem._types import Array


@step
def _scan(numbers: Array, out: Array, task: int, worker: int) -> None:
    run = numbers[task * RUN : (task + 1) * RUN]
    for j in range(run.shape[1]):
        low, high, gap, gaps = np.inf, -np.inf, np.inf, False
        previous = np.nan
        for t in range(len(run)):
            value = run[t, j] + 0.0
            change = abs(value - previous)
            change = change if change > 0 else np.inf
            low = value if value < low else low
            high = value if value > high else high
            gap = change if change < gap else gap
            gaps |= math.isnan(value)
            previous = value
        for i, found in enumerate((low, -high, gap, -np.float64(gaps))):
            out[worker, i, j] = min(out[worker, i, j], found)


def extremes(numbers: Array, n_threads: int) -> Array:
    """(4, d), to be merged by `minimum`. For each column: its least value; minus its greatest; the
    least step between neighbours that differ; and -1 if it holds NaN, else 0."""
    workers = workers_for(len(numbers) // RUN, 16 * numbers.size, n_threads)
    out = np.full((workers, 4, numbers.shape[1] + 8), np.inf)  # workers share no cache line
    Launch(_scan, (frozen(numbers), out), -(-len(numbers) // RUN), workers)()
    return out.min(axis=0)[:, : numbers.shape[1]]
