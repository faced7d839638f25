"""Gaussian coordinates for acceleration: gradients, and safe step lengths.

Matrices are (models, k or 1, rows, d), with one row if they are diagonal, and each is a task.
"""

import math

from fastem._kernels.acceleration import BEYOND, IMAGE
from fastem._kernels.gaussian.linalg import invert_cholesky, multiply, precision
from fastem._kernels.gaussian.moments import Moments
from fastem._kernels.runtime.jit import leaf, small_step
from fastem._kernels.secants import GRADIENT, POSITION
from fastem._types import Array

_ROOM = 0.7  # the share of a covariance that one extrapolation may take away
_SHRINKING = (1.0, 0.5, 0.2, 0.05, 0.0)


@leaf
def _place(stats: Moments, spherical: bool, m: int, k: int, out: Array) -> None:
    """A component's coordinates are its mean, and then its covariance."""
    covariance = stats.covariances[m, k % stats.covariances.shape[1]]
    d, average = covariance.shape[1], 0.0
    for j in range(d):
        out[j] = stats.centres[m, k, j] + stats.shifts[m, k, j]
        average += covariance[0, j] / d
    for i in range(len(covariance)):
        for j in range(d):
            out[d + i * d + j] = average if spherical else covariance[i, j]


@leaf
def _sandwich(factor: Array, image: Array, position: Array, work: Array) -> None:
    """Leave the precision P in `work[0]`, and P (image - position) P in `work[1]`."""
    d = len(factor)
    precision(factor, work)
    for i in range(d):
        for j in range(d):
            work[1, i, j] = image[i * d + j] - position[i * d + j]
    multiply(work[2], work[1], work[0], d)
    multiply(work[1], work[0], work[2], d)


@small_step
def locate(
    stats: Moments, shares: Array, factors: Array, spherical: bool, exact: bool,
    vectors: Array, at: int, scratch: Array, task: int, worker: int,
) -> None:  # fmt: skip
    """Fill the IMAGE and GRADIENT of (models, rows, k, coordinates) `vectors`, from coordinate
    `at`. The gradient is the information times the EM step; it is left at zero if that step
    is `exact`, and so leaves nothing to accelerate."""
    own, m = divmod(task, len(factors))
    factor, work, d = factors[m, own], scratch[worker], factors.shape[3]
    for k in range(own, shares.shape[1], factors.shape[1]):
        image, position = vectors[m, IMAGE, k][at:], vectors[m, POSITION, k][at:]
        gradient, share = vectors[m, GRADIENT, k][at:], shares[m, k]
        _place(stats, spherical, m, k, image)
        if exact:
            continue
        if len(factor) == 1:
            for j in range(d):
                inverse, change = factor[0, j] * factor[0, j], image[d + j] - position[d + j]
                gradient[j] = share * inverse * (image[j] - position[j])
                gradient[d + j] = share * (inverse * change * inverse) / 2
            continue
        if k == own:
            _sandwich(factor, image[d:], position[d:], work)
        for i in range(d):
            pull = 0.0
            for j in range(d):
                pull += work[0, i, j] * (image[j] - position[j])
                gradient[d + i * d + j] = share * work[1, i, j] / 2
            gradient[i] = share * pull


@leaf
def _leaves_room(covariance: Array, change: Array, length: float, work: Array) -> bool:
    d, positive = covariance.shape[1], True
    if len(covariance) == 1:
        for j in range(d):
            positive &= _ROOM * covariance[0, j] + length * change[j] > 0
        return positive
    for i in range(d):
        for j in range(i, d):
            work[i, j] = _ROOM * covariance[i, j] + length * change[i * d + j]
    return not math.isnan(invert_cholesky(work, d))


@small_step
def limit_step(
    covariances: Array, vectors: Array, at: int, allowed: Array, scratch: Array,
    task: int, worker: int,
) -> None:  # fmt: skip
    """Lower the `allowed` share of the move BEYOND the EM step, until it would shrink no
    covariance, in any direction, by most of its size."""
    k, m = divmod(task, len(covariances))
    change = vectors[m, BEYOND, k][at + covariances.shape[3] :]
    for shrink in _SHRINKING:
        length = shrink * allowed[m, k]
        if not length or _leaves_room(covariances[m, k], change, length, scratch[worker]):
            allowed[m, k] = length
            return
