"""Keeping covariances positive definite, while leaving every healthy one exactly as it is."""

from typing import Any

import numpy as np

from fastem._families.gaussian.values import diagonals, factorise, inflation, square
from fastem._types import Array

LEAST_EIGENVALUE = 1e-10
"""Of a component's correlation matrix. Much lower, and rounding would swamp the likelihood."""

CONSTANT_VARIANCE = 1e-6
"""Given to a column that never varies, and so has no scale of its own."""

LARGEST, SMALLEST_SPREAD = 1e140, 1e-140
"""Past these, sums of squares leave the range of float64."""


def automatic_floors(gaps: Array, variances: Array, spans: Array) -> Array:
    """Values rounded to steps of `gap` cannot show a variance under gap**2 / 12."""
    floors = np.minimum(gaps**2 / 12, variances / 1000)
    return np.maximum(floors, np.maximum(spans / LARGEST, SMALLEST_SPREAD * 1e-10) ** 2)


def _lift_eigenvalues(covariances: Array) -> tuple[Array, Array]:
    """Floor the eigenvalues of each (n, d, d) correlation matrix, and say where that bound."""
    scales = square(np.sqrt(covariances.diagonal(0, 1, 2)), covariances[None])
    values, vectors = np.linalg.eigh(covariances / scales)
    lift = np.maximum(LEAST_EIGENVALUE - values, 0)
    extra = (vectors * lift[:, None]) @ vectors.swapaxes(1, 2)
    return covariances + (extra + extra.swapaxes(1, 2)) / 2 * scales, lift.any(axis=1)


def apply_floors(
    covariances: Array, floors: Array, varying: Array, n_threads: int
) -> tuple[Array, Array]:
    """Raise `covariances` in place. Return their factors, and the components that were raised."""
    variances = diagonals(covariances)
    floored: Any = ((variances < floors) & varying).any(axis=2)
    np.maximum(variances, floors, out=variances)
    factors = factorise(covariances, n_threads)
    if covariances.ndim == 4:
        suspect = ~(inflation(covariances, factors) < 1 / LEAST_EIGENVALUE)
        if suspect.any():
            covariances[suspect], lifted = _lift_eigenvalues(covariances[suspect])
            factors[suspect] = factorise(covariances[suspect][None], n_threads)[0]
            floored[suspect] |= lifted
    return factors, floored
