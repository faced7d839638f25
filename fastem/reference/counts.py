"""Rows of counts: one multinomial over all the columns, or a distribution for each."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln

from .em import Array

log_factorial = np.vectorize(lambda n: math.lgamma(n + 1), otypes=[float])


def log_powers(X: Array, values: Array) -> Array:
    """(rows, components, columns): log values[k, j] ** X[i, j], where 0 ** 0 is 1."""
    with np.errstate(divide="ignore"):
        return X[:, None] * np.where(X[:, None] == 0, 0.0, np.log(values))


class Multinomial(NamedTuple):
    probabilities: Array  # (components, columns)
    alpha: float = 0.0  # pseudo-count

    def log_densities(self, X: Array) -> Array:
        """log of n! prod_j p_j ** x_j / x_j!, where n is the row's total."""
        ways = log_factorial(X.sum(axis=1)) - log_factorial(X).sum(axis=1)
        return ways[:, None] + log_powers(X, self.probabilities).sum(axis=2)

    def refitted(self, X: Array, r: Array) -> Multinomial:
        counts = r.T @ X + self.alpha
        return self._replace(probabilities=counts / counts.sum(axis=1, keepdims=True))


class Poisson(NamedTuple):
    rates: Array  # (components, columns)
    alpha: float = 0.0  # pseudo-count

    def log_densities(self, X: Array) -> Array:
        """log of prod_j rate_j ** x_j exp(-rate_j) / x_j!, over the observed columns."""
        seen, X = ~np.isnan(X), np.nan_to_num(X)
        powers = log_powers(X, self.rates).sum(axis=2)
        return powers - seen @ self.rates.T - log_factorial(X).sum(axis=1, keepdims=True)

    def refitted(self, X: Array, r: Array) -> Poisson:
        """Events over the rows in which they could have been seen."""
        return self._replace(rates=(r.T @ np.nan_to_num(X) + self.alpha) / (r.T @ ~np.isnan(X)))


class Binomial(NamedTuple):
    probabilities: Array  # (components, columns)
    trials: Array  # (rows, 1), or one number

    def log_densities(self, X: Array) -> Array:
        """log of prod_j C(n, x_j) p_j ** x_j (1 - p_j) ** (n - x_j), over the observed columns."""
        hits, misses = np.nan_to_num(X), np.nan_to_num(self.trials - X)
        ways = log_factorial(hits + misses) - log_factorial(hits) - log_factorial(misses)
        powers = log_powers(hits, self.probabilities) + log_powers(misses, 1 - self.probabilities)
        return (ways[:, None] + powers).sum(axis=2)

    def refitted(self, X: Array, r: Array) -> Binomial:
        seen = r.T @ (self.trials * ~np.isnan(X))
        return self._replace(probabilities=r.T @ np.nan_to_num(X) / seen)


class NegativeBinomial(NamedTuple):
    means: Array  # (components, columns)
    dispersions: Array

    def _terms(self, X: Array) -> Array:
        """(rows, components, columns): log C(x + s - 1, x) q ** s (1 - q) ** x, where s is
        1 / dispersion and q is s / (s + mean). A missing cell gives 0."""
        x, size = X[:, None], 1 / self.dispersions
        ways = gammaln(x + size) - gammaln(size) - gammaln(x + 1)
        powers = -size * np.log1p(self.means / size) - x * np.log1p(size / self.means)
        return np.nan_to_num(ways + powers)

    def log_densities(self, X: Array) -> Array:
        return self._terms(X).sum(axis=2)

    def refitted(self, X: Array, r: Array) -> NegativeBinomial:
        """The means are averages. The dispersions have no formula, so bisect on the score."""
        x, totals = np.nan_to_num(X)[:, None], r.T @ ~np.isnan(X)
        means = r.T @ np.nan_to_num(X) / totals
        low, high = np.full(means.shape, -12.0), np.full(means.shape, 12.0)
        for _ in range(45):
            size = np.exp(middle := (low + high) / 2)
            gains = (r[..., None] * (digamma(x + size) - digamma(size))).sum(axis=0)
            rising = gains > totals * np.log1p(means / size)
            low, high = np.where(rising, middle, low), np.where(rising, high, middle)
        return NegativeBinomial(means, 1 / size)
