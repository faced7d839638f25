"""Factorising covariance matrices without BLAS, whose spinning threads would fight ours."""

import math

import numpy as np

from fastem._kernels.runtime.jit import kernel, leaf, step
from fastem._kernels.runtime.threads import claim, launch, workers_for
from fastem._kernels.simd import load, store, width, zeros
from fastem._kernels.target import aligned_zeros, lanes_of
from fastem._kernels.tile import frozen
from fastem._types import Array

_WIDE = 4
_CALL_OPERATIONS = 2e9  # for each thread, so that Ctrl-C gets its turn


def elimination_scratch(n_workers: int, d: int) -> Array:
    return aligned_zeros((n_workers, d + 1, 2 * d + _WIDE * lanes_of(np.float64)))


@leaf
def invert_cholesky(work: Array, d: int) -> float:
    """Turn the rows [A | anything] of `work` into [L' | L^-1], where A = L L' is d x d.

    Return det L^-1 as a logarithm, which is NaN if A is not positive definite.
    """
    log_det, span = 0.0, width(zeros(work, 1, _WIDE))
    for i in range(d):
        for c in range(d, 2 * d + span):
            work[i, c] = c == d + i
        scale = 0.0
        for c in range(i, d + i + 1, span):
            row = load(work, i, c, 1, _WIDE)
            for j in range(max(c - d, 0), i):
                row = row - load(work, j, c, 1, _WIDE) * work[j, i]
            if c == i:
                store(work, i, c, row)
                scale = 1 / math.sqrt(work[i, i]) if work[i, i] > 0 else np.nan
            store(work, i, c, row * scale)
        log_det += math.log(scale)
    return log_det


@step
def _factorise(matrices: Array, out: Array, scratch: Array, counter: Array, worker: int) -> None:
    work, d, task = scratch[worker], matrices.shape[1], claim(counter)
    while task < len(matrices):
        for i in range(d):
            for j in range(i, d):
                work[i, j] = matrices[task, i, j]
        invert_cholesky(work, d)
        for i in range(d):
            for j in range(d):
                out[task, i, j] = work[j, d + i]
        task = claim(counter)


def precision_factors(covariances: Array, n_threads: int = 1) -> Array:
    """Upper triangular U with U U' the inverse of each matrix; it holds NaN if there is none."""
    d = covariances.shape[-1]
    matrices = frozen(np.ascontiguousarray(covariances, np.float64).reshape(-1, d, d))
    out, workers = (
        np.empty(matrices.shape),
        workers_for(len(matrices), matrices.size * d, n_threads),
    )
    scratch, n = elimination_scratch(workers, d), workers * math.ceil(_CALL_OPERATIONS / d**3)
    for first in range(0, len(out), n):
        launch(_factorise, (matrices[first : first + n], out[first : first + n], scratch), workers)
    return out.reshape(covariances.shape)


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
