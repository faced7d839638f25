"""Factorising covariance matrices without BLAS, whose spinning threads would fight ours."""

import math

import numpy as np

from fastem._kernels.runtime.jit import kernel, leaf, step
from fastem._kernels.runtime.threads import claim, launch, workers_for
from fastem._types import Array


@leaf
def _subtract_multiple(target: Array, factor: float, source: Array) -> None:
    for c in range(len(target)):
        target[c] -= factor * source[c]


@leaf
def invert_cholesky(matrix: Array, inverse: Array, d: int) -> float:
    """Put L^-1 in `inverse`, where L L' is the top-left d x d of `matrix`, which is overwritten.

    Return log det L^-1, or NaN if the matrix is not positive definite.
    """
    log_det = 0.0
    for i in range(d):
        for c in range(d):
            inverse[i, c] = c == i
        for j in range(i):  # row j of `matrix` now holds column j of L
            _subtract_multiple(matrix[i][i:d], matrix[j, i], matrix[j][i:d])
            _subtract_multiple(inverse[i][: j + 1], matrix[j, i], inverse[j])
        scale = 1 / math.sqrt(matrix[i, i]) if matrix[i, i] > 0 else np.nan
        for c in range(d):
            matrix[i, c] *= scale
            inverse[i, c] *= scale
        log_det += math.log(scale)
    return log_det


@step
def _factorise(matrices: Array, inverses: Array, counter: Array, worker: int) -> None:
    task = claim(counter)
    while task < len(matrices):
        invert_cholesky(matrices[task], inverses[task], matrices.shape[1])
        task = claim(counter)


def precision_factors(covariances: Array, n_threads: int = 1) -> Array:
    """Upper triangular U with U U' the inverse of each matrix; it holds NaN if there is none."""
    d = covariances.shape[-1]
    matrices = np.array(covariances, np.float64, order="C").reshape(-1, d, d)
    inverses = np.empty_like(matrices)
    launch(
        _factorise, (matrices, inverses), workers_for(len(matrices), matrices.size * d, n_threads)
    )
    return inverses.reshape(covariances.shape).swapaxes(-1, -2)


@leaf
def _rotate(a: Array, b: Array, cos: float, sin: float) -> None:
    for i in range(len(a)):
        a[i], b[i] = cos * a[i] + sin * b[i], cos * b[i] - sin * a[i]


@kernel
def jacobi_sweep(matrices: Array, weights: Array, axes: Array) -> None:
    """Turn each model's `axes` to lower the sum over k and j of weights[k, j] matrices[k, j, j].

    `matrices` (models, k, d, d) are written in those axes, and turn with them.
    """
    for m in range(len(matrices)):
        for p in range(axes.shape[1]):
            for q in range(p):
                along = across = 0.0
                for k in range(matrices.shape[1]):
                    contrast, matrix = weights[m, k, q] - weights[m, k, p], matrices[m, k]
                    along += contrast * (matrix[p, p] - matrix[q, q])
                    across += contrast * 2 * matrix[p, q]
                angle = math.atan2(across, along) / 2
                cos, sin = math.cos(angle), math.sin(angle)
                _rotate(axes[m, :, p], axes[m, :, q], cos, sin)
                for k in range(matrices.shape[1]):
                    _rotate(matrices[m, k, :, p], matrices[m, k, :, q], cos, sin)
                    _rotate(matrices[m, k, p], matrices[m, k, q], cos, sin)
