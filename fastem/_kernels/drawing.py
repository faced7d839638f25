"""Drawing components by their weights."""

import numpy as np

from fastem._kernels.runtime.jit import kernel
from fastem._types import Array


@kernel
def _search(edges: Array, guide: Array, quantiles: Array, out: Array) -> None:
    for row in range(len(out)):
        label = guide[int(quantiles[row] * len(guide))]
        while edges[label] <= quantiles[row]:
            label += 1
        out[row] = label


def draw_labels(weights: Array, n: int, rng: np.random.Generator) -> Array:
    """A table guides each search to its end, or nearly; bisection's branches are unpredictable."""
    edges, cells = weights.cumsum(), 1 << min(32 * len(weights), n).bit_length()
    edges /= edges[-1]
    guide, quantiles = edges.searchsorted(np.arange(cells) / cells, "right"), rng.random(n)
    _search(edges, guide, quantiles, labels := quantiles.view(np.int64))
    return labels
