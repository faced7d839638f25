"""From a pass's sums to information matrices over the parameters that are free to move."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, hstack

from fastem._engine.scores import Evidence, simplex_moves
from fastem._inference.accumulation import Coordinates, Sums
from fastem._inference.inversion import Inverse, invert
from fastem._types import Array

_EMPTY = 0.5  # rows
_LEAST_SCALE = 1e-4  # of a component's rows; scaling up less would make information of rounding


class Information:
    """Totals over `count` observations. `basis` maps the free parameters to the coordinates."""

    def __init__(self, at: Coordinates, sums: Sums, count: float, weights: Array | None) -> None:
        """`weights` are the components', unless they are fixed."""
        self.at, self.sums, self.count = at, sums, count
        self.counts = count * sums.within[:, 0, 0]
        self.empty = self.counts < _EMPTY
        self.evidence = [
            [
                Evidence(self.counts[c], count * sums.within[c, 0, span], count * tally[c])
                for c in range(at.k)
            ]
            for span, tally in zip(at.spans, sums.tallies)
        ]
        self.gradient = at.gather @ (count * sums.within[:, 0]).ravel()
        self.hessian, self.prior = count * sums.outer, np.zeros_like(sums.outer)
        self._complete = at.gather @ np.repeat(_LEAST_SCALE * self.counts, at.width)
        for c in range(at.k):
            self._add_component(c)
        self.hessian += self.prior
        self.held = self._held()
        self.basis = self._basis(weights)

    def _add_component(self, c: int) -> None:
        places = self.at.places[c]
        own = -self.count * self.sums.within[c]
        own[0, 0] = 0  # the weight's curvature cancels its squared score
        self._complete[places[0]] += self.counts[c]
        for group, span, evidence in zip(self.at.groups, self.at.spans, self.evidence):
            curvature, penalty = group.curvature(c, evidence[c]), group.penalty(c, evidence[c])
            own[span, span] += curvature
            self.gradient[places[span]] += penalty.gradient
            self._complete[places[span]] += np.abs((curvature + penalty.curvature).diagonal())
            if np.ndim(penalty.curvature):
                self.prior[np.ix_(places[span], places[span])] += penalty.curvature
        self.hessian[np.ix_(places, places)] += own

    def _held(self) -> Array:
        """(components, coordinates). What all components share is free if it is for any."""
        at, held = self.at, np.ones(self.at.places.shape, bool)
        for group, span, evidence in zip(at.groups, at.spans, self.evidence):
            places = at.places[:, span]
            held[:, span] = group.held(
                evidence, self.gradient[places], self.hessian.diagonal()[places]
            )
        held[self.empty] = True
        return (at.gather @ ~held.ravel() == 0)[at.places]

    def _basis(self, weights: Array | None) -> Any:
        at = self.at
        axes = eye_array(at.size, format="csc")
        basis = axes[:, np.unique(at.places[~self.held])]
        live = np.flatnonzero(~self.empty)
        if weights is not None and len(live) > 1:
            moves = (
                diags_array(1 / weights[live]) @ simplex_moves(weights[live], np.zeros(1, int))[1]
            )
            basis = hstack([axes[:, at.places[live, 0]] @ moves, basis])
        return csr_array(basis @ diags_array((basis.power(2).T @ self._complete) ** -0.5))

    def _free(self, matrix: Array) -> Array:
        return self.basis.T @ (self.basis.T @ matrix).T

    def _meat(self, sampling: bool) -> Array:
        """The scores' scatter about their mean, which a prior or a ridge keeps from being 0.

        A row's posterior sums to 1, so the products of its scores hold the scores themselves.
        """
        sums, ones = self.sums, self.at.places[:, 0]
        squared = sums.squared if sampling else None
        products = self.count * sums.outer if squared is None else self.count**2 * squared
        mean, totals = sums.outer[ones].sum(axis=0), products[ones].sum(axis=0)
        half = np.outer(
            self.basis.T @ (totals - totals[ones].sum() * mean / 2), self.basis.T @ mean
        )
        return self._free(products) - half - half.T

    def inverse(self, method: str, sampling: bool) -> Inverse:
        return invert(
            self._free(self.count * self.sums.outer + self.prior),
            None if method == "opg" else self._free(self.hessian),
            self._meat(sampling) if method == "sandwich" else None,
            self.basis.T @ self.gradient,
        )
