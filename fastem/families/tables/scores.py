"""Scores and curvature of probabilities and rates.

A coordinate moves one value p by sqrt(p). Probabilities take that from the largest of their group.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array

from fastem._engine.scores import (
    BOUNDARY,
    Evidence,
    Penalty,
    Readout,
    Scores,
    because,
    simplex_moves,
)
from fastem._types import Array

_ZERO = 1e-100  # the inverse square of anything less might overflow
_NO_EVENTS = 1e-3  # expected in a cell, among all of a component's rows


class TableScores(Scores):
    """The log density is the sum of count x log(value) over the cells, less any exposure x rate."""

    def __init__(self, family: Any, values: Array, smoothed: bool) -> None:
        self.family, self.rates = family, family.simplex_offsets is None
        self.values = np.where(values > _ZERO, values, 0.0)
        self.inverses = (self.values > 0) / np.maximum(self.values, _ZERO)
        self.fixed = family.held
        self.free, self.moves = zip(*map(self._moves, self.values))
        self.contrasts = [(m.T @ diags_array(i)).tocsr() for m, i in zip(self.moves, self.inverses)]
        k, n_cells = self.values.shape
        self.size, self.scratch = len(self.free[0]), 0 if self.fixed else 4 * n_cells // k
        self.pseudo_counts = family.pseudo_counts(k) if smoothed else 0.0

    def sparse_map(self) -> Any:
        return self.contrasts if self.family.compositional else None

    def _moves(self, values: Array) -> tuple[Array, Any]:
        if self.fixed:
            return np.arange(0), csr_array((len(values), 0))
        if self.rates:
            return np.arange(len(values)), diags_array(np.sqrt(values), format="csr")
        return simplex_moves(values, self.family.simplex_offsets)

    def fill(self, part: Any, shares: Array, out: Array) -> Array:
        if self.fixed:
            return np.zeros_like(self.values)
        counts = self.family.by_cell(part).T.toarray(order="C")
        if self.rates:
            counts, gaps = np.split(counts, 2)
        for c, contrast in enumerate(self.contrasts):
            excess = counts - self.values[c, :, None] * (1 - gaps) if self.rates else counts
            out[c] = contrast @ excess
        return shares @ counts.T

    def _bend(self, c: int, counts: Array) -> Array:
        return (self.contrasts[c] @ diags_array(counts) @ self.contrasts[c].T).toarray()

    def curvature(self, c: int, evidence: Evidence) -> Array:
        return self._bend(c, evidence.tally)

    def penalty(self, c: int, evidence: Evidence) -> Penalty:
        if not np.any(self.pseudo_counts):
            return Penalty()
        counts = np.broadcast_to(self.pseudo_counts, self.values[c].shape)
        exposure = (self.rates and self.family.prior) / len(self.values)
        excess = counts - exposure * self.values[c]
        return Penalty(self.contrasts[c] @ excess, self._bend(c, counts))

    def held(self, evidence: list[Evidence], slopes: Array, information: Array) -> Array:
        """EM only creeps towards 0, so a value is there if a Newton step would take it past."""
        free = np.array(self.free)
        values = np.take_along_axis(self.values, free, 1)
        events = np.array([e.tally for e in evidence]) + self.pseudo_counts
        events = np.take_along_axis(events, free, 1)
        falling = slopes + np.sqrt(values) * np.maximum(information, 0) < 0
        return (values == 0) | (events < _NO_EVENTS) | (falling & (events < 1))

    def readouts(self, c: int, held: Array) -> Iterator[Readout]:
        stuck = abs(self.moves[c]) @ ~held == 0
        jacobian = None if self.fixed else self.moves[c]
        name = self.family.parameters[0]
        yield Readout(name, jacobian, np.ones(len(stuck)), because(BOUNDARY, stuck))
