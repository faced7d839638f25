"""Default threads against one thread, while other programs keep every core busy."""

import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from .tables import Case, Measurement, Ratio, Table, duration
from .timing import PATIENCE, timed

N_BUSY = 4
WITH, WITHOUT = "fastem, with TBB", "fastem, without TBB"
SHAPES = {  # rows, columns, components, fits
    "twelve fits of 300 x 4, k=3": (300, 4, 3, 12),
    "twelve fits of 2,000 x 4, k=5": (2000, 4, 5, 12),
    "twelve fits of 10,000 x 8, k=4": (10_000, 8, 4, 12),
    "one fit of 1M x 8, k=16": (1_000_000, 8, 16, 1),
}


@contextmanager
def busy_neighbours() -> Iterator[None]:
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10**6))"
    neighbours = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(N_BUSY)]
    try:
        yield
    finally:
        for neighbour in neighbours:
            neighbour.kill()
            neighbour.wait()


def beside_neighbours(n_rows: int, d: int, k: int, n_fits: int, tbb: bool) -> Measurement:
    """Medians of rounds taken in turn, since the scheduler's placement drifts."""
    if not tbb:
        sys.modules["numba.np.ufunc.tbbpool"] = None
    from fastem import GaussianMixture

    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, d)) + rng.normal(0, 2, (k, d))[rng.integers(k, size=n_rows)]

    def fits(n_threads: int | None) -> None:
        for seed in range(n_fits):
            GaussianMixture(k, n_threads=n_threads, random_state=seed).fit(X)

    fits(None)
    rounds: list[tuple[float, float]] = []
    with busy_neighbours():
        while len(rounds) < 3 or sum(map(sum, rounds)) < 2 * PATIENCE:
            rounds.append((timed(fits, 1)[0], timed(fits, None)[0]))
    one, default = map(statistics.median, zip(*rounds))
    return {"seconds": default, "one thread": one, "load": 0}  # the load is the point


def columns(contender: str, name: str) -> dict:
    return {
        f"{name}: one thread": lambda r: duration(r[contender]["one thread"]),
        f"{name}: default / one": lambda r: Ratio(
            r[contender]["seconds"] / r[contender]["one thread"]
        ),
    }


CASES = [
    Case(name, {who: partial(beside_neighbours, *shape, who == WITH) for who in (WITH, WITHOUT)})
    for name, shape in SHAPES.items()
]
COLUMNS = columns(WITH, "TBB") | columns(WITHOUT, "no TBB")
TABLES = [Table(f"Beside {N_BUSY} busy processes", CASES, COLUMNS)]
