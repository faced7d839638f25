"""Drawing components by their weights."""

import numpy as np

from fastem._kernels.runtime.jit import kernel
from fastem._types import Array


@kernel
def _search(edges: Array, quantiles: Array, out: Array) -> None:
    """Bisection without branches, which random quantiles would make unpredictable."""
    for row in range(len(out)):
        first, size = 0, len(edges)
        while size > 1:
            half = size // 2
            first += half * (edges[first + half - 1] <= quantiles[row])
            size -= half
        out[row] = first


def draw_labels(weights: Array, n: int, rng: np.random.Generator) -> Array:
    edges, labels = weights.cumsum(), np.empty(n, np.int64)
    _search(edges / edges[-1], rng.random(n), labels)
    return labels
