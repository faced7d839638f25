"""Maximum-likelihood estimates of one distribution, from rows with frequency weights."""

from typing import NamedTuple

import numpy as np

from .em import Array
from .gaussian import log_density


class GaussianEstimates(NamedTuple):
    mean: Array
    covariance: Array  # with divisor N
    standard_error: Array  # of the mean: s / sqrt(N), where s has divisor N - 1
    log_likelihood: float


def gaussian_estimates(X: Array, weights: Array) -> GaussianEstimates:
    n, mean = weights.sum(), np.average(X, axis=0, weights=weights)
    covariance = (X - mean).T @ (weights[:, None] * (X - mean)) / n
    total = float(weights @ log_density(X, mean, covariance))
    return GaussianEstimates(mean, covariance, np.sqrt(covariance.diagonal() / (n - 1)), total)


class CategoricalEstimates(NamedTuple):
    categories: Array
    counts: Array
    probabilities: Array  # n_k / N
    standard_error: Array  # sqrt(p (1 - p) / N)


def categorical_estimates(column: Array, weights: Array) -> CategoricalEstimates:
    categories = np.unique(column[~np.isnan(column) & (weights > 0)])
    counts = weights @ (column[:, None] == categories)
    p = counts / counts.sum()
    return CategoricalEstimates(categories, counts, p, np.sqrt(p * (1 - p) / counts.sum()))
