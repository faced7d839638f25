"""What a survey of all the rows and a sample of them tell about Gaussian columns."""

from typing import NamedTuple

import numpy as np

from fastem._engine.group import LARGEST, OutOfRange
from fastem._kernels.gaussian.gaps import pattern_keys
from fastem._kernels.gaussian.spreads import find_resolutions, spreads
from fastem._kernels.gaussian.survey import HIGH, LOW, MEAN, VARIANCE, Survey
from fastem._kernels.runtime.blas import one_blas_thread
from fastem._kernels.tile import frozen
from fastem._sources.batch import Batch
from fastem._types import Array
from fastem.families.gaussian.floors import SMALLEST_SPREAD, automatic_floors, constant_floors

_ULPS = 8  # relative differences of up to this many machine epsilons may be rounding alone
_NORMAL_RANGE = 2.56  # of the middle four fifths


class Columns(NamedTuple):
    means: Array
    scales: Array  # like standard deviations, but unmoved by a few outliers
    widths: Array  # like those of a column's own clusters, if it has any; 0 if it has few values
    resolution: Array  # the least step between values; 0 if the column is constant
    floors: Array  # automatic
    largest: float  # magnitude
    covariance: Array  # for priors: the sample's matrix if `full`, else the variances

    @property
    def varying(self) -> Array:
        return self.resolution > 0

    def cover(self, survey: Survey) -> bool:
        """Whether every column that was constant still is, in the rows of `survey`."""
        low, high = survey.facts[:, LOW], survey.facts[:, HIGH]
        return bool((self.varying | ((low >= self.means) & (high <= self.means))).all())


def check_range(survey: Survey) -> float:
    """The largest magnitude."""
    largest = float(max(-survey.facts[:, LOW].min(), survey.facts[:, HIGH].max()))
    if largest > LARGEST:
        raise OutOfRange
    return largest


def _rounding(rows: Array) -> float:
    return _ULPS * float(np.finfo(rows.dtype).eps)


def describe(
    survey: Survey, n_rows: int, sample: Array, weights: Array, names: tuple[str, ...], full: bool
) -> Columns:
    """A column that has no value counts as constant."""
    low, high, means, variances = survey.facts.T[[LOW, HIGH, MEAN, VARIANCE]]
    largest = check_range(survey)
    spans = np.maximum(high - low, 0)
    varying = spans > _rounding(sample) * np.abs(means)
    for j in (varying & (spans < SMALLEST_SPREAD)).nonzero()[0]:
        raise ValueError(
            f"Column {names[j]} spans only {spans[j]:.3g}, so float64 cannot hold its variance. "
            "Change its units."
        )
    variances = np.where(variances > 0, variances, spans**2 / n_rows)  # if weights hide them
    (ranges, widths), resolution = spreads(sample), np.empty(len(names))
    # In float64, even a value near 0 may hold the rounding of others that were far larger.
    sizes = np.fmax(ranges, 0) * (sample.dtype == np.float64)
    find_resolutions(*survey.distinct(), _rounding(sample), sizes, resolution)
    resolution = np.where(varying, resolution, 0.0)
    floors = np.where(
        varying, automatic_floors(resolution, variances, spans), constant_floors(spans)
    )
    scales = ranges / _NORMAL_RANGE
    scales = np.where(scales > spans / LARGEST + SMALLEST_SPREAD, scales, np.sqrt(variances))
    scales = np.where(varying, scales, 1e3 * np.sqrt(floors))
    n = max(weights.sum(), len(weights), 2)
    spread = _covariance(sample - means, weights) if full else variances
    return Columns(means, scales, widths, resolution, floors, largest, spread * (n / (n - 1)))


def _covariance(centred: Array, weights: Array) -> Array:
    centred = np.nan_to_num(centred) * np.sqrt(weights / weights.sum())[:, None]
    with one_blas_thread(centred.shape[1]):
        return centred.T @ centred


def extended(old: Columns, new: Columns, survey: Survey, rows: Array) -> Columns:
    """For one more batch of a stream, give floors to the columns that have begun to vary."""
    moves = np.abs(new.means - old.means) * (survey.facts[:, LOW] <= survey.facts[:, HIGH])
    moves *= moves > _rounding(rows) * np.abs(old.means)
    steps = np.where(new.varying, new.resolution, moves)
    floors = np.where(new.varying, new.floors, moves**2 / 1000)
    begun = ~old.varying & (steps > 0)
    return old._replace(
        resolution=np.where(begun, steps, old.resolution),
        floors=np.where(begun, floors, old.floors),
    )


def pattern_order(numbers: Array) -> Array:
    """An order of the rows that brings together those with the same cells missing."""
    keys = np.empty(len(numbers), np.uint16)
    pattern_keys(frozen(numbers), keys)
    return np.argsort(keys, kind="stable")


def sort_by_pattern(index: int, batch: Batch) -> Batch:
    return batch.pick(pattern_order(batch.parts[index]))
