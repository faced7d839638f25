"""The arithmetic on either side of a pass that is the same for every family."""

import numpy as np

from fastem._kernels.driver import COUNTS, ENTROPY, SCORE, TOP
from fastem._kernels.runtime.jit import small_step, step
from fastem._kernels.tile import BITS
from fastem._types import Array

OBJECTIVE, LOG_LIKELIHOOD, CLASSIFICATION, POSTERIOR_ENTROPY = range(N_MEASURES := 4)


@small_step
def add_constants(
    weights: Array, parts: tuple[Array, ...], constants: Array, base: Array, m: int, worker: int
) -> None:
    """Add the log weights to the families' `parts`. The largest sum is kept out of the tile, where
    it would cost digits, as `base`. The rest go in `constants`, in bits."""
    base[m] = -np.inf
    for k in range(weights.shape[1]):
        constants[m, k] = np.log(weights[m, k])
        for part in parts:
            constants[m, k] += part[m, k]
        base[m] = max(base[m], constants[m, k])
    for k in range(weights.shape[1]):
        constants[m, k] = (constants[m, k] - base[m]) * BITS


@small_step
def tally(
    sums: Array, base: Array, n_rows: float, constant: float, count: float,
    shares: Array, counts: Array, measures: Array, m: int, worker: int,
) -> None:  # fmt: skip
    """Fill `measures` with means over the rows, and `counts` with the `shares` of `count`."""
    for k in range(counts.shape[1]):
        shares[m, k] = sums[m, COUNTS + k] / n_rows
        counts[m, k] = sums[m, COUNTS + k] * (count / n_rows)
    scale, offset = BITS * n_rows, base[m] + constant
    measures[OBJECTIVE, m] = measures[LOG_LIKELIHOOD, m] = sums[m, SCORE] / scale + offset
    measures[CLASSIFICATION, m] = sums[m, TOP] / scale + offset
    measures[POSTERIOR_ENTROPY, m] = sums[m, ENTROPY] / scale


@step
def copy_model(sources: tuple[Array, ...], targets: tuple[Array, ...], m: int, worker: int) -> None:
    """Each array is (models, bytes)."""
    for i in range(len(sources)):
        source, target = sources[i][m], targets[i][m]
        for cell in range(len(source)):
            target[cell] = source[cell]
