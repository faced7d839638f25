"""The tile: a few hundred rows, transposed so that SIMD runs across them and they stay in cache.

A family takes part in a pass through steps, each a closure that is called with one `Tile`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastem._kernels.runtime.closure import Closure
from fastem._kernels.runtime.jit import leaf
from fastem._kernels.target import CACHE_LINE, PAGE, for_workers, lanes_of, round_up
from fastem._types import Array

BITS = 1 / math.log(2)
"""Log densities in a tile are in bits: natural logarithms times this."""

WHITE_BITS = math.sqrt(BITS / 2)
"""Times this, a whitened value's square is in bits of log density."""

GRAIN = 8
"""A tile's width is a multiple of this many registers."""

RUN = 256
"""A survey sums runs of this many rows, so cut only at its multiples."""

_NEGLIGIBLE = {4: -30.0, 8: -60.0}
_SMALLEST = {4: -100.0, 8: -1000.0}  # just short of denormals


class Tile(NamedTuple):
    worker: int
    model: int
    components: Array  # to work on
    size: int  # live rows
    rows: Array  # the batch's row in each lane; lanes past `size` repeat a live row
    joint: Array  # a row for each of those: log densities, and then weighted responsibilities
    weights: Array  # (1, lanes): row weights, 0 past `size`
    sums: Array  # float64 sums of this block and model, zeroed by the driver


@leaf
def narrowed(tile: Tile, i: int, size: int, rows: Array, joint: Array) -> Tile:
    """The tile with only component i of its own, whose values are in the first row of `joint`."""
    own = tile.components[i : i + 1]
    return Tile(tile.worker, tile.model, own, size, rows, joint, tile.weights, tile.sums)


def _example(dtype: Any) -> Tile:
    joint, rows = np.empty((1, 1), dtype), np.empty(0, np.int64)
    return Tile(0, 0, rows, 0, rows, joint, joint, np.empty(0))


_EXAMPLES = {np.dtype(dtype): _example(dtype) for dtype in (np.float32, np.float64)}


class Workspace(NamedTuple):
    """The size of the tiles in one kernel call."""

    dtype: np.dtype[Any]
    n_workers: int
    lanes: int  # rows in a full tile
    cutoff: float  # in bits below a row's likeliest component; anything lower counts as zero
    may_screen: bool  # whether one family's densities alone decide what is under the cutoff
    errors: list[BaseException]  # raised by steps that call Python

    @classmethod
    def holding(
        cls,
        n_rows: int,
        dtype: np.dtype[Any],
        n_workers: int,
        *,
        faint: bool = False,
        may_screen: bool = False,
    ) -> Workspace:
        """Responsibilities that are lost in rounding count as zero, unless `faint` ones are
        wanted."""
        cutoff = (_SMALLEST if faint else _NEGLIGIBLE)[dtype.itemsize]
        lanes = round_up(n_rows, GRAIN * lanes_of(dtype))
        return cls(dtype, n_workers, lanes, cutoff, may_screen, [])

    def scratch(self, height: int) -> Array:
        """A `private` array whose rows hold the lanes and a margin.

        The margin takes two registers that start in the last lane. It is an odd number of cache
        lines, so that rows share no cache set.
        """
        pitch = self.lanes + 3 * CACHE_LINE // self.dtype.itemsize
        return self.private(height, pitch)

    def private(self, height: int, length: int, dtype: Any = None) -> Array:
        return for_workers(self.n_workers, height, length, dtype or self.dtype)

    def indices(self) -> Array:
        return np.zeros((self.n_workers, self.lanes + PAGE // 8), np.int64)

    def bind(self, function: Any, *bound: Any) -> Closure:
        return Closure(function, bound, (_EXAMPLES[self.dtype],))


class Steps(NamedTuple):
    """A family's share of the work on each tile."""

    densities: list[Closure]  # add to `joint`
    statistics: list[Closure]  # read `joint` and add to `sums`
    support: tuple[Closure, ...] = ()  # called by the steps above, so kept alive with them
    source: Array | None = None  # dense rows that they read, which are worth fetching early
    loads: tuple[Closure, ...] = ()  # fetch the tile's rows, before either kind of step


def frozen(array: Array) -> Array:
    """A read-only view. Numba compiles again for each writability, so rows come in one form."""
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view
