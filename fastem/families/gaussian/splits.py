"""Splitting components in two."""

import numpy as np

from fastem._trees import leading, ratio
from fastem._types import Array
from fastem.families.gaussian.values import GaussianMoments, diagonals, square

_TURNS = 5  # at most; fewer leave the direction more random
_APART = 0.8  # standard deviations: where the halves of a normal have their means
_HALOS, _SWELL = 0.25, 0.6  # their share of splits, and the variance that they take from the core
_LONG = 10.0  # times the variance along its shortest column; such a component gets no halo


def _times(covariances: Array, vectors: Array) -> Array:
    return (
        covariances * vectors
        if covariances.ndim == 3
        else np.einsum("mkij,mkj->mki", covariances, vectors)
    )


def halves(
    stats: GaussianMoments, floors: Array, common: bool, rng: np.random.Generator
) -> tuple[GaussianMoments, GaussianMoments]:
    """Split along a random direction that leans to the longest axis or, unless the components have
    a `common` covariance, sometimes into a core and a halo.

    Lengths are in units of the typical component, in which one that covers two clusters is long.
    """
    covariance, shape = stats.covariance, (*stats.shift.shape[:2], 1)
    variances = np.maximum(diagonals(covariance), floors)
    scales = np.sqrt(np.median(variances, axis=1, keepdims=True))
    step, turns = rng.normal(size=stats.shift.shape) * scales, rng.integers(1, _TURNS + 1, shape)
    for turn in range(turns.max()):  # power iteration, to one standard deviation's length
        normal = ratio(step / scales, np.abs(step / scales).max(axis=2, keepdims=True)) / scales
        image = _times(covariance, normal)
        length = np.sqrt(np.abs((image * normal).sum(axis=2, keepdims=True)))
        step = np.where(turn < turns, ratio(image, length), step)
    stretches = variances / scales**2
    round_ = stretches.max(axis=2, keepdims=True) < _LONG * stretches.min(axis=2, keepdims=True)
    halo = (rng.random(shape) < _HALOS) & round_ & (not common)
    step, swell = np.where(halo, 0.0, _APART * step), leading(_SWELL * halo[..., 0], covariance)
    rest = covariance - square(step, covariance)
    first, second = rest * (1 + swell), rest * (1 - swell)
    return GaussianMoments(stats.mean, step, first), GaussianMoments(stats.mean, -step, second)
