"""The Gaussian M step: fixed values, the prior, the structure, and then the floors."""

from typing import NamedTuple

import numpy as np

from fastem._families.gaussian.floors import LEAST_EIGENVALUE, lift_eigenvalues
from fastem._families.gaussian.prior import Prior
from fastem._families.gaussian.structures import Structure
from fastem._families.gaussian.values import (
    GaussianMoments,
    GaussianParams,
    diagonals,
    factorise,
    log_determinants,
    matrices,
    mismatch,
    square,
)
from fastem._families.trees import take, where
from fastem._kernels.gaussian.linalg import elimination_scratch, for_matrices
from fastem._kernels.gaussian.updates import Floors, floor_and_factorise
from fastem._types import Array


class Constraints(NamedTuple):
    structure: Structure
    fixed: frozenset[str]
    prior: Prior | None
    reg_covar: float
    floors: Array
    varying: Array


class Maximiser:
    """Each call fills `out` for the `live` models, and may spoil it for the others."""

    def __init__(
        self,
        constraints: Constraints,
        out: GaussianParams,
        previous: GaussianParams | None,
        live: Array,
        n_threads: int,
    ) -> None:
        structure, self._fixed, self._prior, self._ridge, self._floors, varying = constraints
        self._structure, self._out, self._previous, self._live = structure, out, previous, live
        self._n_threads, self._least = n_threads, self._floors.min()
        self._iterative = structure.coupled and not structure.common
        self._always_floored = structure.coupled and not varying.all()
        self._suspect = np.zeros(out.covariances.shape[:2], bool)
        floors = Floors(self._floors, varying, self._ridge, 1 / LEAST_EIGENVALUE)
        covariances = matrices(out.covariances)
        arguments = floors, covariances, matrices(out.factors), out.floored, self._suspect
        self._floor_and_factorise = for_matrices(
            floor_and_factorise, arguments, elimination_scratch, covariances, live, n_threads
        )

    def __call__(self, stats: GaussianMoments, counts: Array) -> None:
        out, previous = self._out, self._previous
        scatter, counts = self._fit_means(stats, counts)
        if previous and "covariances" in self._fixed:
            for field, held in zip(out[1:], previous[1:]):
                field[:] = held
            return
        if previous and np.count_nonzero(counts) < counts.size:
            scatter = where(counts > 0, scatter, previous.covariances)
        models = (
            self._live if self._iterative else ...
        )  # otherwise choosing costs more than fitting
        start = previous.covariances[models] if previous else None
        out.covariances[models] = self._structure.fit(
            scatter[models], counts[models], start, self._least
        )
        self._floor_and_factorise()
        if np.count_nonzero(self._suspect):
            self._lift()
        floored = self._always_floored or np.count_nonzero(out.floored[self._live])
        if previous and floored and not self._ridge:
            live = self._live
            out.covariances[live], out.factors[live] = self._no_worse(
                *take((out, previous, scatter, counts), live)
            )

    def _fit_means(self, stats: GaussianMoments, counts: Array) -> tuple[Array, Array]:
        """Returns the scatter about them, and the counts that go with it."""
        means, scatter = np.add(stats.centre, stats.shift, self._out.means), stats.covariance
        held = self._previous.means if self._previous and "means" in self._fixed else None
        if held is not None:
            scatter, means[:] = scatter + square(means - held, scatter), held
        if self._prior:
            means[:], scatter, counts = self._prior.update(means, scatter, counts, held)
        return scatter, counts

    def _lift(self) -> None:
        out, suspect = self._out, self._suspect
        out.covariances[suspect], lifted = lift_eigenvalues(out.covariances[suspect])
        out.factors[suspect] = factorise(out.covariances[suspect][None], self._n_threads)[0]
        suspect[suspect.copy()] = lifted
        out.floored[:] |= suspect
        suspect[:] = False

    def _no_worse(
        self, new: GaussianParams, old: GaussianParams, scatter: Array, counts: Array
    ) -> tuple[Array, Array]:
        """A floored matrix is not quite the best that is allowed, so it may lose to the old one."""
        ours, theirs = (
            log_determinants(p.factors) + mismatch(p.factors, scatter) for p in (new, old)
        )
        allowed = (diagonals(old.covariances) >= self._floors).all(axis=2)
        loss = np.where(allowed, counts * (ours - theirs), -np.inf)
        better = loss.sum(axis=1) <= 0 if self._structure.coupled else (loss <= 0) | ~new.floored
        return where(better, new[1:3], old[1:3])
