"""Starts that use the distances between rows.

No one set of units shows every kind of cluster. In standard units, many columns of noise hide the
few that matter, and a column of two values is the best split of all. The data's own units fail when
one column is far larger than the rest. So starts take turns, and the likelihood decides.
"""

import math
from itertools import chain, cycle, islice
from typing import Any

import numpy as np

from fastem._engine.group import LARGEST
from fastem._kernels.gaussian.seeding import Cloud
from fastem._sources.batch import Batch
from fastem._types import Array
from fastem.families.gaussian.columns import Columns
from fastem.families.gaussian.values import GaussianMoments

_STANDARD, _OWN, _CLUSTER = range(3)
_FIRST = ("kmeans", _STANDARD), ("kmeans", _OWN), ("kmeans", _CLUSTER), ("k-means++", _OWN)
_LATER = (
    *(("random", _STANDARD), ("random_from_data", _STANDARD), ("random", _CLUSTER)),
    *(("random_from_data", _OWN), ("random", _STANDARD), ("narrow", _STANDARD)),
)
"""k-means is right most often, but always in the same way. The hardest known optima draw a fifth
of the random starts, and none of its. A narrow start has one tight component among random rows."""

_LLOYD_STEPS = 20  # with 8, wide rows ended 0.6 lower for each row
_FEWEST_ROWS, _FEWEST_FOR_EACH = 12, 0.25
"""A cluster of no more rows is outliers, on which a component would collapse. The more components
there are, the more of them go to the tails, so for each it takes this many rows."""
_NARROW_SEED = 0.15  # of the usual radius; it finds a tight cluster inside a broad one
_DISCRETE = 4.0  # how many times less a column of few values counts, in the units of clusters
_ALIKE = 3.0  # the least contrast among those units that is of use
_SHARPEST = 30  # times narrower than the column, that its peaks count as


def _units(columns: Columns) -> Array:
    """(3, d): the length that counts as 1 in each column. The units of clusters favour a column
    with several peaks, whatever its scale. If no column stands out, they would add nothing."""
    scales, varying = columns.scales, columns.varying
    own = np.where(varying, scales.max(where=varying, initial=0), scales)
    peaked = np.clip(columns.widths / scales, 1 / _SHARPEST, _DISCRETE) ** 2
    contrasts = np.where(varying, np.where(columns.widths > 0, peaked, _DISCRETE), 1.0)
    alike = contrasts.max() < _ALIKE * contrasts.min()
    return np.array([scales, own, own if alike else scales * contrasts])


def _too_few(group: Any, n_rows: int, k: int) -> float:
    """The most rows in a k-means cluster that could not hold a component, if that is well under
    the usual number."""
    own_matrix = not (group.structure.diagonal or group.structure.common)
    usual, outliers = n_rows / k, max(_FEWEST_ROWS, _FEWEST_FOR_EACH * k)
    return float(max(min(outliers, usual / 8), own_matrix * min(group.d, usual / 2)))


def seeded(
    group: Any, sample: Batch, seeds: Array, kind: str, rng: np.random.Generator, n_threads: int
) -> tuple[Array, GaussianMoments]:
    (numbers,), (n, k), columns = sample.parts, seeds.shape, group.columns
    if group.missing:
        numbers = np.where(np.isnan(numbers), columns.means, numbers)
    kinds, choices = zip(*islice(chain(_FIRST, cycle(_LATER)), n))
    kind_of, units = np.array(kinds if kind == "auto" else [kind] * n), _units(columns)[[*choices]]
    cloud = Cloud(numbers, columns.scales, sample.row_weights(), n_threads)
    moving, metrics = kind_of == "kmeans", columns.scales / units
    if k > 1 and (spread := moving | (kind_of == "k-means++")).any():
        draws = rng.random((spread.sum(), k, 2 + int(math.log(k))))
        seeds[spread] = cloud.spread(seeds[spread], metrics[spread], draws)
    means = numbers[seeds].astype(np.float64)
    if (scattered := kind_of == "random").any():  # each coordinate from a row of its own
        picks = rng.integers(sample.size, size=means[scattered].shape)
        means[scattered] = numbers[picks, np.arange(group.d)]
    spares = rng.integers(sample.size, size=(_LLOYD_STEPS, k))
    means, distances = cloud.settle(means, metrics, moving, _too_few(group, sample.size, k), spares)
    # Equal spheres, as wide as the rows lie from them, so that the first E step shares them out.
    radii = np.repeat(distances[:, None] / math.sqrt(group.d), k, axis=1)
    radii[kind_of == "narrow", 0] *= 1 if group.structure.common else _NARROW_SEED
    return seeds, group.centred_on(means, np.minimum(units[:, None] * radii[..., None], LARGEST))
