"""Gaussian parameters and statistics, and arithmetic on stacks of covariances.

Covariances are (models, components, d, d), or (models, components, d) if they are diagonal.
"""

from typing import NamedTuple

import numpy as np

from fastem._kernels.gaussian.linalg import precision_factors
from fastem._kernels.gaussian.moments import Moments
from fastem._kernels.runtime.blas import one_blas_thread
from fastem._trees import leading
from fastem._types import Array


class GaussianParams(NamedTuple):
    means: Array
    covariances: Array  # a tied matrix is held once, as a single component
    factors: Array  # upper triangular U with U U' the precision, or 1 / sd
    floored: Array  # (models, components)


class GaussianMoments(NamedTuple):
    """The mean is held in two parts, so that merging loses nothing to a large offset."""

    centre: Array  # any point near the mean
    shift: Array  # E[x - centre]
    covariance: Array  # E[(x - mean)(x - mean)']

    @classmethod
    def at(cls, mean: Array, covariance: Array) -> GaussianMoments:
        return cls(mean, np.zeros(mean.shape), covariance)

    @property
    def for_kernels(self) -> Moments:
        return Moments(self.centre, self.shift, matrices(self.covariance))

    @property
    def mean(self) -> Array:
        return self.centre + self.shift

    def merge(self, other: GaussianMoments, share: Array) -> GaussianMoments:
        """Chan's update, where `other` has `share` of the weight."""
        step = (other.centre - self.centre) + (other.shift - self.shift)
        b = leading(share, self.covariance)
        covariance = (1 - b) * (
            self.covariance + b * square(step, self.covariance)
        ) + b * other.covariance
        b = share[..., None]
        nearer = b > 0.5  # keep the heavier side's centre
        shift = np.where(nearer, other.shift - (1 - b) * step, self.shift + b * step)
        return GaussianMoments(np.where(nearer, other.centre, self.centre), shift, covariance)


def matrices(covariances: Array) -> Array:
    """A view in the kernels' form, in which a diagonal matrix is one row high."""
    return covariances[:, :, None] if covariances.ndim == 3 else covariances


def square(vectors: Array, like: Array) -> Array:
    """Outer products, or only their diagonals if `like` is diagonal."""
    return vectors * vectors if like.ndim == 3 else vectors[..., :, None] * vectors[..., None, :]


def diagonals(covariances: Array) -> Array:
    """A view, which is writable if `covariances` is contiguous."""
    if covariances.ndim == 3:
        return covariances
    if not covariances.flags.c_contiguous:
        return covariances.diagonal(0, 2, 3)
    return covariances.reshape(*covariances.shape[:2], -1)[..., :: covariances.shape[2] + 1]


def factorise(covariances: Array, n_threads: int = 1) -> Array:
    return covariances**-0.5 if covariances.ndim == 3 else precision_factors(covariances, n_threads)


def precisions(factors: Array) -> Array:
    if factors.ndim == 3:
        return factors * factors
    with one_blas_thread(factors.shape[2]):
        return factors @ factors.swapaxes(-1, -2)


def inflation(covariances: Array, factors: Array) -> Array:
    """For each matrix, the trace of its inverse correlation matrix; NaN if it is singular."""
    return np.einsum("...ii,...ij,...ij->...", covariances, factors, factors)


def mismatch(factors: Array, scatter: Array) -> Array:
    """tr(precision scatter), for each component."""
    products = precisions(factors) * scatter
    return products.sum(axis=tuple(range(2, products.ndim)))


def log_determinants(factors: Array) -> Array:
    """Of the covariances."""
    return -2 * np.log(diagonals(factors)).sum(axis=2)
