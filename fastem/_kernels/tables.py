"""Tile steps for log densities that are sums of table entries: categorical columns and counts.

A row lists cells of a table that has one value for each component, so here SIMD runs across
components, a band of them at a time, and each tile is turned to and from the driver's layout.
"""

from typing import Any, NamedTuple

import numpy as np

from fastem._kernels.runtime.jit import leaf, step
from fastem._kernels.simd import accumulate, load, load_turned, store, width, zeros
from fastem._kernels.target import aligned_zeros, extent, lanes_of
from fastem._kernels.tile import BITS, Steps, Tile, Workspace, frozen
from fastem._types import Array

_LANES = lanes_of(np.float64)
WIDEST_BAND = 5  # registers


class Codes(NamedTuple):
    """Every row has one cell in each group: row i has offsets[g] + codes[i, g]."""

    codes: Array  # uint16
    offsets: Array


class Counts(NamedTuple):
    """Row i has cells[offsets[i] : offsets[i + 1]], each as many times as `values` says."""

    offsets: Array  # int64
    cells: Array  # uint32
    values: Array  # float64


@leaf
def _visit(
    table: Array, cell: int, value: Any, scale: float, band: tuple[int, ...], adding: bool
) -> Any:
    """Add the table's cell to `value` or, if `adding`, `value` to the cell."""
    at = cell * width(value)
    if adding:
        accumulate(table, 0, at, value * scale)
        return value
    return value + load(table, 0, at, 1, band) * scale


@leaf
def _visit_groups(
    rows: Codes,
    first: int,
    groups: tuple[int, ...],
    tile: Tile,
    table: Array,
    by_row: Array,
    band: tuple[int, ...],
    adding: bool,
) -> None:
    """A few groups at a time, so that their cells stay in the nearest cache for the whole tile."""
    codes, offsets = rows.codes[tile.rows[0] :], rows.offsets[first:]
    for t in range(tile.size):
        value, row = load(by_row, t, 0, 1, band), codes[t][first:]
        for g in range(len(groups)):
            value = _visit(table, offsets[g] + row[g], value, 1.0, band, adding)
        if not adding:
            store(by_row, t, 0, value)


@leaf
def _visit_all(
    codes: Any,
    counts: Any,
    tile: Tile,
    table: Array,
    by_row: Array,
    band: tuple[int, ...],
    adding: bool,
) -> None:
    """Visit every cell of every row. A tile's rows are consecutive, and `table` is (1, values)."""
    if codes is not None:
        whole = len(codes.offsets) // 4 * 4
        for first in range(0, whole, 4):
            _visit_groups(codes, first, (0, 0, 0, 0), tile, table, by_row, band, adding)
        for first in range(whole, len(codes.offsets)):
            _visit_groups(codes, first, (0,), tile, table, by_row, band, adding)
    if counts is not None:
        row_offsets = counts.offsets[tile.rows[0] :]
        for t in range(tile.size):
            value = load(by_row, t, 0, 1, band)
            for e in range(np.uint64(row_offsets[t]), np.uint64(row_offsets[t + 1])):
                value = _visit(
                    table, np.int64(counts.cells[e]), value, counts.values[e], band, adding
                )
            if not adding:
                store(by_row, t, 0, value)


