"""Linear algebra on covariance matrices without BLAS, whose spinning threads would fight ours."""

import math
from typing import Any

import numpy as np

from fastem._kernels.runtime.jit import kernel, leaf, small_step, subroutine
from fastem._kernels.runtime.threads import Launch, workers_for
from fastem._kernels.simd import load, spread, store, width, zeros
from fastem._kernels.target import aligned_zeros, for_workers, lanes_of, round_up
from fastem._kernels.tile import frozen
from fastem._types import Array

_PANEL, _WIDE = 4, 2  # rows and registers of a block
_DEPTH = 32  # rows of a product's factors that are used at a time, and so stay in the cache
_SPAN = _WIDE * lanes_of(np.float64)


def elimination_scratch(n_workers: int, d: int) -> Array:
    return for_workers(n_workers, d + _PANEL, 2 * (d + _SPAN))


def product_scratch(n_workers: int, d: int) -> Array:
    """Three matrices for each worker."""
    return aligned_zeros((n_workers, 3, round_up(d, _PANEL), round_up(d, _SPAN) + _SPAN))


def for_matrices(
    function: Any, arguments: tuple[Any, ...], scratch: Any, like: Array, live: Array, threads: int
) -> Launch:
    """A task for each of a stack of matrices `like`, which are one row high if they are diagonal.

    The step takes the array `scratch(n_workers, side)` after its `arguments`.
    """
    n_models, n_matrices, height, d = like.shape
    n_tasks, operations = n_models * n_matrices, 4.0 * d * (height + 4) * height
    workers = workers_for(n_tasks, n_tasks * operations, threads)
    arguments = *arguments, scratch(workers, height)
    return Launch(function, arguments, n_tasks, workers, live=live, operations=operations)


@subroutine
def multiply(out: Array, a: Array, b: Array, d: int) -> None:
    """out = a' b, for d x d matrices in `product_scratch`."""
    for start in range(0, d, _DEPTH):
        for i in range(0, d, _PANEL):
            for c in range(0, d, _SPAN):
                block = load(out, i, c, _PANEL, _WIDE) if start else zeros(out, _PANEL, _WIDE)
                for j in range(start, min(start + _DEPTH, d)):
                    block += spread(a, j, i, _PANEL) * load(b, j, c, 1, _WIDE)
                store(out, i, c, block)


@leaf
def precision(factor: Array, work: Array) -> None:
    """Put U U' in the first matrix of `product_scratch`."""
    for i in range(len(factor)):
        for j in range(len(factor)):
            work[1, i, j] = factor[j, i]
    multiply(work[0], work[1], work[1], len(factor))


@leaf
def _eliminate_earlier(work: Array, first: int, d: int) -> None:
    """Take all the rows before `first` out of the panel that starts there."""
    for c in range(first, d + first, _SPAN):
        block = load(work, first, c, _PANEL, _WIDE)
        for j in range(max(c - d, 0), first):
            block = block - spread(work, j, first, _PANEL) * load(work, j, c, 1, _WIDE)
        store(work, first, c, block)


@leaf
def invert_cholesky(work: Array, d: int) -> float:
    """Turn the rows [A | anything] of `work` into [L' | L^-1], where A = L L' is d x d.

    Return det L^-1 as a logarithm, which is NaN if A is not positive definite.
    """
    log_det, span = 0.0, width(zeros(work, 1, _WIDE))
    for i in range(d):
        for c in range(d, 2 * d + span):
            work[i, c] = c == d + i
    for i in range(d):
        first, scale = i - i % _PANEL, 0.0
        if i == first > 0:
            _eliminate_earlier(work, first, d)
        for c in range(i, d + i + 1, span):
            row = load(work, i, c, 1, _WIDE)
            for j in range(first, i):
                row = row - load(work, j, c, 1, _WIDE) * work[j, i]
            if c == i:
                store(work, i, c, row)
                scale = 1 / math.sqrt(work[i, i]) if work[i, i] > 0 else np.nan
            store(work, i, c, row * scale)
        log_det += math.log(scale)
    return log_det


@leaf
def factorise(matrix: Array, out: Array, work: Array) -> None:
    """Upper triangular U with U U' the matrix's inverse; it holds NaN if there is none."""
    d = len(matrix)
    for i in range(d):
        for j in range(i, d):
            work[i, j] = matrix[i, j]
    invert_cholesky(work, d)
    for i in range(d):
        for j in range(d):
            out[i, j] = work[j, d + i]


@leaf
def inflation(matrix: Array, factor: Array) -> float:
    """The trace of the inverse correlation matrix; NaN if there is none."""
    trace = 0.0
    for i in range(len(matrix)):
        for j in range(i, len(matrix)):
            trace += matrix[i, i] * factor[i, j] * factor[i, j]
    return trace


@small_step
def _factorise(matrices: Array, out: Array, scratch: Array, task: int, worker: int) -> None:
    factorise(matrices[0, task], out[0, task], scratch[worker])


def precision_factors(covariances: Array, n_threads: int = 1) -> Array:
    """`factorise` each matrix of a stack."""
    d = covariances.shape[-1]
    matrices = frozen(np.ascontiguousarray(covariances, np.float64).reshape(1, -1, d, d))
    out = np.empty(matrices.shape)
    for_matrices(
        _factorise, (matrices, out), elimination_scratch, out, np.ones(1, bool), n_threads
    )()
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
