"""What a family of distributions supplies. Passes, EM, the start search and prediction are written
once, against this.

A family's parameters and statistics are NamedTuples of (models, components, ...) float64 arrays.
Statistics are averages over a component's rows; the mixture holds the counts beside them.

An iteration allocates nothing and sets nothing up. So a family *binds* each stage of it, once, to
arrays that last, and the stage then works in place on the models that are `live`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from fastem._kernels.tile import Steps, Workspace
from fastem._sources import Chunk, Table
from fastem._sources.batch import Batch
from fastem._types import Array


class Form(NamedTuple):
    """How a pass does its arithmetic. Each form but `EXACT` is quicker, and suits some models."""

    dtype: np.dtype[Any]
    pooled: bool  # whether Gaussian components all work about one point


EXACT = Form(np.dtype(np.float64), False)


class Plan(Protocol):
    """Parameters in the form that the tile driver reads."""

    constants: Array  # the part of each component's log density that is the same for all rows
    n_sums: int

    def pack(self) -> bool:
        """Read the parameters afresh, and say whether this form suits them."""

    def steps(self, part: Any, space: Workspace, at: int | None, /) -> Steps: ...


class Chart(NamedTuple):
    """A family's coordinates in the vectors that acceleration works on."""

    vectors: Array  # (models, vectors, components, coordinates)
    at: int  # the first of them
    shares: Array  # (models, components): of the rows, at the trial
    allowed: Array  # (models, components): how much of the move BEYOND the EM step each can bear


class Navigator(NamedTuple):
    locate: Callable[[], None]  # fills the trial's IMAGE, and its GRADIENT: information times step
    rein: Callable[[], None]  # lowers `allowed`, where a component would become invalid
    statistics: Callable[[], Any]  # at the trial's POSITION


class Cost(NamedTuple):
    """Rough sizes for one model, which set the sizes of blocks and samples."""

    operations: float  # for each row
    n_sums: int
    row_bytes: int
    tile_bytes: int = 8192  # of one column; tables like long tiles, in which their cells recur


class Coarsening(NamedTuple):
    """A family with far fewer parameters, which tells components apart nearly as well."""

    family: Any
    rows: Callable[[Any], Any]  # turns a part of a batch into its own
    params: Callable[[Any], Any]  # turns its parameters into those with the same posteriors


@dataclass(frozen=True, kw_only=True, eq=False)
class Family(ABC):
    names: tuple[str, ...]  # of its columns, ready for messages
    fixed: frozenset[str] = frozenset()

    Params: ClassVar[Any]
    reads: ClassVar[str]
    """The field of a `Request` that its columns go in."""
    learnt: ClassVar[tuple[str, ...]]
    """Its fields that come from the data, as opposed to the user's settings."""

    # Getting to know the data

    @abstractmethod
    def encode(
        self, chunk: Chunk, table: Table, columns: tuple[int, ...], n_threads: int
    ) -> tuple[Any, Array | None]:
        """Its part of a `Batch`, and the rows' constants."""

    @abstractmethod
    def survey(self, part: Any, n_threads: int) -> Array:
        """Exact facts about some rows, which `merge_surveys` combines."""

    merge_surveys: ClassVar[Any] = np.add

    @abstractmethod
    def calibrated(self, survey: Array, n_rows: int, sample: Any, weights: Array) -> Self:
        """The family with its scales and floors set, or an error if it has no fit to this data."""

    def calibrated_like(self, other: Self) -> Self:
        """This family's settings, with what `other` has learnt about the same columns."""
        return replace(self, **{name: getattr(other, name) for name in self.learnt})

    @abstractmethod
    def adapted(self, survey: Array, part: Any, batch: Batch) -> Self:
        """The family made ready for one more batch of a stream, of which `part` is its own."""

    def for_sample(self, part: Any, n_rows: int) -> tuple[Self, Any]:
        """The family and the part to use on a sample of the rows."""
        return self, part

    @abstractmethod
    def n_observed(self, part: Any) -> Array:
        """How many of each row's cells are not missing."""

    # The E and M steps

    @abstractmethod
    def cost(self, k: int) -> Cost: ...

    @abstractmethod
    def blank(self, n_models: int, k: int) -> Any:
        """Room for parameters."""

    @abstractmethod
    def blank_statistics(self, n_models: int, k: int) -> Any: ...

    def float32_check(self, params: Any, live: Array) -> Callable[[], bool]:
        """Says whether float32 tiles suit `params`."""
        return lambda: False

    def pools(self, k: int, n_rows: int) -> bool:
        """Whether a pooled form is worth trying."""
        return False

    @abstractmethod
    def plan(self, params: Any, live: Array, form: Form) -> Plan: ...

    @abstractmethod
    def collector(
        self, plan: Any, params: Any, sums: Array, at: int, stats: Any, live: Array
    ) -> Callable[[], None]:
        """Fills `stats` from the cells of `sums` that start `at`."""

    def rounding_check(
        self, stats: Any, form: Form, live: Array, n_threads: int
    ) -> Callable[[], bool]:
        """Says whether `stats` are sound, or so spoilt that the pass must be repeated."""
        return lambda: True

    def recentre(self, plan: Any, stats: Any) -> None:
        """Make an `EXACT` plan ready to repeat the pass that gave spoilt `stats`."""
        return

    @abstractmethod
    def maximiser(
        self, out: Any, previous: Any, live: Array, n_threads: int
    ) -> Callable[[Any, Array], None]:
        """The M step, from statistics and counts into `out`. `previous` parameters, if any, serve
        empty components and `fixed`."""

    @property
    @abstractmethod
    def has_prior(self) -> bool: ...

    @abstractmethod
    def log_prior(self, params: Any) -> Array: ...

    @abstractmethod
    def merge(self, a: Any, b: Any, share: Array) -> Any:
        """The statistics of two sets of rows, of which the second has `share` of the weight."""

    @abstractmethod
    def expected(self, params: Any) -> Any:
        """The statistics of rows drawn from `params`."""

    # Acceleration

    def accelerates(self, k: int) -> bool:
        return True

    @abstractmethod
    def navigator(
        self, chart: Chart, stats: Any, trial: Any, kept: Any, live: Array, n_threads: int
    ) -> Navigator:
        """In coordinates in which EM's path is nearly straight. `stats` are those at `trial`."""

    @property
    @abstractmethod
    def n_coordinates(self) -> int:
        """For each component."""

    # Starts

    @abstractmethod
    def around(self, rows: Any, shape: tuple[int, int]) -> Any:
        """Statistics of broad components, one around each of these rows."""

    @abstractmethod
    def split(self, stats: Any, rng: np.random.Generator) -> tuple[Any, Any]:
        """Two random halves of each component."""

    def coarser(self, k: int) -> Coarsening | None:
        """What to search with, if this family is too large."""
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

    # The fitted model

    @abstractmethod
    def n_parameters(self, k: int) -> int: ...

    @abstractmethod
    def sample(self, params: Any, labels: Array, rng: np.random.Generator) -> Any:
        """One row from each labelled component of the first model: a matrix, or a list of
        columns."""

    def rearranger(self, sample: Batch, n_rows: int) -> Any:
        """A function that sorts or collapses a window of rows to make passes quicker, if any."""
        return None
