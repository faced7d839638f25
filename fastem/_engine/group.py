"""A column group: some columns, and the family of distributions that models them.

This is all that the other layers know of a family. Only the abstract methods are needed for a fit.

A group's parameters and statistics are NamedTuples of (models, components, ...) float64 arrays.
Statistics are averages over a component's rows; the mixture holds the counts beside them. So that
an iteration sets nothing up, each stage is made once for arrays that last, and then works in place
on the models that are `live`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from fastem._engine.scores import Label, Scores
from fastem._kernels.runtime.threads import Stage
from fastem._kernels.tile import Steps, Workspace
from fastem._sources import Chunk, Source
from fastem._sources.batch import Batch
from fastem._sources.stream import Stream
from fastem._types import Array

LARGEST = 1e140
"""The largest number whose square can still be summed."""

TILE_BYTES = 8192
"""Of one column, unless a family asks for less to stay in cache, or for more to spread a cost."""

SEED_SHARE = 0.3
"""Of a start's statistics that come from its seed. The rest are the average row's."""


class OutOfRange(Exception):
    """Some cell is infinite or beyond `LARGEST`. Whoever holds the source can say which."""


class Unsupported(NotImplementedError, ValueError):
    """A family lacks one of the optional abilities."""


class Plan(Protocol):
    """Parameters in the form that the tile driver reads."""

    constants: Array  # the part of each component's log density that is the same for all rows
    n_sums: int

    @property
    def packers(self) -> list[Stage]:
        """They read the parameters afresh."""

    def suits(self) -> bool:
        """Whether this form suits the parameters that were last packed."""

    def steps(self, part: Any, space: Workspace, at: int | None, /) -> Steps: ...


class Vectors(NamedTuple):
    """Where a group's coordinates are, in the vectors that acceleration works on."""

    vectors: Array  # (models, vectors, components, coordinates)
    at: int  # the first of them
    status: Array  # of each model's ascent
    shares: Array  # (models, components): of the rows, at the trial
    n_rows: float  # the observations that those are shares of
    allowed: Array  # (models, components): how much of the move BEYOND the EM step each can bear


class Extrapolation(NamedTuple):
    """A group's share of an accelerated step."""

    locate: Stage  # fills the trial's IMAGE, and its GRADIENT: information times step
    adjust_step: Stage  # such as by lowering `allowed`, where a component would become invalid
    statistics: Callable[[], Any]  # at the trial's POSITION


class Cost(NamedTuple):
    """Rough sizes for one model, which set the sizes of blocks and samples."""

    operations: float  # for each row
    n_sums: int
    row_bytes: int
    tile_bytes: int = TILE_BYTES
    pair: float = math.inf  # operations for a row and one component on its shortlist


class Coarsening(NamedTuple):
    """A group with far fewer parameters, which tells components apart nearly as well."""

    group: Any
    rows: Callable[[Any], Any]  # turns a part of a batch into its own
    params: Callable[[Any], Any]  # turns its parameters into those with the same posteriors


def internal(default: Any = None) -> Any:
    """A field that the estimator or the data fills in, and that users never see."""
    return field(default=default, repr=False, kw_only=True)


