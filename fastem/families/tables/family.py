"""What categorical columns and counts have in common: a log density that sums table entries.

Statistics are each component's mean count in every cell, and parameters are one probability or
rate for each cell, so a subclass adds little but its encoding and how it normalises.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastem import _checks as check
from fastem._engine.group import SEED_SHARE, Extrapolation, Group, Vectors, internal
from fastem._engine.scores import Label, Scores
from fastem._kernels.acceleration import IMAGE
from fastem._kernels.driver import COUNTS
from fastem._kernels.runtime.threads import Stage
from fastem._kernels.secants import GRADIENT, POSITION
from fastem._kernels.tables import TablePlan
from fastem._sources.batch import Batch
from fastem._trees import live_index, ratio
from fastem._types import Array
from fastem.families.tables.revival import revive_cells
lazy from fastem.families.tables.scores import TableScores  # loads SciPy

DEFAULT_ALPHA = 1e-10
"""Enough to keep every log density finite, and too little to move a log-likelihood."""

_ACCELERATED_CELLS = 1 << 22  # acceleration holds 20 copies of them, and reads all at every step
_SAMPLE_ALPHA = 0.1  # a zero never recovers under EM, and a sample has many false ones


class TableParams(NamedTuple):
    values: Array  # (models, components, cells): probabilities or rates


class TableMeans(NamedTuple):
    means: Array  # (models, components, cells): E[count in the cell]


def logarithm(values: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(values)


def _reach(counts: Array) -> Array:
    """About two standard deviations. A start that strays further from large counts gets no rows."""
    return 1 + 2 * np.sqrt(counts)


class _Plan(TablePlan):
    def __init__(
        self, family: TableFamily, values: Array, live: Array, gathered: bool = False
    ) -> None:
        n_models, k, _ = values.shape
        n_cells, offsets = family.table_shape
        super().__init__(n_models, n_cells, k, offsets, gathered)
        self._family, self._values, self._live = family, values, live
        self.constants = np.zeros((n_models, k))

    @property
    def packers(self) -> list[Stage]:
        return [self._pack]

    def _pack(self) -> None:
        models = live_index(self._live)
        table, self.constants[models] = self._family.table(self._values[models])
        self.fill(models, table)

    def suits(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True, eq=False)
class TableFamily(Group):
    alpha: float = internal(DEFAULT_ALPHA)
    prior: bool = internal(False)  # whether to add one average row, shared among the components
    marginal: Array = internal()  # the data's mean in each cell; see `calibrated`

    Params: ClassVar[Any] = TableParams
    learnt: ClassVar[tuple[str, ...]] = ("marginal",)
    parameters: ClassVar[tuple[str, ...]] = ("probabilities",)
    fixable: ClassVar[Mapping[str, str]] = {"probabilities": "probabilities"}

    @property
    def held(self) -> bool:
        return self.parameters[0] in self.fixed

    def bound(self, names: tuple[str, ...], fixed: frozenset[str], estimator: Any) -> Self:
        alpha = check.non_negative("alpha", estimator.alpha, DEFAULT_ALPHA)
        prior = isinstance(estimator.prior, str)
        return replace(self, names=names, fixed=fixed, alpha=alpha, prior=prior)

    def _checked(self, values: Mapping[str, Any], spelling: str, k: int) -> Array:
        """One model's (components, values). By default each of `parameters` has a value for every
        column, which is not negative, and they stand side by side."""
        shape = k, len(self.names)
        return np.hstack(
            [check.bounded(spelling.format(p), values[p], shape) for p in self.parameters]
        )

    def initial(self, values: Mapping[str, Any], spelling: str, k: int) -> dict[str, Array]:
        return {"values": self._checked(values, spelling, k)[None]} if values else {}

    def published(self, params: TableParams) -> dict[str, Any]:
        pairs = zip(self.parameters, np.split(params.values[0], len(self.parameters), axis=1))
        return {key: self.shaped(key, np.array(values), len(values)) for key, values in pairs}

    def restored(self, values: Mapping[str, Any], spelling: str, k: int) -> tuple[Self, Any]:
        return self, TableParams(self._checked(values, spelling, k)[None])

    @property
    def n_values(self) -> int:
        """A component's probabilities or rates."""
        return self.n_coordinates

    @property
    def table_shape(self) -> tuple[int, Array | None]:
        """The cells of a table of log densities and, if rows are codes, where each group starts."""
        return self.n_coordinates, None

    def table(self, values: Array) -> tuple[Array, Array | float]:
        """(models, cells, k) log densities, and what every row adds to them."""
        return logarithm(values).swapaxes(1, 2), 0.0

    def _from_table(self, totals: Array, counts: Array) -> Array:
        """Totals in the family's own cells, from totals in the table's."""
        return totals

    def _estimates(self, means: Array, counts: Array) -> tuple[Array, Array]:
        """The numerators and denominators of the M step."""
        cells = means * counts + self.pseudo_counts(counts.shape[1])
        return cells, self._totals(cells)

    def _totals(self, cells: Array) -> Array:
        return cells.sum(axis=2, keepdims=True)

    @abstractmethod
    def by_cell(self, part: Any) -> Any:
        """The rows' counts in each cell, as a SciPy sparse array."""

    def _mean_counts(self, part: Any, shares: Array) -> Array:
        return self.by_cell(part).T @ shares

    def calibrated(self, survey: Array, n_rows: int, sample: Any, weights: Array) -> Self:
        means = self._mean_counts(sample, weights / weights.sum())
        return replace(self, marginal=0.99 * means + 0.01 * means.mean())

    def adapted(self, survey: Array, part: Any, batch: Batch) -> Self:
        if self.marginal is not None or not self.prior:
            return self
        return TableFamily.calibrated(self, survey, batch.size, part, batch.row_weights())

    def for_sample(self, part: Any, n_rows: int) -> tuple[Self, Any]:
        return replace(self, alpha=max(self.alpha, _SAMPLE_ALPHA)), part

    def pseudo_counts(self, k: int) -> Array | float:
        return self.alpha + self.marginal / k if self.prior else self.alpha

    def blank(self, n_models: int, k: int) -> TableParams:
        return TableParams(np.zeros((n_models, k, self.n_values)))

    def blank_statistics(self, n_models: int, k: int) -> TableMeans:
        return TableMeans(np.zeros((n_models, k, self.n_coordinates)))

    def plan(self, params: TableParams, live: Array, dtype: np.dtype[Any], pooled: bool) -> _Plan:
        return _Plan(self, params.values, live)

    def gathering_plan(self, params: TableParams, live: Array, dtype: np.dtype[Any]) -> _Plan:
        return _Plan(self, params.values, live, gathered=True)

    def collector(
        self,
        plan: _Plan,
        params: TableParams,
        sums: Array,
        at: int,
        stats: TableMeans,
        live: Array,
    ) -> Stage:
        counts, cells = sums[:, COUNTS : COUNTS + stats.means.shape[1]], sums[:, at:]

        def collect() -> None:
            models = live_index(live)
            totals = self._from_table(plan.totals(cells[models, : plan.n_sums]), counts[models])
            stats.means[models] = ratio(totals.swapaxes(1, 2), counts[models, :, None])

        return collect

    def maximiser(
        self, out: TableParams, previous: TableParams | None, live: Array, n_threads: int
    ) -> Callable[[TableMeans, Array], None]:
        def maximise(stats: TableMeans, counts: Array) -> None:
            models = live_index(live)
            if previous and self.held:
                out.values[models] = previous.values[models]
                return
            cells, totals = self._estimates(stats.means[models], counts[models, :, None])
            values = ratio(cells, totals)
            if previous and not totals.all():
                values = np.where(totals > 0, values, previous.values[models])
            out.values[models] = values

        return maximise

    @property
    def has_prior(self) -> bool:
        return bool(self.alpha or self.prior)

    def log_prior(self, params: TableParams) -> Array:
        logs = np.maximum(params.values, np.finfo(float).tiny)  # a start may hold zeros
        return (self.pseudo_counts(logs.shape[1]) * np.log(logs, out=logs).sum(axis=1)).sum(axis=1)

    def merge(self, a: TableMeans, b: TableMeans, share: Array) -> TableMeans:
        return TableMeans(a.means + share[..., None] * (b.means - a.means))

    def accelerates(self, k: int) -> bool:
        return k * self.n_coordinates <= _ACCELERATED_CELLS

    _roots: ClassVar[Any] = staticmethod(np.sqrt)
    _squares: ClassVar[Any] = staticmethod(np.square)

    def extrapolation(
        self, places: Vectors, stats: TableMeans, trial: Any, best: Any, live: Array, n_threads: int
    ) -> Extrapolation:
        """Square roots: the information is then constant, and a zero is no longer an edge."""
        own = places.vectors[..., places.at : places.at + self.n_coordinates]

        def locate() -> None:
            models = live_index(live)
            own[models, IMAGE] = image = self._roots(stats.means[models])
            step = image - own[models, POSITION]
            own[models, GRADIENT] = 4 * places.shares[models, :, None] * step

        free, pseudo_counts = own[..., : self.n_free_cells], self.pseudo_counts(own.shape[2])
        revive = partial(revive_cells, places, free, pseudo_counts, live)
        return Extrapolation(locate, revive, lambda: TableMeans(self._squares(own[:, POSITION])))

    @property
    def n_free_cells(self) -> int:
        """How many of the first cells have a probability or rate of their own."""
        return self.n_values if len(self.parameters) == 1 and not self.held else 0

    def around(self, rows: Any, shape: tuple[int, int]) -> TableMeans:
        counts = self.by_cell(rows).toarray()
        means = counts + np.clip(
            (1 - SEED_SHARE) * (self.marginal - counts), -(reach := _reach(counts)), reach
        )
        return TableMeans(means.reshape(*shape, -1))

    def split(self, stats: TableMeans, rng: np.random.Generator) -> tuple[TableMeans, TableMeans]:
        """Both lean a little to the average row, so that a zero can recover."""
        means = stats.means + 0.1 * np.clip(self.marginal - stats.means, -1, 1)
        step = means * rng.uniform(-0.7, 0.7, means.shape)
        step *= np.minimum(1, ratio(_reach(means), 0.7 * means))
        return TableMeans(means + step), TableMeans(means - step)

    @property
    def simplex_offsets(self) -> Array | None:
        """Where each set of values that sums to 1 begins; None if they are rates."""
        return np.zeros(1, int)

    def scores(self, params: TableParams, degenerate: Array) -> Scores:
        if len(self.parameters) > 1:  # so they are not just the cells' probabilities or rates
            return super().scores(params, degenerate)
        smoothed = self.alpha > DEFAULT_ALPHA or self.prior  # the default only keeps logs finite
        return TableScores(self, params.values[0], smoothed)

    def with_prior_of(self, calibrated: Self) -> Self:
        return replace(self, marginal=calibrated.marginal)

    def _labels(self, columns: list[Any]) -> list[Label]:
        return [(column, "probability", None) for column in columns]

    def estimates(
        self, params: TableParams, columns: list[Any]
    ) -> dict[str, tuple[list[Label], Array]]:
        if len(self.parameters) > 1:
            return super().estimates(params, columns)
        return {self.parameters[0]: (self._labels(columns), params.values[0])}
