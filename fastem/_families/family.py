"""What a family of distributions supplies. Passes, EM, the start search and prediction are written
once, against this.

A family's parameters and statistics are NamedTuples of (models, components, ...) float64 arrays.
Statistics are averages over a component's rows; the mixture holds the counts beside them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from fastem._kernels.tile import Steps, Workspace
from fastem._sources import Chunk, Table
from fastem._sources.batch import Batch
from fastem._types import Array


class Plan(Protocol):
    """Parameters packed for the tile driver."""

    constants: Any  # the part of each component's log density that is the same for all rows

    @property
    def n_sums(self) -> int: ...

    def steps(self, part: Any, space: Workspace, at: int | None, /) -> Steps: ...


class Cost(NamedTuple):
    """Rough sizes for one model, which set the sizes of blocks and samples."""

    operations: float  # for each row
    n_sums: int
    row_bytes: int
    tile_bytes: int = 8192  # of one column; tables like long tiles, in which their cells recur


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
        self, chunk: Chunk, table: Table, columns: tuple[int, ...]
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
    def plan(self, params: Any, dtype: np.dtype[Any], previous: Any = None) -> Plan:
        """`previous` are statistics of the same pass that proved `inexact`."""

    @abstractmethod
    def statistics(self, plan: Any, sums: Array, counts: Array) -> Any: ...

    def suits_float32(self, params: Any) -> bool:
        return False

    def inexact(self, plan: Any, stats: Any, dtype: np.dtype[Any]) -> bool:
        """Whether rounding has spoilt the statistics, so that the pass must be repeated."""
        return False

    @abstractmethod
    def maximise(self, stats: Any, counts: Array, previous: Any, n_threads: int = 1) -> Any:
        """The M step. `previous` parameters, if any, serve empty components and `fixed`."""

    @abstractmethod
    def log_prior(self, params: Any) -> Array | float: ...

    @abstractmethod
    def merge(self, a: Any, b: Any, share: Array) -> Any:
        """The statistics of two sets of rows, of which the second has `share` of the weight."""

    @abstractmethod
    def expected(self, params: Any) -> Any:
        """The statistics of rows drawn from `params`."""

    # Acceleration

    @abstractmethod
    def to_vector(self, stats: Any) -> Array:
        """(models, components, coordinates), in which EM's path is nearly straight."""

    @abstractmethod
    def from_vector(self, vector: Array) -> Any: ...

    @abstractmethod
    def gradient(self, params: Any, step: Array) -> Array:
        """A component's gradient for each of its rows, from its EM step: information times step."""

    def overshoots(self, params: Any, beyond: Array, n_threads: int) -> Array | bool:
        """Which models would become invalid if they went `beyond` their EM step, in coordinates."""
        return False

    # Starts

    @abstractmethod
    def around(self, rows: Any, shape: tuple[int, int]) -> Any:
        """Statistics of broad components, one around each of these rows."""

    @abstractmethod
    def split(self, stats: Any, rng: np.random.Generator) -> tuple[Any, Any]:
        """Two random halves of each component."""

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
