"""Rows of counts: one multinomial over all the columns, or a Poisson in each."""

import math
from typing import NamedTuple

import numpy as np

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

    def refitted(self, X: Array, r: Array) -> "Multinomial":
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

    def refitted(self, X: Array, r: Array) -> "Poisson":
        """Events over the rows in which they could have been seen."""
        return self._replace(rates=(r.T @ np.nan_to_num(X) + self.alpha) / (r.T @ ~np.isnan(X)))
