"""From a pass's sums to each component's mean and covariance."""

from typing import NamedTuple

from fastem._kernels.driver import COUNTS
from fastem._kernels.runtime.jit import leaf, small_step
from fastem._types import Array


class MomentCells(NamedTuple):
    """Where a plan's steps leave their sums. The moments of component k are in the cells
    `starts[k] + cells`, with one row of first moments above the second."""

    points: Array  # (models, k or 1, d): what they are taken about
    first_starts: Array
    first_cells: Array
    second_starts: Array  # only one, if all components' second moments are summed together
    second_cells: Array
    gaps: int  # where the (k, rows, d) conditional covariances start, or 0


class Moments(NamedTuple):
    centres: Array  # (models, k, d)
    shifts: Array  # from them to the means
    covariances: Array  # (models, k or 1, rows, d), with one row if they are diagonal


@leaf
def _add_scatter(
    out: Array, cells: MomentCells, sums: Array, k: int, offset: Array, count: float, scale: float
) -> None:
    """Add component k's second moments about its mean, times `scale`."""
    (height, d), second = out.shape, sums[cells.second_starts[k % len(cells.second_starts)] :]
    summed, gaps = k < len(cells.second_starts), sums[cells.gaps + k * out.size :]
    for i in range(height):
        for j in range(d):
            moment = second[cells.second_cells[i + 1, j]] if summed else 0.0
            moment += gaps[i * d + j] if cells.gaps else 0.0
            out[i, j] += (moment - count * (offset[i if height > 1 else j] * offset[j])) / scale


@small_step
def collect(
    cells: MomentCells, all_sums: Array, means: Array, out: Moments, m: int, worker: int
) -> None:
    """Fill `out`. An empty component stays at its `means`."""
    sums, (n_components, d) = all_sums[m], means.shape[1:]
    counts, weight = sums[COUNTS : COUNTS + n_components], 0.0
    centres, shifts, covariances = out.centres[m], out.shifts[m], out.covariances[m]
    tied = len(covariances) < n_components
    for count in counts:
        weight += count
    for k in range(n_components):
        point, first = cells.points[m, k % cells.points.shape[1]], sums[cells.first_starts[k] :]
        count, covariance = counts[k] if counts[k] > 0 else 1.0, covariances[k % len(covariances)]
        for j in range(d):
            centres[k, j] = point[j] if counts[k] > 0 else means[m, k, j]
            shifts[k, j] = first[cells.first_cells[0, j]] / count
        for i in range(len(covariance) if k < len(covariances) else 0):
            for j in range(d):
                covariance[i, j] = 0.0
        _add_scatter(covariance, cells, sums, k, shifts[k], counts[k], weight if tied else count)


@small_step
def check_cancellation(
    stats: Moments, floors: Array, cancellation: float, inexact: Array, m: int, worker: int
) -> None:
    """Moments cancel if they were taken about a point that is far from the mean. Set `inexact[0]`
    if a squared shift is over `cancellation` variances, and a nearer point exists."""
    centres, shifts, covariances = stats.centres[m], stats.shifts[m], stats.covariances[m]
    full = covariances.shape[1] > 1
    for k in range(len(centres)):
        for j in range(len(floors)):
            variance = max(covariances[k % len(covariances), j * full, j], floors[j])
            centre, shift = centres[k, j], shifts[k, j]
            if shift * shift > cancellation * variance and centre + shift != centre:
                inexact[0] = True
