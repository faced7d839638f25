"""How numeric columns are spread, from their values in order, which may end in NaN."""

import math

import numpy as np

from fastem._kernels.runtime.jit import kernel
from fastem._types import Array

_BLOCKS = 16  # of equal probability, within each of which the density is taken to be flat
_NORMAL_WIDTH = 4.7  # what that gives for a unit normal
_CLEAR = 100  # times the rounding noise, that a step must be for the noise to be set aside
_LEAST_NOISE = 1e-4  # of the most that rounding could do; a far smaller step is no trace of it
_SAME = 1e-3  # the relative difference of steps that count as equal


@kernel
def _find_spreads(ordered: Array, out: Array) -> None:
    for j in range(len(ordered)):
        values, last, n = ordered[j], 0, 1
        for t in range(1, len(values)):
            last += not math.isnan(values[t])
        out[0, j] = values[round(0.9 * last)] - values[round(0.1 * last)]
        for t in range(1, last + 1):
            values[n] = values[t]
            n += values[t] > values[n - 1]
        entropy = 0.0
        for block in range(_BLOCKS):
            width = values[(n - 1) * (block + 1) // _BLOCKS] - values[(n - 1) * block // _BLOCKS]
            entropy += np.log(width * _BLOCKS) / _BLOCKS
        out[1, j] = math.exp(entropy) / _NORMAL_WIDTH


def spreads(sample: Array) -> Array:
    """(2, d). For each column: the range of its middle four fifths, and the standard deviation of
    a normal with the entropy of its distinct values, or 0 if those are few."""
    ordered, out = np.array(sample.T, np.float64, order="C"), np.empty((2, sample.shape[1]))
    ordered.sort()
    _find_spreads(ordered, out)
    return out


@kernel
def find_resolutions(
    ordered: Array, thinning: Array, rounding: float, sizes: Array, out: Array
) -> None:
    """The least step between each column's values, of which `ordered` holds one in `thinning`.

    Steps of under `rounding` times the values, or times the column's size, may be noise.
    """
    for j in range(len(ordered)):
        values, least, real, noise, on_grid = ordered[j], np.inf, np.inf, 0.0, False
        for t in range(1, len(values)):
            step = values[t] - values[t - 1]
            inherited = _LEAST_NOISE < step / (rounding * sizes[j]) <= 1
            if step > rounding * max(abs(values[t]), abs(values[t - 1])) and not inherited:
                on_grid = step > real * (1 - _SAME) and (on_grid or step < real * (1 + _SAME))
                real = min(real, step)
            elif step > 0:
                least, noise = min(least, step), max(noise, step)
        # Among n values at random, the least step falls as 1 / n**2.
        step = real if _CLEAR * noise < real < np.inf else min(least, real)
        out[j] = step if on_grid else step / thinning[j] ** 2
