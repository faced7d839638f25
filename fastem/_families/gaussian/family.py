"""The Gaussian family."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from fastem._families.family import Cost, Family
from fastem._families.gaussian import rounding, values
from fastem._families.gaussian.columns import (
    Columns,
    check_range,
    describe,
    extended,
    sort_by_pattern,
)
from fastem._families.gaussian.floors import CONSTANT_VARIANCE, LARGEST
from fastem._families.gaussian.maximiser import Maximiser
from fastem._families.gaussian.prior import make_prior
from fastem._families.gaussian.shapes import halves, spikes
from fastem._families.gaussian.structures import Structure
from fastem._families.gaussian.values import GaussianMoments, GaussianParams, diagonals, square
from fastem._families.trees import leading, ratio
from fastem._kernels.gaussian.extremes import extremes
from fastem._kernels.gaussian.plan import GaussianPlan
from fastem._kernels.gaussian.sampling import draw_rows
from fastem._sources import Chunk, Table
from fastem._sources.batch import Batch
from fastem._types import Array


@dataclass(frozen=True, kw_only=True, eq=False)
class GaussianFamily(Family):
    structure: Structure
    reg_covar: float = 0.0
    variance_floor: Array | None = None
    prior: Mapping[str, Any] | None = None
    missing: bool = False
    columns: Columns = None  # type: ignore[assignment]  # set by `calibrated`; only fitting needs it

    Params: ClassVar[Any] = GaussianParams
    reads: ClassVar[str] = "numbers"
    learnt: ClassVar = ("columns", "missing")
    merge_surveys: ClassVar[Any] = np.minimum

    @property
    def d(self) -> int:
        return len(self.names)

    @property
    def wants_covariance(self) -> bool:
        """Only for a prior: the product wakes BLAS's threads, which then spin against ours."""
        return self.prior is not None and not self.structure.diagonal

    def encode(self, chunk: Chunk, table: Table, columns: tuple[int, ...]) -> tuple[Any, None]:
        return chunk.numbers, None

    def survey(self, part: Array, n_threads: int) -> Array:
        return extremes(part, n_threads)

    def calibrated(self, survey: Array, n_rows: int, sample: Array, weights: Array) -> Self:
        columns = describe(survey, n_rows, sample, weights, self.names, self.wants_covariance)
        return replace(self, columns=columns, missing=bool(survey[3].any()))

    def adapted(self, survey: Array, part: Array, batch: Batch) -> Self:
        columns = self.columns
        if columns is None or not columns.cover(survey):
            columns = extended(
                columns, survey, part, batch.row_weights(), self.names, self.wants_covariance
            )
        check_range(survey)
        return replace(self, columns=columns, missing=bool(survey[3].any()))

    def rearranger(self, sample: Batch, n_rows: int) -> Any:
        return sort_by_pattern if self.missing else None

    def n_observed(self, part: Array) -> Array:
        return self.d - np.isnan(part).sum(axis=1)

    def cost(self, k: int) -> Cost:
        d = self.d
        cells = d if self.structure.diagonal else d * d
        operations = 8 * d * k if self.structure.diagonal else 2 * d * (d + 3) * k
        if self.structure.pooled:
            operations = min(operations, 2 * d * (d + 3) + 8 * d * k)
        return Cost(operations * (4 if self.missing else 1) + 8 * d, k * (cells + d), 8 * d, 2048)

    def plan(
        self, params: GaussianParams, dtype: np.dtype[Any], previous: Any = None
    ) -> GaussianPlan:
        centres = None if previous is None else previous.mean
        return GaussianPlan(
            params.means, params.factors, dtype, missing=self.missing, centres=centres
        )

    def statistics(self, plan: GaussianPlan, sums: Array, counts: Array) -> GaussianMoments:
        centres, first, second, pool = plan.moments(sums)
        shift = ratio(first, counts[..., None])
        if pool is None:
            covariance = ratio(second, leading(counts, second)) - square(shift, second)
            if not self.structure.pooled:
                return GaussianMoments(centres, shift, covariance)
            covariance = values.average(covariance, counts)
        else:
            offsets = ((centres - pool) + shift) * np.sqrt(counts)[..., None]
            between = np.einsum("mki,mkj->mij", offsets, offsets)[:, None]
            covariance = (second - between) / leading(counts.sum(axis=1), second)
        return GaussianMoments(centres, shift, np.broadcast_to(covariance, (*shift.shape, self.d)))

    def suits_float32(self, params: GaussianParams) -> bool:
        return not self.missing and rounding.suits_float32(
            params, self.columns.largest if self.columns else 0
        )

    def inexact(self, plan: GaussianPlan, stats: GaussianMoments, dtype: np.dtype[Any]) -> bool:
        return rounding.inexact(stats, plan.pool, self.floors if self.columns else 0.0, dtype)

    @cached_property
    def floors(self) -> Array:
        floors, varying = self.columns.floors, self.columns.varying
        if self.structure.spherical and varying.any():
            floors = np.full(
                self.d, max(floors[varying].min(), (self.columns.largest / LARGEST) ** 2)
            )
        else:
            floors = np.where(varying, floors, CONSTANT_VARIANCE)
        if self.variance_floor is not None:
            given = np.max(self.variance_floor) if self.structure.spherical else self.variance_floor
            floors = np.where(given > 0, given, floors)
        elif self.reg_covar:  # the ridge alone then shapes the fit, as in scikit-learn
            floors = np.minimum(floors, self.reg_covar)
        return floors

    @cached_property
    def _maximisers(self) -> dict[int, Maximiser]:
        return {}

    def maximiser(self, k: int) -> Maximiser:
        if k not in self._maximisers:
            columns, prior = self.columns, None
            if self.prior is not None:
                prior = make_prior(self.prior, self.structure, k, columns.means, columns.covariance)
            self._maximisers[k] = Maximiser(
                self.structure, self.fixed, prior, self.reg_covar, self.floors, columns.varying
            )
        return self._maximisers[k]

    def maximise(
        self, stats: Any, counts: Array, previous: Any, n_threads: int = 1
    ) -> GaussianParams:
        return self.maximiser(counts.shape[1])(stats, counts, previous, n_threads)

    def log_prior(self, params: GaussianParams) -> Array | float:
        prior = self.prior is not None and self.maximiser(params.means.shape[1]).prior
        return prior.log_density(params) if prior else 0.0

    def merge(self, a: GaussianMoments, b: GaussianMoments, share: Array) -> GaussianMoments:
        return a.merge(b, share)

    def expected(self, params: GaussianParams) -> GaussianMoments:
        means, covariances = params[:2]
        shape = (*means.shape[:2], *covariances.shape[2:])
        return GaussianMoments.at(means, np.broadcast_to(covariances, shape))

    def to_vector(self, stats: GaussianMoments) -> Array:
        covariance = stats.covariance
        if self.structure.spherical:
            covariance = covariance.mean(axis=2, keepdims=True).repeat(self.d, axis=2)
        return np.concatenate([stats.mean, covariance.reshape(*covariance.shape[:2], -1)], axis=2)

    def from_vector(self, vector: Array) -> GaussianMoments:
        means, covariance = vector[..., : self.d], vector[..., self.d :]
        if not self.structure.diagonal:
            covariance = covariance.reshape(*means.shape, self.d)
        return GaussianMoments.at(means, covariance)

    def gradient(self, params: GaussianParams, step: Array) -> Array:
        means, _, covariance = self.from_vector(step)
        precision = values.precisions(params.factors)
        if self.structure.diagonal:
            parts = precision * means, precision * covariance * precision / 2
        else:
            parts = (precision @ means[..., None])[..., 0], precision @ covariance @ precision / 2
        return np.concatenate([part.reshape(*step.shape[:2], -1) for part in parts], axis=2)

    def overshoots(self, params: GaussianParams, beyond: Array, n_threads: int) -> Array:
        """Whether any covariance would shrink, in any direction, by most of its current size."""
        room = (
            0.7 * params.covariances
            + self.from_vector(beyond).covariance[:, : params.covariances.shape[1]]
        )
        lengths = room if self.structure.diagonal else diagonals(values.factorise(room, n_threads))
        return np.logical_not((lengths > 0).all(axis=(1, 2)))

    def around(self, rows: Array, shape: tuple[int, int]) -> GaussianMoments:
        means = np.where(np.isnan(rows), self.columns.means, rows).reshape(*shape, self.d)
        variances = np.where(self.columns.varying, self.columns.scales**2, 0.0)
        spread = variances if self.structure.diagonal else np.diag(variances)
        return GaussianMoments.at(means, np.broadcast_to(spread, shape + spread.shape))

    def narrowed(
        self, stats: GaussianMoments, parent: GaussianMoments, factor: Array
    ) -> GaussianMoments:
        spread = 1.0 if self.structure.common else leading(factor, parent.covariance) ** 2
        return stats._replace(covariance=parent.covariance * spread)

    def split(self, stats: GaussianMoments, rng: np.random.Generator) -> tuple[Any, Any]:
        return halves(stats, self.columns.scales, 0.0 if self.structure.common else 0.25, rng)

    def floored(self, params: GaussianParams) -> Array:
        return params.floored

    def collapsed(self, params: GaussianParams, sizes: Array) -> Array | bool:
        return not self.structure.common and spikes(params, sizes)

    def n_parameters(self, k: int) -> int:
        sizes = {"means": k * self.d, "covariances": self.structure.n_parameters(k, self.d)}
        return sum(size for name, size in sizes.items() if name not in self.fixed)

    def sample(self, params: GaussianParams, labels: Array, rng: np.random.Generator) -> Array:
        means, covariances = params.means[0], params.covariances[0]
        roots = np.sqrt(covariances) if covariances.ndim == 2 else np.linalg.cholesky(covariances)
        return draw_rows(means, roots, labels, rng)
