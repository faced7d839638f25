"""Splitting components, and telling a real one from a spike."""

import numpy as np

from fastem._trees import average, leading, ratio
from fastem._types import Array
from fastem.families.gaussian.values import (
    GaussianMoments,
    GaussianParams,
    diagonals,
    mismatch,
    square,
)

_NARROW = 300  # how many times less variance than the typical component, in an average direction


def _times(covariances: Array, vectors: Array) -> Array:
    return (
        covariances * vectors
        if covariances.ndim == 3
        else np.einsum("mkij,mkj->mki", covariances, vectors)
    )


def halves(
    stats: GaussianMoments, scales: Array, halo_share: float, rng: np.random.Generator
) -> tuple[GaussianMoments, GaussianMoments]:
    """Split along a random direction that leans to the longest axis, or into a core and a halo."""
    covariance, shape = stats.covariance, (*stats.shift.shape[:2], 1)
    scales = np.maximum(scales, np.sqrt(np.abs(diagonals(covariance))))
    step, turns = rng.normal(size=stats.shift.shape) * scales, rng.integers(1, 6, shape)
    for turn in range(turns.max()):  # power iteration in standardised units, to one sd's length
        normal = ratio(step / scales, np.abs(step / scales).max(axis=2, keepdims=True)) / scales
        image = _times(covariance, normal)
        length = np.sqrt(np.abs((image * normal).sum(axis=2, keepdims=True)))
        step = np.where(turn < turns, ratio(image, length), step)
    halo = rng.random(shape) < halo_share
    step, swell = np.where(halo, 0.0, 0.8 * step), leading(0.6 * halo[..., 0], covariance)
    rest = covariance - square(step, covariance)
    return GaussianMoments(stats.mean, step, rest * (1 + swell)), GaussianMoments(
        stats.mean, -step, rest * (1 - swell)
    )


def spikes(params: GaussianParams, sizes: Array) -> Array | bool:
    """The components that are on a handful of rows, and floored or far narrower than the rest."""
    d = params.means.shape[2]
    needed = 2 if params.covariances.ndim == 3 else d + 1  # rows, for any covariance at all
    few = sizes < 2 * needed + 6
    if not few.any():
        return False
    narrow = mismatch(params.factors, average(params.covariances, sizes)) > _NARROW * d
    return few & (params.floored | narrow)
