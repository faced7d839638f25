"""Tile steps for components that all lie near one point, the pool.

About that point, every log density is a linear function of the same features: the columns z, and
products of pairs of them. So both steps are plain matrix products, and the features are made once
for all components. A tied matrix needs no products: its z' P z is one more feature, and its
second moments are summed once. Terms cancel as components lie further off, which `pack` measures.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastem._kernels.gaussian.scatter import ACROSS, DOWN
from fastem._kernels.runtime.closure import call
from fastem._kernels.runtime.jit import leaf, small_step, step
from fastem._kernels.simd import accumulate, add_totals, flip, load, spread, store, width, zeros
from fastem._kernels.target import REGISTERS, round_up
from fastem._kernels.tile import BITS, GRAIN, Tile, narrowed
from fastem._types import Array

_WIDE = 4 if REGISTERS >= 32 else 2


class Pool(NamedTuple):
    pairs: Array  # (products, 2): the columns that are multiplied
    points: Array  # (models, 1, d)
    terms: Array  # (models, k / DOWN, features + 1, DOWN): coefficients, and then a constant


@functools.lru_cache(8)
def layout(d: int, diagonal: bool, tied: bool) -> tuple[Array, Array]:
    """The pairs, and the cells of a component's first and second moments from its own start."""
    pairs = np.array([np.arange(d)] * 2 if diagonal else np.tril_indices(0 if tied else d))
    features = np.zeros((2 if diagonal else 1 + d, d), np.int64)
    features[0], products = np.arange(d), d + np.arange(pairs.shape[1])
    for i, j in pairs, pairs[::-1]:
        features[1 if diagonal else 1 + i, j] = products
    cells = features // ACROSS * DOWN * ACROSS + features % ACROSS
    return np.array(pairs.T, np.int64, order="C"), cells


def starts(k: int, n_features: int) -> Array:
    """Of each component's sums, and of those past the last panel."""
    components = np.append(np.arange(k), round_up(k, DOWN))
    return components // DOWN * DOWN * round_up(n_features, ACROSS) + components % DOWN * ACROSS


@leaf
def _precision(factor: Array, i: int, j: int) -> float:
    if len(factor) == 1:
        return factor[0, i] * factor[0, i]
    cell = 0.0
    for c in range(i, len(factor)):
        cell += factor[i, c] * factor[j, c]
    return cell


@leaf
def _set(terms: Array, f: int, value: float, typical: float) -> float:
    """Store a coefficient, and return what its rounding takes from a `typical` feature's term."""
    terms[f] = value
    return (value - terms[f]) * typical


@leaf
def _pack_linear(factor: Array, offset: Array, white: Array, terms: Array) -> tuple[float, float]:
    """Fill the linear and constant terms. Return offset' P offset, and the loss to rounding."""
    d, full, distance, loss = len(offset), len(factor) > 1, 0.0, 0.0
    for j in range(d):
        white[j] = 0.0
    for i in range(d):
        for j in range(i, d if full else i + 1):
            white[j] += offset[i] * factor[i * full, j]
    for i in range(d):
        pull = 0.0
        for j in range(i, d if full else i + 1):
            pull += factor[i * full, j] * white[j]
        loss += _set(terms, i, BITS * pull, offset[i])
        distance += white[i] * white[i]
    return distance, loss + _set(terms, len(terms) - 1, -BITS / 2 * distance, 1.0)


@small_step
def pack(
    means: Array, covariances: Array, factors: Array, pool: Pool, rounded: Array, reach: Array,
    constants: Array, scratch: Array, m: int, worker: int,
) -> None:  # fmt: skip
    """Also fill `rounded` with the pool in the tile's dtype, and `reach` with the largest sum of
    the sizes of a typical row's terms.

    Rounded coefficients would bias every row alike, so `constants` make up for their mean effect.
    """
    (n_components, d), full = means.shape[1:], factors.shape[2] > 1
    offset, white, reach[m] = scratch[m, 0], scratch[m, 1], 0.0
    for j in range(d):
        offset[j] = 0.0
        for k in range(n_components):
            offset[j] += means[m, k, j] / n_components
        rounded[m, 0, j] = offset[j]
        pool.points[m, 0, j] = rounded[m, 0, j]
    for k in range(n_components):
        own, terms = k % factors.shape[1], pool.terms[m, k // DOWN, :, k % DOWN]
        factor, covariance, terms[d] = factors[m, own], covariances[m, own], 1.0
        for j in range(d):
            offset[j] = means[m, k, j] - pool.points[m, 0, j]
        size, loss = _pack_linear(factor, offset, white, terms)
        for j in range(d):
            white[j] = abs(offset[j]) + math.sqrt(covariance[j * full, j])
        for f in range(len(pool.pairs)):
            i, j = pool.pairs[f, 0], pool.pairs[f, 1]
            term, typical = _precision(factor, i, j) * (1 + (i != j)), offset[i] * offset[j]
            loss += _set(terms, d + f, -BITS / 2 * term, typical + covariance[i * full, j])
            size += abs(term) * white[i] * white[j]
        reach[m] = np.maximum(reach[m], size)
        constants[m, k] += loss / BITS


@step
def expand(
    pairs: Array, points: Array, tied: int, columns: Array, features: Array, tile: Tile
) -> None:
    """`tied` is 0, or the address of a step that subtracts one component's squared distances."""
    x, z, d = columns[tile.worker], features[tile.worker], points.shape[2]
    zero = zeros(x, 1, 4)
    lanes = range(0, len(tile.rows), width(zero))
    for j in range(d):
        point = spread(points[tile.model], 0, j, 1)
        for t in lanes:
            store(z, j, t, load(x, j, t, 1, 4) - point)
    for f in range(len(pairs)):
        i, j = pairs[f, 0], pairs[f, 1]
        for t in lanes:
            store(z, d + f, t, load(z, i, t, 1, 4) * load(z, j, t, 1, 4))
    if tied:
        for t in lanes:
            store(z, d, t, zero)
        call(tied, (narrowed(tile, np.int64(0), tile.size, tile.rows, z[d:]),))


@step
def densities(terms: Array, features: Array, tile: Tile) -> None:
    z, n_features = features[tile.worker], terms.shape[2] - 1
    chunk = width(zeros(z, 1, GRAIN))  # its features stay in the nearest cache for every panel
    for start in range(0, len(tile.rows), chunk):
        for k in range(0, len(tile.components), DOWN):
            term = terms[tile.model, k // DOWN]
            for t in range(start, start + chunk, width(zeros(z, 1, _WIDE))):
                block = spread(term, n_features, 0, DOWN) + zeros(z, DOWN, _WIDE)
                for f in range(n_features):
                    block += spread(term, f, 0, DOWN) * load(z, f, t, 1, _WIDE)
                accumulate(tile.joint, k, t, block)


@step
def statistics(n_features: int, at: int, tied: int, features: Array, tile: Tile) -> None:
    """`tied` is 0, or the address of a step that sums one component's moments."""
    z = features[tile.worker]
    for k in range(0, len(tile.components), DOWN):
        for f in range(0, n_features, ACROSS):
            block = zeros(z, DOWN, ACROSS)
            for t in range(0, tile.size, width(zeros(z, 1, 1))):
                block += load(tile.joint, k, t, DOWN, 1) * flip(load(z, f, t, ACROSS, 1))
            at = add_totals(tile.sums, at, block)
    if tied:
        call(tied, (narrowed(tile, np.int64(0), tile.size, tile.rows, tile.weights),))
