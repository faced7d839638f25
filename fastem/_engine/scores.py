"""What a group supplies for standard errors: its scores and curvature within each component.

They are taken along local coordinates, which are linear in the parameters and scaled so that one
row carries about one unit of information. The data's offsets and units therefore never enter.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from fastem._types import Array

FIXED = "fixed"
BOUNDARY = "on the boundary"
FLOORED = "variance at its floor"
EMPTY = "empty component"
UNIDENTIFIED = "not identified"
NO_MAXIMUM = "not at a maximum"

Label = tuple[Any, str, Any]
"""A parameter's column, kind and level."""


class Evidence(NamedTuple):
    """One component's sums over the rows, along one group's coordinates."""

    rows: float
    gradient: Array
    tally: Array  # from `Scores.fill`


class Penalty(NamedTuple):
    """The derivatives of a log prior."""

    gradient: Array | float = 0.0
    curvature: Array | float = 0.0  # minus the second derivative


class Readout(NamedTuple):
    """How some of a parameter's values follow from one component's coordinates."""

    key: str  # among the group's `parameters`
    jacobian: Any  # (values, coordinates), dense or sparse, in `units`; None if they are fixed
    units: Array
    reasons: Array  # for each value, why it can have no error, or ""
    shared: bool = False  # by all components


class Scores(ABC):
    size: int
    """How many coordinates a component has."""
    n_shared: int = 0
    """How many of them, at the end, are the same for all components."""
    scratch: int
    """Roughly how many more numbers `fill` holds for each row and component."""

    def sparse_map(self) -> Any:
        """If the scores are a linear map of sparse counts, each component's matrix."""
        return None

    @abstractmethod
    def fill(self, part: Any, shares: Array, out: Array) -> Array:
        """Write the scores to `out`, (components, size, rows). Return whatever else the curvature
        needs, for each component, summed over the rows with weights `shares`."""

    @abstractmethod
    def curvature(self, c: int, evidence: Evidence) -> Array:
        """Minus the second derivative of component c's log density, summed over the rows."""

    @abstractmethod
    def penalty(self, c: int, evidence: Evidence) -> Penalty: ...

    @abstractmethod
    def held(self, evidence: list[Evidence], slopes: Array, information: Array) -> Array:
        """(components, size): the coordinates that are not free to move both ways, given the
        objective's first derivative along each, and minus its second."""

    @abstractmethod
    def readouts(self, c: int, held: Array) -> Iterator[Readout]:
        """`held` is component c's row of the above."""


def because(reason: str, where: Array) -> Array:
    return np.where(where, reason, "").astype(object)


def simplex_moves(values: Array, offsets: Array) -> tuple[Array, Any]:
    """The free cells of sets that each sum to 1, and the (cells, free cells) Jacobian."""
    sets = np.split(values, offsets[1:])
    largest = np.repeat(offsets + [s.argmax() for s in sets], [len(s) for s in sets])
    free = np.flatnonzero(largest != np.arange(len(values)))
    roots, columns = np.sqrt(values[free]), np.arange(len(free))
    places = np.r_[free, largest[free]], np.r_[columns, columns]
    return free, csr_array((np.r_[roots, -roots], places), (len(values), len(free)))
