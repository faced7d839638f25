"""Latent classes: independent columns, each holding a level from 0 up."""

from typing import NamedTuple

import numpy as np

from .em import Array


class Categorical(NamedTuple):
    probabilities: list[Array]  # for each column, (components, levels)
    alpha: float = 0.0  # pseudo-count

    def log_densities(self, X: Array) -> Array:
        """sum_j log p[j][k, x_j], over the columns that were answered."""
        result = np.zeros((len(X), len(self.probabilities[0])))
        for column, table in zip(X.T, self.probabilities):
            seen = ~np.isnan(column)
            with np.errstate(divide="ignore"):
                result[seen] += np.log(table.T[column[seen].astype(int)])
        return result

    def refitted(self, X: Array, r: Array) -> Categorical:
        """Each level's share of the component's answers in that column."""
        tables = []
        for column, table in zip(X.T, self.probabilities):
            counts = r.T @ (column[:, None] == np.arange(table.shape[1])) + self.alpha
            tables.append(counts / counts.sum(axis=1, keepdims=True))
        return self._replace(probabilities=tables)
