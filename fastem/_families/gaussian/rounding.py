"""When float32 tiles are as good as float64, and when a pass must be repeated."""

import numpy as np

from fastem._families.gaussian.values import (
    GaussianMoments,
    GaussianParams,
    diagonals,
    factorise,
    inflation,
)
from fastem._kernels.gaussian.moments import Layout, collect
from fastem._kernels.runtime.threads import Launch
from fastem._types import Array

_CANCELLATION = {4: 1e3, 8: 1e5}  # the most that a squared shift may exceed the variance by
_FLOAT32_INFLATION = 1e4  # for an average column
_FLOAT32_RANGE = 1e12


def _well_conditioned(covariances: Array, factors: Array) -> bool:
    limit = _FLOAT32_INFLATION * covariances.shape[2]
    return covariances.ndim == 3 or bool(inflation(covariances, factors).max() < limit)


def suits_float32(params: GaussianParams, largest_value: float) -> bool:
    scales = diagonals(params.factors)
    largest = max(scales.max(), 1 / scales.min(), np.abs(params.means).max(), largest_value)
    return largest < _FLOAT32_RANGE and _well_conditioned(params.covariances, params.factors)


class Collector:
    """Fills `stats` from a pass's sums, and says whether they are sound.

    Moments about a point far from the mean cancel. So do small variances and angles in float32.
    """

    def __init__(
        self, layout: Layout, means: Array, sums: Array, stats: GaussianMoments, floors: Array,
        live: Array,
    ) -> None:  # fmt: skip
        self._covariances, self._floors, self._live = stats.covariance, floors, live
        self._itemsize, self._inexact = layout.points.itemsize, np.zeros(1, bool)
        limits = floors, _CANCELLATION[self._itemsize], self._inexact
        arguments = layout, sums, means, stats.for_kernels, *limits
        self._collect = Launch(collect, arguments, len(live), live=live)

    def __call__(self) -> bool:
        self._inexact[0] = False
        self._collect()
        return not self._inexact[0] and (self._itemsize == 8 or self._float32_sufficed())

    def _float32_sufficed(self) -> bool:
        covariances = self._covariances[self._live]
        variances = diagonals(covariances)
        if np.maximum(variances, self._floors, out=variances).min() < _FLOAT32_RANGE**-2:
            return False
        return _well_conditioned(covariances, factorise(covariances))
