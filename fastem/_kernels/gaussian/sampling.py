"""Drawing rows from Gaussian components."""

import numpy as np

from fastem._kernels.runtime.jit import kernel
from fastem._types import Array

_BLAS_FROM = 24  # columns; from here a matrix product for each component beats the loop below


@kernel
def _colour(noise: Array, means: Array, roots: Array, labels: Array) -> None:
    for row in range(len(noise)):
        z, k = noise[row], labels[row]
        for i in range(len(z) - 1, -1, -1):
            value = 0.0
            for j in range(i + 1):
                value += roots[k, i, j] * z[j]
            z[i] = means[k, i] + value


def draw_rows(means: Array, roots: Array, labels: Array, rng: np.random.Generator) -> Array:
    """means[k] + roots[k] z for each label k. `roots` are lower triangles, or (k, d) diagonals."""
    rows = rng.standard_normal((len(labels), means.shape[1]))
    if roots.ndim == 2:
        rows *= roots.take(labels, axis=0)
        rows += means.take(labels, axis=0)
        return rows
    roots = np.broadcast_to(roots, (len(means), *roots.shape[1:]))
    if means.shape[1] < _BLAS_FROM:
        _colour(rows, np.array(means, order="C"), np.array(roots, order="C"), labels)
        return rows
    groups = np.split(np.argsort(labels), np.bincount(labels).cumsum()[:-1])
    for mean, root, group in zip(means, roots, groups):
        rows[group] = rows[group] @ root.T + mean
    return rows
