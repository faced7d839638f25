"""The group for a user's family. It needs no more than the four methods, because statistics that
are sums can be blended, and so give starts, splits and accelerated steps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastem import _checks as check
from fastem._engine.group import (
    LARGEST,
    SEED_SHARE,
    TILE_BYTES,
    Cost,
    Extrapolation,
    Group,
    OutOfRange,
    Vectors,
    internal,
)
from fastem._kernels.acceleration import BEST, BEYOND, IMAGE
from fastem._kernels.callbacks import python_steps
from fastem._kernels.driver import COUNTS
from fastem._kernels.runtime.blas import one_blas_thread
from fastem._kernels.runtime.threads import Stage
from fastem._kernels.secants import GRADIENT, POSITION
from fastem._kernels.tile import Steps, Workspace, frozen
from fastem._sources import Chunk, Source
from fastem._sources.batch import Batch
from fastem._trees import live_index, ratio
from fastem._types import Array
from fastem.families.base import Family
from fastem.families.custom.calls import Calls, flattened, named, shapes_of, size_of

_EXAMPLES = 256  # rows whose own statistics show how statistics vary
_WHITENED = 128  # statistics; more are only standardised, as the examples cannot span them
_TILE_CELLS = 1 << 16  # rows times components: enough to spread the cost of calling Python
_HANDFUL = 5  # rows, at most, that a start's component is fitted to, or a spike sits on
_SMOOTHING = 1e-10  # average rows added to each component, so that a rare cell is never all 0
_ROOM = 0.9  # of the way to a statistic's bound, that an accelerated step may go


class Values(NamedTuple):
    values: Array  # (models, components, values): parameters, or averages of statistics


def _check_range(survey: Array) -> None:
    if np.isinf(survey).any():
        raise OutOfRange


class _Plan:
    def __init__(self, calls: Calls, params: Array) -> None:
        self._calls, self._params, self.constants = calls, params, np.zeros(params.shape[:2])
        self.n_sums = params.shape[1] * size_of(calls.stat_shapes)
        self.packers: list[Stage] = []

    def suits(self) -> bool:
        return True

    def steps(self, part: Array, space: Workspace, at: int | None) -> Steps:
        calls, params, X = self._calls, self._params, frozen(part)

        def log_density(model: int, rows: slice) -> Array:
            """The driver would pass over NaN, so such a row is made impossible."""
            logs = calls.log_density(X[rows], params[model])
            if logs.max() < np.inf:
                return logs
            return np.where((logs < np.inf).all(axis=1, keepdims=True), logs, -np.inf)

        def statistics(model: int, rows: slice, resp: Array) -> Array:
            return calls.statistics(X[rows], resp, params[model]).ravel()

        return python_steps(log_density, statistics, params.shape[1], self.n_sums, space, at)


@dataclass(frozen=True, eq=False)
class Custom(Group):
    family: Family
    calls: Calls = internal()
    marginal: Array = internal()  # the statistics of all rows
    examples: Array = internal()  # (rows, statistics)

    Params: ClassVar[Any] = Values
    role: ClassVar = "numbers"
    learnt: ClassVar = ("calls", "marginal", "examples")
    audited: ClassVar = True

    def __getstate__(self) -> dict[str, Any]:
        """The `examples` would give rows away, and only the process that fits needs them."""
        return vars(self) | {"examples": None}

    @property
    def title(self) -> str:
        return type(self.family).__name__

    @property
    def parameters(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self.calls.param_shapes) if self.calls else ()

    def published(self, params: Values) -> dict[str, Any]:
        return named(params.values[0], self.calls.param_shapes)

    def restored(self, values: Mapping[str, Any], spelling: str, k: int) -> tuple[Self, Any]:
        shapes = shapes_of(values, what := spelling.removesuffix('["{}"]'))
        params = check.array(what, matrix := flattened(values, shapes, k, what), matrix.shape)
        return replace(self, calls=Calls(self.family, shapes, {})), Values(params[None])

    def encode(
        self, chunk: Chunk, source: Source, columns: tuple[int, ...], n_threads: int
    ) -> tuple[Array, None]:
        return np.asarray(chunk.numbers, np.float64), None

    def survey(self, total: Any, part: Array, weights: Array | None, n_threads: int) -> Array:
        """The statistics of one component that holds every row."""
        if (np.abs(part) > LARGEST).any():
            return np.full(1, np.inf)
        X, calls = frozen(part), Calls.of_statistics(self.family, frozen(part[:_EXAMPLES]))
        own = calls.finite("statistics", calls.statistics(X, np.ones((len(X), 1)), None), X)[0]
        return own if total is None else total + own

    def calibrated(self, survey: Array, n_rows: int, sample: Array, weights: Array) -> Self:
        _check_range(survey)
        group = replace(self, calls=Calls.probed(self.family, frozen(sample), survey[None], n_rows))
        return replace(group, marginal=survey / n_rows, examples=group._of_each(sample[:_EXAMPLES]))

    def adapted(self, survey: Array, part: Array, batch: Batch) -> Self:
        _check_range(survey)
        return self

    def _of_each(self, rows: Array) -> Array:
        """Each row's own statistics, by giving it a component to itself."""
        pieces = (frozen(rows[at : at + _EXAMPLES]) for at in range(0, len(rows), _EXAMPLES))
        each = np.vstack([self.calls.statistics(X, np.eye(len(X)), None) for X in pieces])
        return self.calls.finite("statistics", each, rows)

    def n_observed(self, part: Array) -> Array:
        return np.count_nonzero(part == part, axis=1)

    @property
    def n_coordinates(self) -> int:
        return size_of(self.calls.stat_shapes) if self.calls else 0

    def cost(self, k: int) -> Cost:
        """As for a compiled family of its size, so that it gets as thorough a search."""
        d, tile_bytes = len(self.names), max(8 * _TILE_CELLS // k, 2 * TILE_BYTES)
        return Cost(
            k * (100 + 20 * d + 4 * self.n_coordinates),
            k * self.n_coordinates or 1,
            8 * d,
            tile_bytes,
        )

    def blank(self, n_models: int, k: int) -> Values:
        return Values(np.zeros((n_models, k, size_of(self.calls.param_shapes))))

    def blank_statistics(self, n_models: int, k: int) -> Values:
        return Values(np.zeros((n_models, k, self.n_coordinates)))

    def plan(self, params: Values, live: Array, dtype: np.dtype[Any], pooled: bool) -> _Plan:
        return _Plan(self.calls, params.values)

    def collector(
        self, plan: _Plan, params: Values, sums: Array, at: int, stats: Values, live: Array
    ) -> Stage:
        counts = sums[:, COUNTS : COUNTS + stats.values.shape[1], None]
        totals = sums[:, at : at + plan.n_sums].reshape(stats.values.shape)

        def collect() -> None:
            stats.values[live] = ratio(totals[live], counts[live])

        return collect

    def merge(self, a: Values, b: Values, share: Array) -> Values:
        return Values(a.values + share[..., None] * (b.values - a.values))

    def maximiser(
        self, out: Values, previous: Values | None, live: Array, n_threads: int
    ) -> Callable[[Values, Array], None]:
        def maximise(stats: Values, counts: Array) -> None:
            for m in np.flatnonzero(live):
                sums = stats.values[m] * counts[m, :, None] + _SMOOTHING * self.marginal
                values, empty = self.calls.maximise(sums, counts[m] + _SMOOTHING), counts[m] <= 0
                if previous:
                    empty |= (counts[m] < 0.5) & ~np.isfinite(values).all(axis=1)
                    values[empty] = previous.values[m, empty]
                out.values[m] = values

        return maximise

    @property
    def generative(self) -> bool:
        return False

    @cached_property
    def _whitener(self) -> Array:
        """W such that W W' inverts the statistics' covariance, which stands in for information."""
        centred = self.examples - self.examples.mean(axis=0)
        spreads = centred.std(axis=0)
        varies = spreads > 1e-12 * np.abs(self.examples).max(axis=0)
        scales = ratio(varies * 1.0, spreads)
        if len(scales) > _WHITENED:
            return scales
        with one_blas_thread(_EXAMPLES):
            _, lengths, axes = np.linalg.svd(centred * scales / len(centred) ** 0.5, False)
        return scales[:, None] * axes.T / np.maximum(lengths, 1e-4)

    def extrapolation(
        self, places: Vectors, stats: Values, trial: Any, best: Any, live: Array, n_threads: int
    ) -> Extrapolation:
        own = places.vectors[..., places.at : places.at + self.n_coordinates]
        whitener = self._whitener
        positive = self.examples.min(axis=0) >= 0
        fractions = positive & (self.examples.max(axis=0) <= 1)

        def locate() -> None:
            models = live_index(live)
            own[models, IMAGE] = image = stats.values[models]
            step = (image - own[models, POSITION]) * places.shares[models, :, None]
            whole = whitener.ndim == 2
            own[models, GRADIENT] = step @ whitener @ whitener.T if whole else step * whitener**2

        def limit_step() -> None:
            """Statistics that are positive, or fractions, in every row must stay so."""
            image, move = own[:, BEST + IMAGE], own[:, BEYOND]
            room = np.where(move < 0, image, 1 - image)
            bounded = np.where(move < 0, positive, fractions & (move > 0)) & (room >= 0)
            reach = np.where(bounded, _ROOM * ratio(room, np.abs(move)), np.inf)
            np.minimum(places.allowed, reach.min(axis=2), out=places.allowed)

        return Extrapolation(locate, limit_step, lambda: Values(own[:, POSITION]))

    def around(self, rows: Array, shape: tuple[int, int]) -> Values:
        means = self.marginal + SEED_SHARE * (self._of_each(rows) - self.marginal)
        return Values(means.reshape(*shape, -1))

    def seeded(
        self, sample: Batch, seeds: Array, kind: str, rng: np.random.Generator, n_threads: int
    ) -> tuple[Array, Values]:
        """A few rows for each component, since one cannot show a slope or a spread, and from much
        to very little of all the rest."""
        n, k = seeds.shape
        picks = rng.integers(sample.size, size=(n, k, _HANDFUL))
        picks[..., 0] = seeds
        used = np.arange(_HANDFUL) <= rng.integers(_HANDFUL, size=(n, 1, 1))
        each = self._of_each(sample.parts[0][picks.ravel()]).reshape(*picks.shape, -1)
        few = (each * (used / used.sum(axis=2, keepdims=True))[..., None]).sum(axis=2)
        rest = (1 - SEED_SHARE) * 10 ** (-3 * rng.random((n, k, 1)) ** 2)
        return seeds, Values(rest * self.marginal + (1 - rest) * few)

    def narrowed(self, stats: Values, parent: Values, factor: Array) -> Values:
        row = self.marginal + (stats.values - self.marginal) / SEED_SHARE
        return self.merge(Values(row), parent, np.minimum(factor**2, 1 - SEED_SHARE))

    def split(self, stats: Values, rng: np.random.Generator) -> tuple[Values, Values]:
        """Each half leans towards a random row."""
        leanings = self.examples[
            rng.integers(len(self.examples), size=(2, *stats.values.shape[:2]))
        ]
        first, second = 0.9 * stats.values + 0.1 * leanings
        return Values(first), Values(second)

    def collapsed(self, params: Values, sizes: Array) -> Array:
        return sizes < min(self.n_parameters(1), _HANDFUL) + 0.5

    def n_parameters(self, k: int) -> int:
        n = self.family.n_parameters(k, len(self.names))
        return check.integer(f"The result of {self.title}.n_parameters", n, 0)

    def estimates(self, params: Values, columns: list[Any]) -> Any:
        """Nothing says that its values go with its columns, so they are only numbered."""
        return super().estimates(params, [])

    def check_densities(self, params: Values, part: Array) -> None:
        with np.errstate(all="ignore"):
            logs = self.calls.log_density(frozen(part), params.values[0])
        self.calls.finite("log_density", np.maximum(logs, 0), part)
