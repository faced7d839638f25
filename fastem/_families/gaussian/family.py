"""The Gaussian family."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from fastem._families.family import Cost, Family
from fastem._families.gaussian import values
from fastem._families.gaussian.columns import Columns, check_range, describe, sort_by_pattern
from fastem._families.gaussian.floors import CONSTANT_VARIANCE, apply_floors
from fastem._families.gaussian.prior import Prior, make_prior
from fastem._families.gaussian.structures import Structure
from fastem._families.gaussian.values import GaussianMoments, GaussianParams, diagonals, square
from fastem._families.trees import leading, ratio, where
from fastem._kernels.gaussian.extremes import extremes
from fastem._kernels.gaussian.plan import GaussianPlan
from fastem._kernels.gaussian.sampling import draw_rows
from fastem._sources import Chunk, Table
from fastem._sources.batch import Batch
from fastem._types import Array

_CANCELLATION = {4: 1e3, 8: 1e5}  # the most that a squared shift may exceed the variance by
_FLOAT32_INFLATION = 1e4
_FLOAT32_RANGE = 1e12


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
    def pooled(self) -> bool:
        return self.structure.common and not self.structure.diagonal

    @property
    def _wants_covariance(self) -> bool:
        return self.d <= 64 or (self.prior is not None and not self.structure.diagonal)

    def encode(self, chunk: Chunk, table: Table, columns: tuple[int, ...]) -> tuple[Any, None]:
        return chunk.numbers, None

    def survey(self, part: Array, n_threads: int) -> Array:
        return extremes(part, n_threads)

    def calibrated(self, survey: Array, n_rows: int, sample: Array, weights: Array) -> Self:
        columns = describe(survey, n_rows, sample, weights, self.names, self._wants_covariance)
        return replace(self, columns=columns, missing=bool(survey[3].any()))

    def adapted(self, survey: Array, part: Array, batch: Batch) -> Self:
        check_range(survey)
        missing, old = bool(survey[3].any()), self.columns
        if (
            old is not None
            and (old.varying | (survey[0] >= -survey[1]) & ~(abs(survey[0] - old.means) > 0)).all()
        ):
            return self if missing == self.missing else replace(self, missing=missing)
        # The floors are unknown, or a constant column has begun to vary.
        blank = survey[0] > -survey[1]
        new = describe(
            np.where(blank, 0.0, survey),
            batch.size,
            part,
            batch.row_weights(),
            self.names,
            self._wants_covariance,
        )
        floors = np.where(new.varying, new.floors, 1e-30 * np.maximum(new.means**2, 1e-30))
        floors = floors if old is None else np.where(old.varying, old.floors, floors)
        return replace(
            self,
            missing=missing,
            columns=new._replace(floors=floors, varying=np.ones(self.d, bool)),
        )

    def rearranger(self, sample: Batch, n_rows: int) -> Any:
        return sort_by_pattern if self.missing else None

    def n_observed(self, part: Array) -> Array:
        return self.d - np.isnan(part).sum(axis=1)  # type: ignore[no-any-return]

    def cost(self, k: int) -> Cost:
        d = self.d
        cells = d if self.structure.diagonal else d * d
        operations = 8 * d * k if self.structure.diagonal else 2 * d * (d + 3) * k
        if self.pooled:
            operations = min(operations, 2 * d * (d + 3) + 8 * d * k)
        return Cost(operations * (4 if self.missing else 1) + 8 * d, k * (cells + d), 8 * d)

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
            if not self.pooled:
                return GaussianMoments(centres, shift, covariance)
            covariance = values.average(covariance, counts)
        else:
            offsets = ((centres - pool) + shift) * np.sqrt(counts)[..., None]
            between = np.einsum("mki,mkj->mij", offsets, offsets)[:, None]
            covariance = (second - between) / leading(counts.sum(axis=1), second)
        return GaussianMoments(centres, shift, np.broadcast_to(covariance, (*shift.shape, self.d)))

    def suits_float32(self, params: GaussianParams) -> bool:
        scales = diagonals(params.factors)
        largest = max(scales.max(), 1 / scales.min(), np.abs(params.means).max())
        if (
            self.missing
            or max(largest, self.columns.largest if self.columns else 0) > _FLOAT32_RANGE
        ):
            return False
        return _well_conditioned(params.covariances, params.factors)

    def inexact(
        self, plan: GaussianPlan, stats: GaussianMoments, counts: Array, dtype: np.dtype[Any]
    ) -> bool:
        floors = self.floors if self.columns else 0.0
        variances = np.maximum(diagonals(stats.covariance), floors)
        offsets = stats.shift if plan.pool is None else stats.mean - plan.pool
        if (offsets * offsets > _CANCELLATION[dtype.itemsize] * variances).any():
            return (
                dtype != np.float64 or plan.pool is not None or (stats.mean != stats.centre).any()
            )
        if dtype == np.float64:
            return False
        covariances = stats.covariance[counts > 0][None][:, : 1 if self.pooled else None]
        diagonals(covariances)[:] = np.maximum(diagonals(covariances), floors)
        tiny = diagonals(covariances).min() < _FLOAT32_RANGE**-2
        return tiny or not _well_conditioned(covariances, values.factorise(covariances))

    @cached_property
    def floors(self) -> Array:
        floors, varying = self.columns.floors, self.columns.varying
        if self.structure.spherical and varying.any():
            floors = np.full(self.d, floors[varying].min())
        else:
            floors = np.where(varying, floors, CONSTANT_VARIANCE)
        if self.variance_floor is not None:
            given = np.max(self.variance_floor) if self.structure.spherical else self.variance_floor
            floors = np.where(given > 0, given, floors)
        elif self.reg_covar:  # the ridge alone then shapes the fit, as in scikit-learn
            floors = np.minimum(floors, self.reg_covar)
        return floors

    @cached_property
    def _priors(self) -> dict[int, Prior]:
        return {}

    def _prior(self, k: int) -> Prior:
        if k not in self._priors:
            data = self.columns.means, self.columns.covariance
            self._priors[k] = make_prior(self.prior or {}, self.structure, k, *data)
        return self._priors[k]

    def log_prior(self, params: GaussianParams) -> Array | float:
        return 0.0 if self.prior is None else self._prior(params.means.shape[1]).log_density(params)

    def maximise(
        self,
        stats: GaussianMoments,
        counts: Array,
        previous: GaussianParams | None,
        n_threads: int = 1,
    ) -> GaussianParams:
        means, scatter = stats.mean, stats.covariance
        held = previous.means if previous and "means" in self.fixed else None
        if held is not None:
            means, scatter = held, scatter + square(means - held, scatter)
        if self.prior is not None:
            means, scatter, counts = self._prior(counts.shape[1]).update(
                means, scatter, counts, held
            )
        if previous and "covariances" in self.fixed:
            return previous._replace(means=means)
        if previous and not counts.all():
            scatter = where(counts > 0, scatter, previous.covariances)
        return self._covariances(means, scatter, counts, previous, n_threads)

    def _covariances(
        self,
        means: Array,
        scatter: Array,
        counts: Array,
        previous: GaussianParams | None,
        n_threads: int,
    ) -> GaussianParams:
        old = previous.covariances if previous else None
        fitted = self.structure.fit(scatter, counts, old, self.floors.min())
        covariances = np.array(fitted if self.pooled else np.broadcast_to(fitted, scatter.shape))
        variances, varying = diagonals(covariances), self.columns.varying
        narrow = ((variances < self.floors) & varying).any(axis=2) if self.reg_covar else False
        variances += self.reg_covar
        factors, floored = apply_floors(covariances, self.floors, varying, n_threads)
        flags = np.broadcast_to(floored | narrow, counts.shape)
        params = GaussianParams(means, covariances, factors, flags)
        if previous and floored.any() and not self.reg_covar:
            return self._no_worse(params, previous, scatter, counts)
        return params

    def _no_worse(
        self, new: GaussianParams, old: GaussianParams, scatter: Array, counts: Array
    ) -> GaussianParams:
        """A floored matrix is not quite the best that is allowed, so it may lose to the old one."""

        def misfit(factors: Array) -> Array:
            return counts * (values.log_determinants(factors) + values.mismatch(factors, scatter))  # type: ignore[no-any-return]

        loss = np.where(
            (diagonals(old.covariances) >= self.floors).all(axis=2),
            misfit(new.factors) - misfit(old.factors),
            -np.inf,
        )
        better = (loss.sum(axis=1) if self.structure.coupled else loss) <= 0
        covariances, factors = where(better, new[1:3], old[1:3])
        return new._replace(covariances=covariances, factors=factors)

    def merge(self, a: GaussianMoments, b: GaussianMoments, share: Array) -> GaussianMoments:
        return a.merge(b, share)

    def expected(self, params: GaussianParams) -> GaussianMoments:
        means, covariances = params[:2]
        shape = (*means.shape[:2], *covariances.shape[2:])
        return GaussianMoments(means, np.zeros_like(means), np.broadcast_to(covariances, shape))

    def to_vector(self, stats: GaussianMoments) -> Array:
        covariance = stats.covariance
        if self.structure.spherical:
            covariance = covariance.mean(axis=2, keepdims=True).repeat(self.d, axis=2)
        return np.concatenate([stats.mean, covariance.reshape(*covariance.shape[:2], -1)], axis=2)

    def from_vector(self, vector: Array) -> GaussianMoments:
        means, covariance = vector[..., : self.d], vector[..., self.d :]
        if not self.structure.diagonal:
            covariance = covariance.reshape(*means.shape, self.d)
        return GaussianMoments(means, np.zeros_like(means), covariance)

    def gradient(self, params: GaussianParams, step: Array) -> Array:
        means, _, covariance = self.from_vector(step)
        precision = values.precisions(params.factors)
        if self.structure.diagonal:
            parts = precision * means, precision * covariance * precision / 2
        else:
            parts = (precision @ means[..., None])[..., 0], precision @ covariance @ precision / 2
        return np.concatenate([part.reshape(*step.shape[:2], -1) for part in parts], axis=2)

    def overshoots(
        self, stats: GaussianMoments, plain: GaussianMoments, params: GaussianParams
    ) -> Array:
        """Whether any covariance shrinks, in any direction, by most of its current size."""
        room = 0.7 * params.covariances + (stats.covariance - plain.covariance)
        lengths = room if self.structure.diagonal else diagonals(values.factorise(room))
        return ~(lengths > 0).all(axis=(1, 2))  # type: ignore[no-any-return]

    def around(self, rows: Array, shape: tuple[int, int]) -> GaussianMoments:
        means = np.where(np.isnan(rows), self.columns.means, rows).reshape(*shape, self.d)
        variances = np.where(self.columns.varying, self.columns.scales**2, 0.0)
        spread = variances if self.structure.diagonal else np.diag(variances)
        return GaussianMoments(
            means, np.zeros_like(means), np.broadcast_to(spread, shape + spread.shape)
        )

    def narrowed(
        self, stats: GaussianMoments, parent: GaussianMoments, factor: Array
    ) -> GaussianMoments:
        spread = 1.0 if self.structure.common else leading(factor, parent.covariance) ** 2
        return stats._replace(covariance=parent.covariance * spread)

    def split(self, stats: GaussianMoments, rng: np.random.Generator) -> tuple[Any, Any]:
        """Along a direction that leans to the longest axis, or else into a core and a halo."""
        covariance, scales = stats.covariance, self.columns.scales
        shape = (*stats.shift.shape[:2], 1)
        step = rng.normal(size=stats.shift.shape) * scales
        turns = rng.integers(1, 6, shape)
        for turn in range(turns.max()):  # power iteration, in standardised units
            normal = step / scales / scales
            image = (
                covariance * normal
                if covariance.ndim == 3
                else (covariance @ normal[..., None])[..., 0]
            )
            length = np.sqrt(np.abs((image * normal).sum(axis=2, keepdims=True)))
            step = np.where(turn < turns, ratio(image, length), step)
        halo = (rng.random(shape) < 0.25) & (not self.structure.common)
        step, swell = np.where(halo, 0.0, 0.8 * step), leading(0.6 * halo[..., 0], covariance)
        rest = covariance - square(step, covariance)
        return tuple(
            GaussianMoments(stats.mean, sign * step, rest * (1 + sign * swell)) for sign in (1, -1)
        )  # type: ignore[return-value]

    def floored(self, params: GaussianParams) -> Array:
        return params.floored

    def collapsed(self, params: GaussianParams, sizes: Array) -> Array | bool:
        if self.structure.common:
            return False
        needed = 2 if self.structure.diagonal else self.d + 1  # rows, for any covariance at all
        few = sizes < 2 * needed + 6
        if not few.any():
            return False
        narrowness = values.mismatch(params.factors, values.average(params.covariances, sizes))
        return few & (params.floored | (narrowness > 300 * self.d))  # type: ignore[no-any-return]

    def n_parameters(self, k: int) -> int:
        sizes = {"means": k * self.d, "covariances": self.structure.n_parameters(k, self.d)}
        return sum(size for name, size in sizes.items() if name not in self.fixed)

    def sample(self, params: GaussianParams, labels: Array, rng: np.random.Generator) -> Array:
        means, covariances = params.means[0], params.covariances[0]
        roots = np.sqrt(covariances) if covariances.ndim == 2 else np.linalg.cholesky(covariances)
        return draw_rows(means, roots, labels, rng)


def _well_conditioned(covariances: Array, factors: Array) -> bool:
    if covariances.ndim == 3:
        return True
    return bool(
        values.inflation(covariances, factors).max() < _FLOAT32_INFLATION * covariances.shape[2]
    )
