"""The Gaussian M step: fixed values, the prior, the structure, and then the floors."""

from functools import cached_property
from typing import Any

import numpy as np

from fastem._kernels.gaussian.flooring import Floors, find_losses, floor_and_factorise
from fastem._kernels.gaussian.linalg import elimination_scratch, for_matrices, product_scratch
from fastem._kernels.runtime.threads import Launch
from fastem._trees import average, where
from fastem._types import Array
from fastem.families.gaussian.floors import LEAST_EIGENVALUE, lift_eigenvalues
from fastem.families.gaussian.values import (
    GaussianMoments,
    GaussianParams,
    factorise,
    matrices,
    square,
)


class Maximiser:
    """Each call fills `out` for the `live` models, and may spoil it for the others."""

    def __init__(
        self,
        group: Any,
        out: GaussianParams,
        previous: GaussianParams | None,
        live: Array,
        n_threads: int,
    ) -> None:
        structure, varying = group.structure, group.columns.varying
        self._fixed, self._ridge, self._floors = group.fixed, group.reg_covar, group.floors
        self._prior = group.prior_for(out.means.shape[1])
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
        # Unless the fit is iterative, choosing the live models would cost more than fitting all.
        models = self._live if self._iterative else ...
        start = previous.covariances[models] if previous else None
        out.covariances[models] = self._structure.fit(
            scatter[models], counts[models], start, self._least
        )
        self._floor_and_factorise()
        if np.count_nonzero(self._suspect):
            self._lift()
        floored = self._always_floored or np.count_nonzero(out.floored[self._live])
        if previous and floored and not self._ridge:
            self._keep_better(previous, scatter, counts)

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

    @cached_property
    def _contest(self) -> tuple[Array, Array, Launch]:
        """Room for scatters and losses, and the step that works on them."""
        old, new = self._previous, matrices(self._out.factors)
        assert old is not None
        scatters, losses = np.empty(old.covariances.shape), np.empty(new.shape[:2])
        stacks = map(matrices, (old.factors, old.covariances, scatters))
        arguments, tasks = (self._floors, new, *stacks, losses), (new, self._live, self._n_threads)
        return scatters, losses, for_matrices(find_losses, arguments, product_scratch, *tasks)

    def _keep_better(self, old: GaussianParams, scatter: Array, counts: Array) -> None:
        """A floored matrix is not quite the best that is allowed, so it may lose to the old one."""
        (scatters, losses, find), out, structure = self._contest, self._out, self._structure
        if structure.pooled:
            scatters[:], losses[:, 0] = average(scatter, counts), self._live
        else:
            scatters[:] = scatter
            np.multiply(counts, self._live[:, None] & (out.floored | structure.coupled), losses)
        find()
        worse = ~((losses.sum(axis=1) if structure.coupled else losses) <= 0)
        if np.count_nonzero(worse):
            out.covariances[worse], out.factors[worse] = old.covariances[worse], old.factors[worse]
