"""Tile steps for diagonal covariance matrices."""

from fastem._kernels.runtime.jit import leaf, small_step, step
from fastem._kernels.simd import add_totals, load, spread, store, width, zeros
from fastem._kernels.target import REGISTERS
from fastem._kernels.tile import WHITE_BITS, Tile
from fastem._types import Array

_PANEL = 4
_WIDE = 8 if REGISTERS >= 32 else 4


@small_step
def pack(means: Array, factors: Array, terms: Array, m: int, worker: int) -> None:
    """`terms` is (models, k, 3, d): rounded means, scales, and the scaled error of the rounding."""
    for k in range(means.shape[1]):
        term, factor = terms[m, k], factors[m, k % factors.shape[1], 0]
        for j in range(means.shape[2]):
            mean, scale = means[m, k, j], factor[j] * WHITE_BITS
            term[0, j], term[1, j] = mean, scale
            term[2, j] = (term[0, j] - mean) * scale


@step
def densities(terms: Array, columns: Array, tile: Tile) -> None:
    x = columns[tile.worker]
    for t in range(0, tile.size, width(zeros(x, 1, _WIDE))):
        for own, k in enumerate(tile.components):
            term, joint = terms[tile.model, k], load(tile.joint, own, t, 1, _WIDE)
            for j in range(term.shape[1]):
                z = load(x, j, t, 1, _WIDE) - spread(term, 0, j, 1)
                y = z * spread(term, 1, j, 1) + spread(term, 2, j, 1)
                joint = joint - y * y
            store(tile.joint, own, t, joint)


@leaf
def _add_panel(
    x: Array, j: int, panel: tuple[int, ...], centres: Array, own: int, at: int, tile: Tile
) -> None:
    mean = spread(centres, tile.components[own], j, panel)
    first = second = zeros(x, panel, 1)
    for t in range(0, tile.size, width(first)):
        z = load(x, j, t, panel, 1) - mean
        share = z * load(tile.joint, own, t, 1, 1)
        first += share
        second += share * z
    add_totals(tile.sums, at + j, first)
    add_totals(tile.sums, at + j + centres.shape[1], second)


@step
def statistics(centres: Array, at: int, columns: Array, tile: Tile) -> None:
    """Add (k, 2, d) first and second moments about `centres[model, k]`, from cell `at`."""
    x, d = columns[tile.worker], centres.shape[2]
    whole = d - d % _PANEL
    for j in range(0, whole, _PANEL):
        for own, k in enumerate(tile.components):
            _add_panel(x, j, (0, 0, 0, 0), centres[tile.model], own, at + 2 * d * k, tile)
    for j in range(whole, d):
        for own, k in enumerate(tile.components):
            _add_panel(x, j, (0,), centres[tile.model], own, at + 2 * d * k, tile)
