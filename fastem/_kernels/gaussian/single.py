"""Whether float32 is as good as float64, for parameters and for the statistics that they gave.

Each step sets `unfit[0]` if it is not. Matrices are (models, k or 1, rows, d).
"""

from fastem._kernels.gaussian.linalg import factorise, inflation
from fastem._kernels.runtime.jit import small_step
from fastem._types import Array

RANGE = 1e12
_INFLATION = 1e4  # for an average column


@small_step
def check_parameters(
    means: Array, covariances: Array, factors: Array, unfit: Array, m: int, worker: int
) -> None:
    d, full, fit = means.shape[2], factors.shape[2] > 1, True
    for k in range(means.shape[1]):
        for j in range(d):
            scale = factors[m, k % factors.shape[1], j * full, j]
            fit &= 1 / RANGE < scale < RANGE and abs(means[m, k, j]) < RANGE
    for k in range(factors.shape[1] if full else 0):
        fit &= inflation(covariances[m, k], factors[m, k]) < _INFLATION * d
    if not fit:
        unfit[0] = True


@small_step
def check_statistics(
    covariances: Array, floors: Array, unfit: Array, scratch: tuple[Array, Array],
    task: int, worker: int,
) -> None:  # fmt: skip
    """Small variances and small angles between columns are lost in float32."""
    own, m = divmod(task, len(covariances))
    (height, d), matrices, fit = covariances.shape[2:], scratch[0][worker], True
    for j in range(d):
        fit &= max(covariances[m, own, j * (height > 1), j], floors[j]) >= RANGE**-2
    if height > 1:
        for i in range(d):
            for j in range(d):
                matrices[0, i, j] = covariances[m, own, i, j]
            matrices[0, i, i] = max(matrices[0, i, i], floors[i])
        factorise(matrices[0], matrices[1], scratch[1][worker])
        fit &= inflation(matrices[0], matrices[1]) < _INFLATION * d
    if not fit:
        unfit[0] = True
