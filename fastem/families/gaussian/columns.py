"""What a survey of all the rows and a sample of them tell about Gaussian columns."""

from typing import NamedTuple

import numpy as np

from fastem._engine.group import LARGEST, OutOfRange
from fastem._kernels.gaussian.gaps import pattern_keys
from fastem._kernels.gaussian.spreads import spreads
from fastem._kernels.runtime.blas import one_blas_thread
from fastem._kernels.tile import frozen
from fastem._sources.batch import Batch
from fastem._types import Array
from fastem.families.gaussian.floors import SMALLEST_SPREAD, automatic_floors


class Columns(NamedTuple):
    means: Array
    scales: Array  # like standard deviations, but unmoved by a few outliers
    floors: Array  # automatic
    varying: Array
    largest: float  # magnitude
    covariance: Array  # of the sample, for priors: a matrix if `full`, else its diagonal

    def cover(self, survey: Array) -> bool:
        """Whether every column that was constant still is, in the rows of `survey`."""
        return bool((self.varying | ((survey[0] >= self.means) & (-survey[1] <= self.means))).all())


def check_range(survey: Array) -> float:
    """The largest magnitude."""
    largest = float(-survey[:2].min())
    if largest > LARGEST:
        raise OutOfRange
    return largest


def describe(
    survey: Array, n_rows: int, sample: Array, weights: Array, names: tuple[str, ...], full: bool
) -> Columns:
    """`survey` is from `extremes`."""
    low, high = survey[0], -survey[1]
    for j in (low > high).nonzero()[0]:
        raise ValueError(f"Column {names[j]} has no observed value. Leave it out.")
    largest = check_range(survey)
    spans = high - low
    for j in ((spans > 0) & (spans < SMALLEST_SPREAD)).nonzero()[0]:
        raise ValueError(
            f"Column {names[j]} spans only {spans[j]:.3g}, so float64 cannot hold its variance. "
            "Change its units."
        )
    means, variances, seen, gaps, ranges = spreads(sample, weights, low)
    n = max(weights.sum(), len(weights), 2)
    spread = variances * seen * (n / (n - 1))
    if full:
        centred = np.nan_to_num(sample - means) * np.sqrt(weights / weights.sum())[:, None]
        with one_blas_thread(len(names)):
            spread = centred.T @ centred * (n / (n - 1))
    variances = np.where(variances > 0, variances, spans**2 / n_rows)  # the sample saw one value
    scales = ranges / 2.56  # 1 for a unit normal
    scales = np.where(scales > spans / LARGEST + SMALLEST_SPREAD, scales, np.sqrt(variances))
    floors, varying = automatic_floors(np.minimum(gaps, survey[2]), variances, spans), spans > 0
    return Columns(means, np.where(varying, scales, 1.0), floors, varying, largest, spread)


def extended(
    old: Columns | None,
    survey: Array,
    rows: Array,
    weights: Array,
    names: tuple[str, ...],
    full: bool,
) -> Columns:
    """For one more batch of a stream, give floors to the columns that have none yet."""
    seen = survey[0] <= -survey[1]  # a batch may miss a column altogether
    survey = np.where(seen, survey, 0.0)
    new = describe(survey, len(rows), rows, weights, names, full)
    if old is None:
        return new
    moved = ~old.varying & (np.abs(new.means - old.means) > 0) & seen
    step = np.where(new.varying, new.floors, np.square(new.means - old.means) / 1000)
    return old._replace(
        floors=np.where(old.varying, old.floors, step), varying=old.varying | new.varying | moved
    )


def pattern_order(numbers: Array) -> Array:
    """An order of the rows that brings together those with the same cells missing."""
    keys = np.empty(len(numbers), np.uint16)
    pattern_keys(frozen(numbers), keys)
    return np.argsort(keys, kind="stable")


def sort_by_pattern(index: int, batch: Batch) -> Batch:
    return batch.pick(pattern_order(batch.parts[index]))
