"""The Gaussian family."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np

from fastem import _checks as check
from fastem._checks import flagged
from fastem._engine.group import LARGEST, Cost, Extrapolation, Group, Vectors, internal
from fastem._engine.scores import Label, Scores
from fastem._kernels.gaussian import navigation, single
from fastem._kernels.gaussian.linalg import elimination_scratch, for_matrices, product_scratch
from fastem._kernels.gaussian.moments import collect
from fastem._kernels.gaussian.plan import CentredPlan, PooledPlan, RowwisePlan, pooling_pays
from fastem._kernels.gaussian.sampling import draw_rows
from fastem._kernels.gaussian.survey import HIGH, LOW, MISSING, Survey
from fastem._kernels.runtime.blas import one_blas_thread
from fastem._kernels.runtime.threads import Launch
from fastem._kernels.secants import POSITION
from fastem._kernels.target import lanes_of
from fastem._sources import Chunk, Source
from fastem._sources.batch import Batch
from fastem._trees import leading
from fastem._types import Array
from fastem.families.gaussian import rounding, spikes
from fastem.families.gaussian.attributes import Shapes
from fastem.families.gaussian.columns import (
    Columns,
    check_range,
    describe,
    extended,
    pattern_order,
    sort_by_pattern,
)
from fastem.families.gaussian.imputation import conditional_means
from fastem.families.gaussian.maximiser import Maximiser
from fastem.families.gaussian.prior import Prior, checked_prior, make_prior
from fastem.families.gaussian.splits import halves
from fastem.families.gaussian.starts import seeded
from fastem.families.gaussian.structures import STRUCTURES, Structure
from fastem.families.gaussian.values import GaussianMoments, GaussianParams, matrices
lazy from fastem.families.gaussian.scores import DiagonalScores, FullScores  # loads SciPy

_POOLED_ROWS = 2048  # fewer gain little, and their fits are taken to the last digit
_ROUNDED_REACH = 3e4  # standard deviations from 0, at which float32 is good to 1e-3 of one

_WITH_ERRORS = ("full", "tied", "diag", "spherical")
MOST_FULL_COLUMNS = 5_000


@dataclass(frozen=True, eq=False)
class Gaussian(Group):
    """Jointly normal columns. `covariance_type` is "full", "tied", "diag", "spherical", or one of
    mclust's 14 names."""

    covariance_type: str = "full"
    reg_covar: float = internal(0.0)
    variance_floor: Array | None = internal()
    prior: Mapping[str, Any] | str | None = internal()
    missing: bool = internal(False)
    columns: Columns = internal()  # set by `calibrated`; only fitting needs it
    resolution: Array = internal()  # None if the model was made by hand, or saved without it

    Params: ClassVar[Any] = GaussianParams
    role: ClassVar = "numbers"
    learnt: ClassVar = ("columns", "missing", "resolution")
    continuous: ClassVar = True
    parameters: ClassVar = ("means", "covariances")
    support: ClassVar = ("resolution",)
    fixable: ClassVar = {"means": "means", "covariances": "precisions"}
    merge_surveys: ClassVar[Any] = Survey.merge

    @property
    def d(self) -> int:
        return len(self.names)

    @cached_property
    def structure(self) -> Structure:
        name = self.covariance_type
        if self.d == 1 and isinstance(name, str):
            name = {"E": "EEE", "V": "VVV"}.get(name, name)  # mclust's names for one column
        return STRUCTURES[check.choice("covariance_type", name, STRUCTURES)]

    def bound(self, names: tuple[str, ...], fixed: frozenset[str], estimator: Any) -> Self:
        d, floor = len(names), estimator.variance_floor
        if (
            floor is not None
            and (floor := check.array("variance_floor", floor, (d,), ())).min() < 0
        ):
            raise check.refuse("variance_floor", "at least 0", estimator.variance_floor)
        group = replace(
            self,
            names=names,
            fixed=fixed,
            reg_covar=check.non_negative("reg_covar", estimator.reg_covar, 0.0),
            variance_floor=floor,
            prior=checked_prior(estimator.prior, d),
        )
        _ = group.structure  # so that a wrong name is refused before any row is read
        return group

    def _shapes(self, k: int) -> Shapes:
        return Shapes(self.covariance_type, self.structure, k, self.d)

    def initial(self, values: Mapping[str, Any], spelling: str, k: int) -> dict[str, Array]:
        return self._shapes(k).initial(values, spelling)

    def published(self, params: GaussianParams) -> dict[str, Any]:
        return self._shapes(params.means.shape[1]).published(params) | {
            "resolution": self.resolution.copy()
        }

    def restored(self, values: Mapping[str, Any], spelling: str, k: int) -> tuple[Self, Any]:
        resolution: Any = values.get("resolution")
        if resolution is not None:
            name = spelling.format("resolution")
            resolution = check.bounded(name, resolution, (self.d,), 10 * LARGEST)
        return replace(self, resolution=resolution), self._shapes(k).restored(values, spelling)

    def absent(self, values: Mapping[str, Any]) -> list[str]:
        absent = super().absent({"resolution": None, **values})
        return [] if absent == ["covariances"] and "precisions_cholesky" in values else absent

    @property
    def learns_more(self) -> bool:
        """Only a prior needs the covariance, whose product wakes BLAS's threads to spin."""
        return self.prior is not None and not self.structure.diagonal

    def encode(
        self, chunk: Chunk, source: Source, columns: tuple[int, ...], n_threads: int
    ) -> tuple[Any, None]:
        return chunk.numbers, None

    def survey(self, total: Any, part: Array, weights: Array | None, n_threads: int) -> Survey:
        return (total or Survey.blank(self.d)).add(part, weights, n_threads)

    def calibrated(self, survey: Survey, n_rows: int, sample: Array, weights: Array) -> Self:
        for j in (survey.facts[:, LOW] > survey.facts[:, HIGH]).nonzero()[0]:
            raise ValueError(f"Column {self.names[j]} has no observed value. Leave it out.")
        columns = describe(survey, n_rows, sample, weights, self.names, self.learns_more)
        return self._knowing(columns, survey)

    def adapted(self, survey: Survey, part: Array, batch: Batch) -> Self:
        check_range(survey)
        if (old := self.columns) and old.cover(survey):
            return self._knowing(old, survey)
        new = describe(survey, len(part), part, batch.row_weights(), self.names, self.learns_more)
        return self._knowing(extended(old, new, survey, part) if old else new, survey)

    def _knowing(self, columns: Columns, survey: Survey) -> Self:
        missing = bool(survey.facts[:, MISSING].any())
        return replace(self, columns=columns, resolution=columns.resolution, missing=missing)

    def rearranger(self, index: int, sample: Batch, n_rows: int) -> Any:
        return partial(sort_by_pattern, index) if self.missing else None

    def with_gaps(self, gaps: bool) -> Self:
        return self if gaps == self.missing else replace(self, missing=gaps)

    def gap_order(self, part: Array) -> Array:
        return pattern_order(part)

    def size_limit(self) -> tuple[str | None, str]:
        if self.structure.diagonal:
            return None, ""
        limit = f"full covariance matrices may have at most {MOST_FULL_COLUMNS:,} columns"
        return limit if self.d > MOST_FULL_COLUMNS else None, 'covariance_type="diag", or '

    def check_bounded(self, n_rows: int) -> None:
        bounded = self.reg_covar or self.variance_floor is not None or "covariances" in self.fixed
        if not (bounded or self.columns.varying.any()):
            raise ValueError(
                f"The rows are all identical (n_samples = {n_rows}), so the likelihood has no "
                "maximum: it grows without limit as the variance shrinks."
            )

    def cautions(self, params: GaussianParams, sizes: Array) -> Iterator[str]:
        if not self.columns.varying.all():
            names = flagged(self.names, ~self.columns.varying)
            yield f"Column {names} is constant, so its variance is held at a floor. Leave it out."
        wide, (flags,) = self._widened(params, sizes, np.zeros(sizes.shape, bool))
        floored, k = params.floored[0], sizes.shape[1]
        few = floored & (self.collapsed(params, sizes)[0] | ~flags.any(axis=1))
        if (tied := (floored | spikes.grew(params, wide)[0]) & ~few).any():
            noun = "Degenerate component" if floored[tied].any() else "Component"
            limit = "the data can show" if self.variance_floor is None else "variance_floor allows"
            yield (
                f"{noun} {flagged(range(k), tied)}: it is narrower than {limit} in column "
                f"{flagged(self.names, flags[tied].any(axis=0))}. Its rows may share a value or "
                "lie in a plane there. Unless that is a true point mass, model such a column as "
                "categorical, with Mixture(gaussian=..., categorical=...), or leave it out if the "
                "others determine it."
            )
        if few.any():
            yield (
                f"Degenerate component {flagged(range(k), few)}: it has collapsed onto a handful "
                "of rows. Unless they are outliers, use fewer components or a prior."
            )

    def n_observed(self, part: Array) -> Array:
        return self.d - np.isnan(part).sum(axis=1)

    def cost(self, k: int) -> Cost:
        d = self.d
        cells = d if self.structure.diagonal else d * d
        each = 8 * d if self.structure.diagonal else 2 * d * (d + 3)
        operations = each * k
        if self.structure.pooled:
            operations = min(operations, 2 * d * (d + 3) + 8 * d * k)
        slowing = 4 if self.missing else 1
        sizes = k * (cells + d), 8 * d, 2048
        return Cost(operations * slowing + 8 * d, *sizes, each * slowing + 12 * d)

    def _blank_covariances(self, n_models: int, k: int) -> Array:
        shape = (self.d,) if self.structure.diagonal else (self.d, self.d)
        return np.zeros((n_models, 1 if self.structure.pooled else k, *shape))

    def blank(self, n_models: int, k: int) -> GaussianParams:
        covariances, factors = (self._blank_covariances(n_models, k) for _ in range(2))
        means, floored = np.zeros((n_models, k, self.d)), np.zeros((n_models, k), bool)
        return GaussianParams(means, covariances, factors, floored)

    def blank_statistics(self, n_models: int, k: int) -> GaussianMoments:
        means = np.zeros((n_models, k, self.d))
        return GaussianMoments.at(means, self._blank_covariances(n_models, k))

    def float32_check(self, params: GaussianParams, live: Array) -> Callable[[], bool]:
        if self.missing or (self.columns and self.columns.largest >= single.RANGE):
            return lambda: False
        unfit, stacks = np.zeros(1, bool), map(matrices, (params.covariances, params.factors))
        check = Launch(
            single.check_parameters, (params.means, *stacks, unfit), len(live), live=live
        )

        def suits() -> bool:
            unfit[0] = False
            check()
            return not unfit[0]

        return suits

    def bears_rounding(self, params: GaussianParams) -> bool:
        factors = params.factors
        sharpness = factors if self.structure.diagonal else np.linalg.norm(factors, axis=3)
        in_range = max(self.columns.largest, sharpness.max()) < single.RANGE
        return bool(in_range and (np.abs(params.means) * sharpness).max() < _ROUNDED_REACH)

    def pools(self, k: int, n_rows: int) -> bool:
        if self.missing or self.structure.pooled:
            return not self.missing and k > 1
        return n_rows >= _POOLED_ROWS and pooling_pays(self.d, k, self.structure.diagonal)

    def plan(
        self, params: GaussianParams, live: Array, dtype: np.dtype[Any], pooled: bool
    ) -> CentredPlan | PooledPlan:
        means, factors = params.means, matrices(params.factors)
        if pooled:
            return PooledPlan(means, matrices(params.covariances), factors, live, dtype)
        return CentredPlan(means, factors, live, dtype, self.missing)

    def gathering_plan(
        self, params: GaussianParams, live: Array, dtype: np.dtype[Any]
    ) -> CentredPlan:
        arguments = params.means, matrices(params.factors), live, dtype
        if self.structure.diagonal and not self.missing and self.d >= lanes_of(dtype):
            return RowwisePlan(*arguments)
        return CentredPlan(*arguments, self.missing, gathered=True)

    def collector(
        self, plan: Any, params: GaussianParams, sums: Array, at: int, stats: Any, live: Array
    ) -> Launch:
        arguments = plan.moment_cells(at), sums, params.means, stats.for_kernels
        return Launch(collect, arguments, len(live), live=live)

    def rounding_checks(
        self, stats: Any, dtype: np.dtype[Any], spoilt: Array, live: Array, n_threads: int
    ) -> Iterator[Launch]:
        floors = self.floors if self.columns else np.zeros(self.d)
        return rounding.checks(stats, floors, dtype.itemsize, spoilt, live, n_threads)

    def recentre(self, plan: CentredPlan, stats: GaussianMoments) -> None:
        plan.about[:] = stats.mean

    @cached_property
    def floors(self) -> Array:
        floors, varying = self.columns.floors, self.columns.varying
        if self.structure.spherical and varying.any():
            floors = np.full(
                self.d, max(floors[varying].min(), (self.columns.largest / LARGEST) ** 2)
            )
        if self.variance_floor is not None:
            given = np.max(self.variance_floor) if self.structure.spherical else self.variance_floor
            floors = np.where(given > 0, given, floors)
        elif self.reg_covar:  # the ridge alone then shapes the fit, as in scikit-learn
            floors = np.minimum(floors, self.reg_covar)
        return floors

    @property
    def monotone(self) -> bool:
        return not self.reg_covar

    @property
    def has_prior(self) -> bool:
        return self.prior is not None

    @cached_property
    def _priors(self) -> dict[int, Prior]:
        return {}

    def prior_for(self, k: int) -> Prior | None:
        if self.prior is not None and k not in self._priors:
            facts = self.columns.means, self.columns.covariance
            self._priors[k] = make_prior(self.prior, self.structure, k, *facts)
        return self._priors.get(k)

    def maximiser(
        self, out: GaussianParams, previous: GaussianParams | None, live: Array, n_threads: int
    ) -> Maximiser:
        return Maximiser(self, out, previous, live, n_threads)

    def log_prior(self, params: GaussianParams) -> Array:
        prior = self.prior_for(params.means.shape[1])
        assert prior is not None
        return prior.log_density(params)

    def merge(self, a: GaussianMoments, b: GaussianMoments, share: Array) -> GaussianMoments:
        return a.merge(b, share)

    def expected(self, params: GaussianParams) -> GaussianMoments:
        means, covariances = params[:2]
        shape = (*means.shape[:2], *covariances.shape[2:])
        return GaussianMoments.at(means, np.broadcast_to(covariances, shape))

    @property
    def n_coordinates(self) -> int:
        return self.d * (2 if self.structure.diagonal else self.d + 1)

    def extrapolation(
        self, places: Vectors, stats: Any, trial: Any, best: Any, live: Array, n_threads: int
    ) -> Extrapolation:
        """The mean, and then the covariance."""
        vectors, at, _, shares, _, allowed = places
        factors, spherical = matrices(trial.factors), self.structure.spherical
        own = vectors[:, POSITION, :, at : at + self.n_coordinates]
        covariance = own[..., self.d :].reshape(*shares.shape, *trial.factors.shape[2:])
        views, where = (
            GaussianMoments.at(own[..., : self.d], covariance),
            (factors, live, n_threads),
        )
        exact = shares.shape[1] == 1 and not self.missing
        locating = stats.for_kernels, shares, factors, spherical, exact, vectors, at
        limiting = matrices(best.covariances), vectors, at, allowed
        return Extrapolation(
            for_matrices(navigation.locate, locating, product_scratch, *where),
            for_matrices(navigation.limit_step, limiting, elimination_scratch, *where),
            lambda: views,
        )

    def around(self, rows: Array, shape: tuple[int, int]) -> GaussianMoments:
        means = np.where(np.isnan(rows), self.columns.means, rows).reshape(*shape, self.d)
        return self.centred_on(means, self.columns.scales)

    def centred_on(self, means: Array, deviations: Array) -> GaussianMoments:
        spread = np.broadcast_to(np.where(self.columns.varying, deviations**2, 0.0), means.shape)
        full = not self.structure.diagonal
        return GaussianMoments.at(means, spread[..., None] * np.eye(self.d) if full else spread)

    def seeded(
        self, sample: Batch, seeds: Array, kind: str, rng: np.random.Generator, n_threads: int
    ) -> tuple[Array, GaussianMoments]:
        return seeded(self, sample, seeds, kind, rng, n_threads)

    def narrowed(
        self, stats: GaussianMoments, parent: GaussianMoments, factor: Array
    ) -> GaussianMoments:
        spread = leading(factor, parent.covariance) ** (0 if self.structure.common else 2)
        return stats._replace(covariance=parent.covariance * spread)

    def split(self, stats: GaussianMoments, rng: np.random.Generator) -> tuple[Any, Any]:
        return halves(stats, self.floors, self.structure.common, rng)

    @property
    def coupled(self) -> bool:
        return self.structure.coupled

    def floored(self, params: GaussianParams) -> Array:
        return params.floored

    def collapsed(self, params: GaussianParams, sizes: Array) -> Array:
        if self.structure.common or "covariances" in self.fixed:
            return np.zeros(sizes.shape, bool)
        return spikes.collapsed(params, sizes)

    def without_spikes(
        self, params: GaussianParams, weights: Array, fallen: Array
    ) -> tuple[GaussianParams, Array]:
        wide, _ = self._widened(params, weights, fallen & (not self.structure.common))
        return wide, spikes.grew(params, wide)

    def _widened(
        self, params: GaussianParams, weights: Array, fallen: Array
    ) -> tuple[GaussianParams, Array]:
        if self.resolution is None or "covariances" in self.fixed:
            return params, np.zeros(params.means.shape, bool)
        return spikes.widened(params, weights, self._limits, fallen)

    @cached_property
    def _limits(self) -> spikes.Limits:
        least = self.resolution**2 / 12 + self.reg_covar
        if self.variance_floor is not None:
            given = np.max(self.variance_floor) if self.structure.spherical else self.variance_floor
            least = np.maximum(least, given)
        spike = np.where(self.resolution > 0, least * (1 + 1e-9), 0.0)  # so that a floor counts
        return spikes.Limits(spike, self.resolution**2 / (2 * np.pi) + self.reg_covar)

    def moments(self, params: GaussianParams) -> tuple[Array, Array]:
        means, _, covariances = self.expected(params)
        return means[0], covariances[0]

    def n_parameters(self, k: int) -> int:
        sizes = {"means": k * self.d, "covariances": self.structure.n_parameters(k, self.d)}
        return sum(size for name, size in sizes.items() if name not in self.fixed)

    def sample(self, params: GaussianParams, labels: Array, rng: np.random.Generator) -> Array:
        means, covariances = params.means[0], params.covariances[0]
        if covariances.ndim == 2:
            return draw_rows(means, np.sqrt(covariances), labels, rng)
        with one_blas_thread(self.d):
            roots = np.linalg.cholesky(covariances)
        return draw_rows(means, roots, labels, rng)

    def impute(
        self, predictor: Any, index: int, chunk: Chunk, batch: Batch, n_threads: int
    ) -> Array:
        return conditional_means(predictor, index, batch, n_threads)

    def scores(self, params: GaussianParams, degenerate: Array) -> Scores:
        if self.structure not in [STRUCTURES[name] for name in _WITH_ERRORS]:
            raise ValueError(
                f'There are no standard errors for covariance_type="{"".join(self.structure)}". '
                'Fit with "full", "tied", "diag" or "spherical" (VVV, EEE, VVI or VII), or use a '
                "bootstrap."
            )
        return (DiagonalScores if self.structure.diagonal else FullScores)(self, params, degenerate)

    def estimates(
        self, params: GaussianParams, columns: list[Any]
    ) -> dict[str, tuple[list[Label], Array]]:
        means, covariances = params.means[0], params.covariances[0]
        return {
            "means": ([(column, "mean", None) for column in columns], means),
            "covariances": self._shapes(len(means)).distinct(covariances, columns),
        }

    def shaped(self, key: str, errors: Array, k: int) -> Array:
        return self._shapes(k).unpacked(errors) if key == "covariances" else errors
