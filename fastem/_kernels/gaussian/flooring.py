"""The end of the Gaussian M step: floors and factors.

Matrices are (models, k or 1, rows, d), with one row if they are diagonal.
"""

import math
from typing import NamedTuple

import numpy as np

from fastem._kernels.gaussian.linalg import factorise, inflation, precision
from fastem._kernels.runtime.jit import small_step, subroutine
from fastem._types import Array


class Floors(NamedTuple):
    variances: Array
    varying: Array  # a floor on any other column does not count as binding
    ridge: float
    inflation: float  # the largest trace of an inverse correlation matrix that is surely safe


@small_step
def floor_and_factorise(
    floors: Floors, covariances: Array, factors: Array, floored: Array, suspect: Array,
    scratch: Array, task: int, worker: int,
) -> None:  # fmt: skip
    """Add the ridge and raise the variances, in place. Flag the components for which a floor
    binds, and the matrices that are `suspect` of being nearly singular."""
    own, m = divmod(task, len(covariances))
    covariance, factor, binds = covariances[m, own], factors[m, own], False
    d, full = covariance.shape[1], len(covariance) > 1
    for j in range(d):
        binds |= floors.varying[j] and covariance[j * full, j] < floors.variances[j]
        variance = np.maximum(covariance[j * full, j] + floors.ridge, floors.variances[j])
        covariance[j * full, j], factor[j * full, j] = variance, 1 / math.sqrt(variance)
    if full:
        factorise(covariance, factor, scratch[worker])
    suspect[m, own] = full and not inflation(covariance, factor) < floors.inflation
    for k in range(own, floored.shape[1], covariances.shape[1]):
        floored[m, k] = binds


@subroutine
def _misfit(factor: Array, scatter: Array, work: Array) -> float:
    """Minus twice the mean log density of rows with this scatter, but for a constant."""
    (height, d), misfit = factor.shape, 0.0
    if height > 1:
        precision(factor, work)
    for i in range(height):
        for j in range(d):
            misfit += (work[0, i, j] if height > 1 else factor[0, j] ** 2) * scatter[i, j]
    for j in range(d):
        misfit -= 2 * math.log(factor[j * (height > 1), j])
    return misfit


@small_step
def find_losses(
    floors: Array, new: Array, old: Array, old_covariances: Array, scatters: Array, losses: Array,
    scratch: Array, task: int, worker: int,
) -> None:  # fmt: skip
    """Multiply each nonzero cell of `losses` by how much worse the `new` factor fits than the
    `old`. An old matrix that is under the floors is no rival."""
    own, m = divmod(task, len(new))
    if not losses[m, own]:
        return
    scatter, covariance, work = scatters[m, own], old_covariances[m, own], scratch[worker]
    losses[m, own] *= _misfit(new[m, own], scatter, work) - _misfit(old[m, own], scatter, work)
    for j in range(len(floors)):
        if not covariance[j * (len(covariance) > 1), j] >= floors[j]:
            losses[m, own] = -np.inf
