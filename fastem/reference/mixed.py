"""Columns of several kinds, which are independent within a component."""

from typing import NamedTuple

import numpy as np

from .em import Array, Components


class Mixed(NamedTuple):
    parts: list[Components]
    columns: list[list[int]]  # each part's

    def log_densities(self, X: Array) -> Array:
        return np.sum([p.log_densities(X[:, c]) for p, c in zip(self.parts, self.columns)], axis=0)

    def refitted(self, X: Array, r: Array) -> Mixed:
        parts = [p.refitted(X[:, c], r) for p, c in zip(self.parts, self.columns)]
        return self._replace(parts=parts)
