"""Tile steps for one covariance matrix shared by all components.

Each row is whitened once and scattered once, about one point; what is left for each component is
diagonal work. This cancels when the means lie far apart, and then the full steps are used instead.
"""

from fastem._kernels.gaussian.full import Scatter, Whitener, add_moments, whiten_panel
from fastem._kernels.runtime.jit import step
from fastem._kernels.simd import store, width, zeros
from fastem._kernels.tile import Tile
from fastem._types import Array


@step
def whiten(w: Whitener, out: Array, tile: Tile) -> None:
    x, centred, y = w.x[tile.worker], w.centred[tile.worker], out[tile.worker]
    centre, factor = w.centres[tile.model, 0], w.factors[tile.model, 0]
    for t in range(0, len(tile.rows), width(zeros(x, 1, w.shape.strip))):
        for i in range(0, len(centred), len(w.shape.panel)):
            store(y, i, t, whiten_panel(w.shape, x, t, i, centre, factor, centred))


@step
def scatter(s: Scatter, tile: Tile) -> None:
    add_moments(s, tile, s.x[tile.worker], tile.size, 0, tile.weights)
