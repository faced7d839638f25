"""Rows with their shortlists, over which a pass gives a lower bound at a fraction of the cost."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastem._engine.model import Model, Params
from fastem._engine.packed import Packed, forms
from fastem._engine.rows import Listing, Rows, power_of_two
from fastem._kernels.driver import Job, job_of
from fastem._kernels.shortlists import MOST_BLOCK_ROWS, Shortlists, find_shortlists
from fastem._kernels.tile import Steps, Workspace
from fastem._kernels.tile_lists import TILE_ROWS, TileLists, find_tile_lists, sorting_order
from fastem._sources.batch import Batch, in_multiples

_BLOCKS, _BLOCK_BYTES = 16, 4 << 20  # at least so many for threads, and within the shared cache
_SUMMING = 100  # operations to clear and merge each of a block's sums, which its rows must outweigh
_LEAST_BLOCK_ROWS = 512
_JOINT_BYTES = 128 << 10  # of a tile's densities, which a listing reads several times
_CHEAP_PAIR = 125  # operations: up to 5 columns, or 10 diagonal ones
_SORTED_BYTES = 32 << 20  # of rows and their keys, which are sorted at once
_LIST_BYTES = 32  # for a typical row
_TILE_COST = 1.5  # a tile lists over twice the pairs that its rows do, but works in float32


class Anchor(NamedTuple):
    """Shortlists hold the components within `bits` of a row's likeliest, under these `params`."""

    params: Params
    bits: float
    rounded: bool  # whether float32 will do for the rows


def _sorted_rows(model: Model) -> int:
    return power_of_two(_SORTED_BYTES / (model.cost.row_bytes + 8), 1024, 1 << 20)


def _listing(model: Model, rows: Rows, gathered: bool = False) -> Listing:
    cost, k = model.cost, model.n_components
    n_rows = rows.size if rows.stream.lasting().local else max(rows.sizes)
    cheap = len(model.continuous) == len(model.groups) and cost.operations <= _CHEAP_PAIR * k
    if cheap and not gathered and min(n_rows, _sorted_rows(model)) >= TILE_ROWS * k:
        return Listing(power_of_two(n_rows / (4 * _BLOCKS), 1024, 8192), gathered=False)
    size = max(
        min(n_rows / _BLOCKS, _BLOCK_BYTES / cost.row_bytes), _SUMMING * cost.n_sums / cost.pair
    )
    return Listing(power_of_two(size, 1024, MOST_BLOCK_ROWS), gathered=True)


class _Lister:
    """Gives a batch its shortlists, as one more part."""

    def __init__(self, model: Model, anchor: Anchor, listing: Listing, n_threads: int) -> None:
        self._anchor, self._listing, self._n_threads = anchor, listing, n_threads
        live = np.ones(1, bool)
        float32 = anchor.rounded and model.float32_check(anchor.params, live)()
        packings = (Packed(model, anchor.params, live, f) for f in forms(model, float32, 1 << 40))
        self._packed = packed = next(packed for packed in packings if packed.pack())
        self._lanes = packed.lanes_within(_JOINT_BYTES, 1)

    def __call__(self, batch: Batch) -> Batch:
        (size, gathered), bits = self._listing, self._anchor.bits
        if self._anchor.rounded:
            batch = batch._replace(parts=tuple(np.asarray(p, np.float32) for p in batch.parts))
        lists: Shortlists | TileLists
        if gathered:
            lists = find_shortlists(*self._job(batch, size), bits, size)
        else:
            batch = batch.pick(sorting_order(*self._job(batch, TILE_ROWS)))
            lists = find_tile_lists(*self._job(batch, TILE_ROWS), bits)
        return batch._replace(parts=(*batch.parts, lists))

    def _job(self, batch: Batch, task_rows: int) -> tuple[Workspace, list[Steps], Job]:
        packed = self._packed
        space = packed.workspace(batch, task_rows, self._n_threads, lanes=self._lanes)
        steps = packed.steps(batch, space._replace(cutoff=-self._anchor.bits), statistics=False)
        return space, steps, job_of(space, batch.size, packed.constants, steps, labels=batch.labels)


def _listed(
    model: Model,
    anchor: Anchor,
    listing: Listing,
    n_threads: int,
    size: int,
    batches: Iterable[Batch],
) -> Iterator[Batch]:
    return map(_Lister(model, anchor, listing, n_threads), in_multiples(batches, size, size))


def shortlisted(rows: Rows, model: Model, anchor: Anchor, gathered: bool = False) -> Rows:
    """The rows with their shortlists, in batches of whole blocks."""
    rows = replace(rows, stream=rows.stream.lasting())
    stream, listing = rows.stream, _listing(model, rows, gathered)
    row_bytes, unit = model.cost.row_bytes + _LIST_BYTES, listing.block_rows * rows.job_threads
    if not listing.gathered:
        size = _sorted_rows(model)  # whatever the source, since the order decides the bits
    elif rows.held and stream.budget.has_room(rows.size * row_bytes):
        size = rows.size
    else:
        size = unit * max(1, 2 * stream.budget.chunk_bytes // (unit * row_bytes))
    change = partial(_listed, model, anchor, listing, rows.job_threads, size)
    stream = stream.transform(change).cached()
    held = next(iter(stream)) if stream.local and size >= rows.size else None
    return replace(rows, stream=stream, held=held, float32=anchor.rounded, listing=listing)


def list_length(model: Model, anchor: Anchor, typical: Batch, n_threads: int) -> float:
    """The mean for some rows, if each has a shortlist of its own."""
    lister = _Lister(model, anchor, Listing(_LEAST_BLOCK_ROWS, gathered=True), n_threads)
    return len(lister(typical).parts[-1].members) / typical.size


def relative_cost(rows: Rows, model: Model, anchor: Anchor, typical: Batch) -> float:
    """Of a pass over shortlists, beside a whole one."""
    cost, length = model.cost, list_length(model, anchor, typical, rows.n_threads)
    each = (
        cost.pair
        if _listing(model, rows).gathered
        else _TILE_COST * cost.operations / model.n_components
    )
    return (length * each + cost.row_bytes) / cost.operations
