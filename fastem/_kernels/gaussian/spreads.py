"""What a sample tells about the spread of each numeric column."""

import math

import numpy as np

from fastem._kernels.runtime.jit import kernel, leaf
from fastem._types import Array


@leaf
def _weighted_moments(column: Array, weights: Array, low: float, out: Array) -> None:
    weight = offset = squares = 0.0
    for t in range(len(column)):
        if not math.isnan(column[t]):
            weight += weights[t]
            offset += weights[t] * (column[t] - low)
    mean = low + offset / max(weight, 1e-300)
    for t in range(len(column)):
        if not math.isnan(column[t]):
            squares += weights[t] * (column[t] - mean) ** 2
    out[0], out[1], out[2] = mean, squares / max(weight, 1e-300), weight


@kernel
def _describe(columns: Array, ordered: Array, weights: Array, lows: Array, out: Array) -> None:
    for j in range(len(columns)):
        _weighted_moments(columns[j], weights, lows[j], out[j])
        values, last, gap = ordered[j], 0, np.inf
        for t in range(1, len(values)):
            last += not math.isnan(values[t])
            gap = min(gap, values[t] - values[t - 1]) if values[t] > values[t - 1] else gap
        out[j, 3], out[j, 4] = gap, values[round(0.9 * last)] - values[round(0.1 * last)]


def spreads(sample: Array, weights: Array, lows: Array) -> Array:
    """(5, d). Of each column's observed values: the weighted mean and variance; their share of the
    weight; the least step between them; and the range of the middle four fifths."""
    columns, out = np.array(sample.T, np.float64, order="C"), np.empty((len(lows), 5))
    _describe(
        columns, np.sort(columns), weights / weights.sum(), lows.copy(), out
    )  # NaN sorts last
    return out.T
