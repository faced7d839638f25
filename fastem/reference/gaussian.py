"""Gaussian components, with cells missing at random."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from .em import Array

CONSTRAINTS: dict[str, Callable[[Array, Array], Array]] = {
    "full": lambda S, n: S,
    "tied": lambda S, n: np.broadcast_to(np.average(S, axis=0, weights=n), S.shape),
    "diag": lambda S, n: S * np.eye(S.shape[1]),
    "spherical": lambda S, n: S.diagonal(0, 1, 2).mean(axis=1)[:, None, None] * np.eye(S.shape[1]),
}
"""The likeliest covariances of each type, given the components' own `S` and their sizes `n`."""


def patterns(X: Array) -> Iterator[tuple[Array, Array]]:
    """Masks of the rows that have the same cells observed, and of those cells."""
    observed, left = ~np.isnan(X), np.ones(len(X), bool)
    while left.any():
        seen = observed[left.argmax()]
        rows = (observed == seen).all(axis=1)
        left &= ~rows
        yield rows, seen


def log_density(X: Array, mean: Array, covariance: Array) -> Array:
    """-(d log 2 pi + log det S + (x - m)' S^-1 (x - m)) / 2, over each row's observed cells."""
    result = np.empty(len(X))
    for rows, seen in patterns(X):
        z, S = X[rows][:, seen] - mean[seen], covariance[seen][:, seen]
        distances = (z * np.linalg.solve(S, z.T).T).sum(axis=1)
        result[rows] = -(seen.sum() * np.log(2 * np.pi) + np.linalg.slogdet(S)[1] + distances) / 2
    return result


def completed(X: Array, mean: Array, covariance: Array, weights: Array) -> tuple[Array, Array]:
    """`X` with gaps at their conditional means, and the weighted sum of their covariances."""
    filled, doubt = np.array(X, np.float64), np.zeros_like(covariance)
    for rows, seen in patterns(X):
        gaps = ~seen
        slopes = np.linalg.solve(covariance[seen][:, seen], covariance[seen][:, gaps])
        filled[np.ix_(rows, gaps)] = mean[gaps] + (X[rows][:, seen] - mean[seen]) @ slopes
        residual = covariance[gaps][:, gaps] - covariance[gaps][:, seen] @ slopes
        doubt[np.ix_(gaps, gaps)] += weights[rows].sum() * residual
    return filled, doubt


def moments(X: Array, mean: Array, covariance: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted mean and covariance to be expected, if the gaps follow this Gaussian."""
    filled, doubt = completed(X, mean, covariance, weights)
    centre = np.average(filled, axis=0, weights=weights)
    z = filled - centre
    return centre, (z.T @ (weights[:, None] * z) + doubt) / weights.sum()


class Gaussian(NamedTuple):
    means: Array  # (components, d)
    covariances: Array  # (components, d, d), whatever their type
    covariance_type: str = "full"
    reg_covar: float = 0.0

    def log_densities(self, X: Array) -> Array:
        return np.column_stack([log_density(X, *one) for one in zip(self.means, self.covariances)])

    def refitted(self, X: Array, r: Array) -> Gaussian:
        means, scatters = zip(*(moments(X, *one) for one in zip(self.means, self.covariances, r.T)))
        covariances = CONSTRAINTS[self.covariance_type](np.array(scatters), r.sum(axis=0))
        ridge = self.reg_covar * np.eye(X.shape[1])
        return self._replace(means=np.array(means), covariances=covariances + ridge)

    def imputed(self, X: Array, posterior: Array) -> Array:
        """Each component's conditional means, averaged over the posterior."""
        fills = [completed(X, *one)[0] for one in zip(self.means, self.covariances, posterior.T)]
        return np.einsum("ik,kij->ij", posterior, np.array(fills))