@dataclass(frozen=True, kw_only=True, eq=False)
class Group(ABC):
    names: tuple[str, ...] = internal(())  # of its columns, ready for messages
    fixed: frozenset[str] = internal(frozenset())
    levels: tuple[Array, ...] = internal(())  # of columns that are read as categories

    Params: ClassVar[Any]
    role: ClassVar[str]
    """How its columns are read: as "numbers", "categories" or "counts"."""
    learnt: ClassVar[tuple[str, ...]]
    """Its fields that come from the data, as opposed to the user's settings."""
    continuous: ClassVar[bool] = False
    """Whether its part is a matrix of measurements, between whose rows distance makes sense."""
    compositional: ClassVar[bool] = False
    """Whether its part is sparse counts that share out a total, with a parameter for each."""
    audited: ClassVar[bool] = False
    """Whether it runs a user's code, whose results are then checked at every step."""

    @property
    def title(self) -> str:
        return type(self).__name__

    # Arguments and attributes. `spelling` turns a key into the name that the user knows it by.

    parameters: ClassVar[tuple[str, ...]]
    """The keys of its entry in `params_`."""
    support: ClassVar[tuple[str, ...]] = ()
    """The other keys that `restored` reads. They say what values the columns can take."""
    fixable: ClassVar[Mapping[str, str]] = {}
    """For each name allowed in `fixed`, the key of its starting argument."""

    @property
    def conditions(self) -> tuple[str | int, ...]:
        """Columns that it reads, after its own, but does not model."""
        return ()

    def bound(self, names: tuple[str, ...], fixed: frozenset[str], estimator: Any) -> Self:
        """The family on these columns, with the settings among the estimator's arguments."""
        return replace(self, names=names, fixed=fixed)

    def initial(self, values: Mapping[str, Any], spelling: str, k: int) -> dict[str, Array]:
        """Starting `values`, as fields of one model's parameters."""
        return {}

    @abstractmethod
    def published(self, params: Any) -> dict[str, Any]:
        """The first model's parameters, in their public shapes."""

    @abstractmethod
    def restored(self, values: Mapping[str, Any], spelling: str, k: int) -> tuple[Self, Any]:
        """The group and its parameters, from `published` values that a user may have edited."""

    def absent(self, values: Mapping[str, Any]) -> list[str]:
        """The keys that `restored` needs, but that `values` lacks."""
        return [key for key in (*self.parameters, *self.support) if key not in values]

    def width(self, values: Mapping[str, Any]) -> int:
        """How many columns `published` values are for."""
        return int((1, *np.shape(values[self.parameters[0]]))[-1])

    # Getting to know the data

    def with_found_levels(
        self, chunks: Stream[Chunk], source: Source, columns: tuple[int, ...], n_threads: int
    ) -> Self:
        """Asked of a group that reads categories, before any row is encoded."""
        return self

    @abstractmethod
    def encode(
        self, chunk: Chunk, source: Source, columns: tuple[int, ...], n_threads: int
    ) -> tuple[Any, Array | None]:
        """Its part of a `Batch`, and the rows' constants, from a chunk of its own columns."""

    @abstractmethod
    def survey(self, total: Any, part: Any, weights: Array | None, n_threads: int) -> Any:
        """Exact facts about the rows so far, from those of the earlier ones, which may be changed
        or be None. `merge_surveys` combines those of partitions."""

    merge_surveys: ClassVar[Any] = np.add

    @abstractmethod
    def calibrated(self, survey: Any, n_rows: int, sample: Any, weights: Array) -> Self:
        """The group with its scales and floors set, or an error if it has no fit to this data."""

    @property
    def learns_more(self) -> bool:
        """Whether its settings need facts that `calibrated` would otherwise skip."""
        return False

    def calibrated_like(self, other: Self) -> Self:
        """This group's settings, with what `other` has learnt about the same columns."""
        return replace(self, **{name: getattr(other, name) for name in self.learnt})

    @abstractmethod
    def adapted(self, survey: Any, part: Any, batch: Batch) -> Self:
        """The group made ready for one more batch of a stream, of which `part` is its own."""

    def with_new_levels(
        self, chunks: Stream[Chunk], source: Source, columns: tuple[int, ...], n_threads: int
    ) -> tuple[Self, Callable[[Any], Any]]:
        """The group with room for a stream's new levels, and what widens its values to match."""
        return self, lambda values: values

    def for_sample(self, part: Any, n_rows: int) -> tuple[Self, Any]:
        """The group and the part to use on a sample of the rows."""
        return self, part

    def rearranger(self, index: int, sample: Batch, n_rows: int) -> Any:
        """A function that sorts or collapses a window of rows to make passes quicker, if any.
        `index` is the place of this group's part."""
        return None

    def size_limit(self) -> tuple[str | None, str]:
        """The limit that it passes, if any, and a way to make it smaller."""
        return None, ""

    def check_bounded(self, n_rows: int) -> None:
        """Refuse rows on which its likelihood, alone, has no maximum."""
        return

    # The E step

    @abstractmethod
    def cost(self, k: int) -> Cost: ...

    @abstractmethod
    def blank(self, n_models: int, k: int) -> Any:
        """Room for parameters."""

    @abstractmethod
    def blank_statistics(self, n_models: int, k: int) -> Any: ...

    @abstractmethod
    def plan(self, params: Any, live: Array, dtype: np.dtype[Any], pooled: bool) -> Plan: ...

    def gathering_plan(self, params: Any, live: Array, dtype: np.dtype[Any]) -> Plan:
        """One whose steps take any rows, and one component. It is needed if `Cost.pair` is."""
        raise self.lacks("use shortlists")

    @abstractmethod
    def collector(
        self, plan: Any, params: Any, sums: Array, at: int, stats: Any, live: Array
    ) -> Stage:
        """Fills `stats` from the cells of `sums` that start `at`."""

    @abstractmethod
    def merge(self, a: Any, b: Any, share: Array) -> Any:
        """The statistics of two sets of rows, of which the second has `share` of the weight."""

    def float32_check(self, params: Any, live: Array) -> Callable[[], bool]:
        """Says whether float32 tiles suit `params`."""
        return lambda: False

    def bears_rounding(self, params: Any) -> bool:
        """Whether its rows could be rounded to float32 without moving this fit."""
        return False

    def pools(self, k: int, n_rows: int) -> bool:
        """Whether it is worth trying to have all components work about one point."""
        return False

    def rounding_checks(
        self, stats: Any, dtype: np.dtype[Any], spoilt: Array, live: Array, n_threads: int
    ) -> Iterable[Stage]:
        """Each sets `spoilt[0]` if rounding has cost `stats` so much that the pass must be
        repeated."""
        return ()

    def recentre(self, plan: Any, stats: Any) -> None:
        """Make a float64 plan ready to repeat the pass that gave spoilt `stats`."""
        return

    def with_gaps(self, gaps: bool) -> Self:
        """A `continuous` group, with or without the slower steps that allow missing cells."""
        return self

    def gap_order(self, part: Any) -> Array:
        """An order of a `continuous` group's rows that makes those steps quicker."""
        return np.arange(len(part))

    # The M step

    @abstractmethod
    def maximiser(
        self, out: Any, previous: Any, live: Array, n_threads: int
    ) -> Callable[[Any, Array], None]:
        """The M step, from statistics and counts into `out`. `previous` parameters, if any, serve
        empty components and `fixed`."""

    @property
    def monotone(self) -> bool:
        """Whether its M step is exact, so that EM cannot lower the objective."""
        return True

    @property
    def has_prior(self) -> bool:
        return False

    def log_prior(self, params: Any) -> Array:
        return np.zeros(len(params[0]))

    @property
    def generative(self) -> bool:
        """Whether its parameters alone say what its rows are like, as `expected` needs."""
        return True

    def expected(self, params: Any) -> Any:
        """The statistics of rows drawn from `params`."""
        raise self.lacks("go on by partial_fit from its parameters alone. Use warm_start=True")

    # Acceleration

    def accelerates(self, k: int) -> bool:
        return True

    @abstractmethod
    def extrapolation(
        self, places: Vectors, stats: Any, trial: Any, best: Any, live: Array, n_threads: int
    ) -> Extrapolation:
        """In coordinates in which EM's path is nearly straight. `stats` are those at `trial`."""

    @property
    @abstractmethod
    def n_coordinates(self) -> int:
        """For each component."""

    # Starts

    @abstractmethod
    def around(self, rows: Any, shape: tuple[int, int]) -> Any:
        """Statistics of broad components, one around each of these rows."""

    def seeded(
        self, sample: Batch, seeds: Array, kind: str, rng: np.random.Generator, n_threads: int
    ) -> tuple[Array, Any]:
        """Better (starts, components) `seeds` if it knows any, and statistics `around` them.
        `sample` holds only this group's part, and `kind` is `init_params`."""
        return seeds, self.around(sample.parts[0][seeds.ravel()], seeds.shape)

    @abstractmethod
    def split(self, stats: Any, rng: np.random.Generator) -> tuple[Any, Any]:
        """Two random halves of each component."""

    @property
    def coupled(self) -> bool:
        """Whether components share parameters, so that splitting one alone shows little."""
        return False

    def coarser(self, k: int) -> Coarsening | None:
        """What to search with, if this group is too large."""
        return None

    def narrowed(self, stats: Any, parent: Any, factor: Array) -> Any:
        """`stats` from `around`, spread `factor` times as widely as `parent`."""
        return stats

    def floored(self, params: Any) -> Array | bool:
        """The components for which a floor binds."""
        return False

    def collapsed(self, params: Any, sizes: Array) -> Array | bool:
        """The components that owe their likelihood to being narrow on a handful of rows."""
        return False

    def without_spikes(
        self, params: Any, weights: Array, fallen: Array
    ) -> tuple[Any, Array | bool]:
        """Parameters that get no credit for being narrower than the data can show, by which to
        compare fits; and the components that they change. `fallen` ones get no credit for
        their shape at all."""
        return params, False

    # The fitted model

    @abstractmethod
    def n_parameters(self, k: int) -> int: ...

    @abstractmethod
    def n_observed(self, part: Any) -> Array:
        """How many of each row's cells are not missing."""

    def moments(self, params: Any) -> tuple[Array, Array]:
        """A `continuous` group's (k, d) means, and its covariances or only their diagonals."""
        raise self.lacks("be drawn")

    def cautions(self, params: Any, sizes: Array) -> Iterator[str]:
        """What to warn of, in one model whose components hold so many rows."""
        return iter(())

    def check_densities(self, params: Any, part: Any) -> None:
        """Refuse rows whose density is not a number."""
        return

    def sample(self, params: Any, labels: Array, rng: np.random.Generator) -> Any:
        """One row from each labelled component of the first model: a matrix, or a list of
        columns."""
        raise self.lacks("sample")

    def impute(self, predictor: Any, index: int, chunk: Chunk, batch: Batch, n_threads: int) -> Any:
        """Likewise, its columns with their missing cells filled. It is group `index`."""
        raise self.lacks("impute")

    def scores(self, params: Any, degenerate: Array) -> Scores:
        """What standard errors need."""
        raise self.lacks("give standard errors")

    def with_prior_of(self, calibrated: Self) -> Self:
        """A prior's defaults come from the data, and a fitted model does not keep them."""
        return calibrated

    def estimates(self, params: Any, columns: list[Any]) -> dict[str, tuple[list[Label], Array]]:
        """For each of `parameters`, labels and (components, values) in the order of `scores`."""

        def labels(key: str, shape: tuple[int, ...]) -> list[Label]:
            if shape == (len(columns),):
                return [(column, key, None) for column in columns]
            return [(None, key, ", ".join(map(str, at)) or None) for at in np.ndindex(shape)]

        arrays = self.published(params).items()
        return {key: (labels(key, a.shape[1:]), a.reshape(len(a), -1)) for key, a in arrays}

    def shaped(self, key: str, errors: Array, k: int) -> Any:
        """Values in the order of `estimates`, in their public shape."""
        return errors

    def lacks(self, ability: str) -> Unsupported:
        return Unsupported(f"A model with the family {self.title} cannot {ability}.")
