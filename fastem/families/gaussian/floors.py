"""Keeping covariances positive definite, while leaving every healthy one exactly as it is."""

import numpy as np

from fastem._engine.group import LARGEST
from fastem._kernels.runtime.blas import one_blas_thread
from fastem._types import Array
from fastem.families.gaussian.values import square

LEAST_EIGENVALUE = 1e-10
"""Of a component's correlation matrix. Much lower, and rounding would swamp the likelihood."""

_CONSTANT_VARIANCE = 1e-6  # for a column that never varies, and so has no scale of its own

SMALLEST_SPREAD = 1 / LARGEST
"""Past these, sums of squares leave the range of float64."""


def constant_floors(spans: Array) -> Array:
    """So far above any rounding noise that it cannot tell components apart."""
    return np.maximum(_CONSTANT_VARIANCE, (1e4 * spans) ** 2)


def automatic_floors(resolution: Array, variances: Array, spans: Array) -> Array:
    """Values rounded to steps of h cannot show a variance under h**2 / 12."""
    floors = np.minimum(resolution**2 / 12, variances / 1000)
    return np.maximum(floors, np.maximum(spans / LARGEST, SMALLEST_SPREAD * 1e-10) ** 2)


def lift_eigenvalues(covariances: Array) -> tuple[Array, Array]:
    """Floor the eigenvalues of each (n, d, d) correlation matrix, and say where that bound."""
    scales = square(np.sqrt(covariances.diagonal(0, 1, 2)), covariances[None])
    with one_blas_thread(covariances.shape[1]):
        values, vectors = np.linalg.eigh(covariances / scales)
        lift = np.maximum(LEAST_EIGENVALUE - values, 0)
        extra = (vectors * lift[:, None]) @ vectors.swapaxes(1, 2)
    return covariances + (extra + extra.swapaxes(1, 2)) / 2 * scales, lift.any(axis=1)
