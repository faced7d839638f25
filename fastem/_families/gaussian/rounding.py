"""When float32 tiles are as good as float64, and when a pass must be repeated."""

from typing import Any

import numpy as np

from fastem._families.gaussian.values import (
    GaussianMoments,
    GaussianParams,
    diagonals,
    factorise,
    inflation,
)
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


def inexact(stats: GaussianMoments, pool: Array | None, floors: Any, dtype: np.dtype[Any]) -> bool:
    """Moments about a point far from the mean cancel. So do small variances and angles in
    float32."""
    variances = np.maximum(diagonals(stats.covariance), floors)
    offsets = stats.shift if pool is None else stats.mean - pool
    far = offsets * offsets > _CANCELLATION[dtype.itemsize] * variances
    if dtype == np.float64:  # a repeat helps only if it can be about a better centre
        return bool(far.any() and (pool is not None or (stats.mean != stats.centre)[far].any()))
    if far.any() or variances.min() < _FLOAT32_RANGE**-2:
        return True
    covariances = np.array(stats.covariance[:, : None if pool is None else 1], order="C")
    diagonals(covariances)[:] = variances[:, : covariances.shape[1]]
    return not _well_conditioned(covariances, factorise(covariances))
