"""The Gaussian M step: fixed values, the prior, the structure, and then the floors."""

from typing import NamedTuple

import numpy as np

from fastem._families.gaussian.floors import apply_floors
from fastem._families.gaussian.prior import Prior
from fastem._families.gaussian.structures import Structure
from fastem._families.gaussian.values import (
    GaussianMoments,
    GaussianParams,
    diagonals,
    log_determinants,
    mismatch,
    square,
)
from fastem._families.trees import where
from fastem._types import Array


class Maximiser(NamedTuple):
    structure: Structure
    fixed: frozenset[str]
    prior: Prior | None
    reg_covar: float
    floors: Array
    varying: Array

    def __call__(
        self, stats: GaussianMoments, counts: Array, previous: GaussianParams | None, n_threads: int
    ) -> GaussianParams:
        means, scatter = stats.mean, stats.covariance
        held = previous.means if previous and "means" in self.fixed else None
        if held is not None:
            means, scatter = held, scatter + square(means - held, scatter)
        if self.prior:
            means, scatter, counts = self.prior.update(means, scatter, counts, held)
        if previous and "covariances" in self.fixed:
            return previous._replace(means=means)
        if previous and not counts.all():
            scatter = where(counts > 0, scatter, previous.covariances)
        fitted = self.structure.fit(
            scatter, counts, previous.covariances if previous else None, self.floors.min()
        )
        covariances = np.empty(fitted.shape if self.structure.pooled else scatter.shape)
        covariances[:] = fitted
        flags = np.zeros(counts.shape, bool)
        if self.reg_covar:
            flags |= ((diagonals(covariances) < self.floors) & self.varying).any(axis=2)
            diagonals(covariances)[:] += self.reg_covar
        factors, floored = apply_floors(covariances, self.floors, self.varying, n_threads)
        params = GaussianParams(means, covariances, factors, flags | floored)
        inexact = floored.any() or (self.structure.coupled and not self.varying.all())
        if previous and inexact and not self.reg_covar:
            return self._no_worse(params, previous, scatter, counts)
        return params

    def _no_worse(
        self, new: GaussianParams, old: GaussianParams, scatter: Array, counts: Array
    ) -> GaussianParams:
        """A floored matrix is not quite the best that is allowed, so it may lose to the old one."""
        ours, theirs = (
            log_determinants(p.factors) + mismatch(p.factors, scatter) for p in (new, old)
        )
        allowed = (diagonals(old.covariances) >= self.floors).all(axis=2)
        loss = np.where(allowed, counts * (ours - theirs), -np.inf)
        better = loss.sum(axis=1) <= 0 if self.structure.coupled else (loss <= 0) | ~new.floored
        covariances, factors = where(better, new[1:3], old[1:3])
        return new._replace(covariances=covariances, factors=factors)