@step
def _densities(
    band: tuple[int, ...], tables: Array, codes: Any, counts: Any, turned: Array, tile: Tile
) -> None:
    by_row, zero = turned[tile.worker], zeros(tables, 1, band)
    for first in range(0, len(tile.components), width(zero)):
        for t in range(len(tile.rows)):
            store(by_row, t, 0, zero)
        _visit_all(
            codes, counts, tile, tables[tile.model, first // width(zero) :], by_row, band, False
        )
        for k in range(first, min(first + width(zero), len(tile.components)), _LANES):
            for t in range(0, len(tile.rows), _LANES):
                accumulate(tile.joint, k, t, load_turned(by_row, t, k - first, by_row))


@step
def _statistics(
    band: tuple[int, ...], at: int, n_cells: int, codes: Any, counts: Any, turned: Array, tile: Tile
) -> None:
    by_row = turned[tile.worker]
    size = width(zeros(by_row, 1, band))
    for first in range(0, len(tile.components), size):
        for k in range(first, min(first + size, len(tile.components)), _LANES):
            for t in range(0, tile.size, _LANES):
                store(by_row, t, k - first, load_turned(tile.joint, k, t, by_row))
        _visit_all(
            codes, counts, tile, tile.sums[at + first * n_cells :][None, :], by_row, band, True
        )


@step
def _gathered_densities(tables: Array, codes: Any, counts: Any, tile: Tile) -> None:
    """`tables` is (models, components, cells)."""
    table = tables[tile.model, tile.components[0]]
    for t in range(tile.size):
        row, even, odd = tile.rows[t], 0.0, 0.0  # two sums hide an addition's latency
        if codes is not None:
            own, starts = codes.codes[row], codes.offsets
            for g in range(len(own)):
                even, odd = odd, even + table[np.uint64(starts[g] + own[g])]
        if counts is not None:
            for e in range(np.uint64(counts.offsets[row]), np.uint64(counts.offsets[row + 1])):
                even, odd = odd, even + table[counts.cells[e]] * counts.values[e]
        tile.joint[0, t] += even + odd


@step
def _gathered_statistics(at: int, n_cells: int, codes: Any, counts: Any, tile: Tile) -> None:
    sums = tile.sums[at + tile.components[0] * n_cells :]
    for t in range(tile.size):
        row, share = tile.rows[t], tile.joint[0, t]
        if codes is not None:
            own, starts = codes.codes[row], codes.offsets
            for g in range(len(own)):
                sums[np.uint64(starts[g] + own[g])] += share
        if counts is not None:
            for e in range(np.uint64(counts.offsets[row]), np.uint64(counts.offsets[row + 1])):
                sums[counts.cells[e]] += share * counts.values[e]


def _bands(k: int) -> tuple[int, int]:
    """How many bands k components take, and how many registers each has."""
    registers = -(-k // _LANES)
    n_bands = -(-registers // WIDEST_BAND)
    return n_bands, -(-registers // n_bands)


def padded_components(k: int) -> int:
    n_bands, registers = _bands(k)
    return n_bands * registers * _LANES


class TablePlan:
    """For each model a (cells, k) table of log densities, in the form that the steps read.

    Rows are `Codes` if there are `offsets`, and otherwise anything with the fields of `Counts`.
    If they are `gathered` for each component, that has a band to itself.
    """

    def __init__(
        self,
        n_models: int,
        n_cells: int,
        k: int,
        offsets: Array | None = None,
        gathered: bool = False,
    ) -> None:
        self._n_cells, self._k, self._offsets, self._gathered = n_cells, k, offsets, gathered
        n_bands, registers = _bands(k)
        self._band = extent(registers)
        n_bands, size = (k, 1) if gathered else (n_bands, registers * _LANES)
        self._tables = aligned_zeros((n_models, n_bands, n_cells, size))
        self.n_sums = self._tables[0].size

    def fill(self, models: Array | slice, tables: Array) -> None:
        if self._gathered:
            self._tables[models, :, :, 0] = tables.swapaxes(1, 2) * BITS
            return
        size = self._tables.shape[3]
        for b in range(self._tables.shape[1]):
            part = tables[:, :, b * size : (b + 1) * size]
            self._tables[models, b, :, : part.shape[2]] = part * BITS

    def steps(self, part: Any, space: Workspace, at: int | None) -> Steps:
        entries: tuple[Codes | None, Counts | None]
        if self._offsets is None:
            entries = None, Counts(*map(frozen, (part.offsets, part.cells, part.values)))
        else:
            entries = Codes(frozen(part), frozen(self._offsets)), None
        flat = self._tables.reshape(*self._tables.shape[:2], -1)
        if self._gathered:
            densities = _gathered_densities, flat, *entries
            statistics = _gathered_statistics, at, self._n_cells, *entries
        else:
            turned = space.private(space.lanes, self._tables.shape[3])
            densities = _densities, self._band, flat, *entries, turned
            statistics = _statistics, self._band, at, self._n_cells, *entries, turned
        return Steps([space.bind(*densities)], [] if at is None else [space.bind(*statistics)])

    def totals(self, sums: Array) -> Array:
        """Unpack some models' cells of sums into the shape of their tables."""
        banded = sums.reshape(len(sums), *self._tables.shape[1:]).swapaxes(1, 2)
        return banded.reshape(len(sums), self._n_cells, -1)[:, :, : self._k]
