"""The tile driver: the one loop over rows, for every family and for fitting and prediction.

rows -> tile: log densities -> log-sum-exp -> statistics (or one result for each row)
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastem._kernels import logsumexp as lse
from fastem._kernels.runtime.closure import Closure, call
from fastem._kernels.runtime.jit import leaf, step
from fastem._kernels.runtime.threads import Launch
from fastem._kernels.simd import add_totals, if_greater, load, store, width, zeros
from fastem._kernels.target import aligned_empty, lanes_of, round_up
from fastem._kernels.tile import BITS, GRAIN, Steps, Tile, Workspace, frozen
from fastem._types import Array

TOP, SCORE, ENTROPY, FAR, COUNTS = range(5)
"""The first cells of a model's sums. The first three are weighted, and in bits; the entropy is
summed only if asked for."""

PREDICTED_ROWS = 512
"""In one task."""

_SHORT_SUMS = 1 << 14
_NO_STARTS = np.empty(0, np.int64)
_NO_SOURCE = frozen(np.empty((0, 0), np.uint8))
_NO_WEIGHTS, _NO_LABELS = frozen(np.empty(0)), frozen(np.empty(0, np.int64))


class Job(NamedTuple):
    n_rows: int
    lanes: int
    cutoff: float
    constants: Array  # (models, components): log weights and normalising constants, in bits
    densities: Array  # addresses of steps
    source: Array  # (rows, bytes): what the steps will read first
    weights: Array  # empty if all are 1
    weight_scale: float
    labels: Array  # empty if none is known
    rows: Array  # the rest is scratch, indexed by worker
    joint: Array
    tile_weights: Array
    notes: Array
    components: Array  # all of them or, with `starts`, the tiles' shortlists
    starts: Array


def addresses(steps: Iterable[Closure]) -> Array:
    return np.array([step.address for step in steps], np.int64)


def job_of(
    space: Workspace,
    n_rows: int,
    constants: Array,
    steps: list[Steps],
    weights: Array | None = None,
    weight_scale: float = 1.0,
    labels: Array | None = None,
    height: int = 0,
    shortlists: tuple[Array, Array] | None = None,
) -> Job:
    """A tile holds `height` components, or else all of them in whole panels."""
    height = height or round_up(constants.shape[1], max(4, lanes_of(space.dtype)))
    return Job(
        n_rows,
        space.lanes,
        space.cutoff,
        constants,
        addresses(step for part in steps for step in (*part.loads, *part.densities)),
        _NO_SOURCE if not steps or steps[0].source is None else steps[0].source.view(np.uint8),
        _NO_WEIGHTS if weights is None else frozen(weights),
        weight_scale,
        _NO_LABELS if labels is None else frozen(labels),
        space.indices(),
        space.scratch(height),
        space.scratch(1),
        space.scratch(lse.N_NOTES),
        *(shortlists or (np.arange(constants.shape[1]), _NO_STARTS)),
    )


@leaf
def tile_at(job: Job, worker: int, model: int, start: int, stop: int, sums: Array) -> Tile:
    """The tile that starts at row `start`."""
    joint, size = job.joint[worker], min(job.lanes, stop - start)
    grain = width(zeros(joint, 1, GRAIN))
    rows = job.rows[worker][: -(-size // grain) * grain]
    for t in range(len(rows)):
        rows[t] = start + t
    for t in range(size, len(rows)):
        rows[t] = start
    components = job.components
    if len(job.starts):
        components = components[job.starts[start // job.lanes] : job.starts[start // job.lanes + 1]]
    return Tile(worker, model, components, size, rows, joint, job.tile_weights[worker], sums)


@leaf
def find_densities(job: Job, tile: Tile) -> None:
    """Fill the tile with its log joint densities."""
    zero = zeros(tile.joint, 1, GRAIN)
    for own, k in enumerate(tile.components):
        constant = zero + job.constants[tile.model, k]
        for t in range(0, len(tile.rows), width(zero)):
            store(tile.joint, own, t, constant)
    for address in job.densities:
        call(address, (tile,))


@leaf
def _soften(job: Job, tile: Tile, notes: Array) -> None:
    row_bytes = job.source.shape[1]
    next_tile = np.int64(job.source.ctypes.data) + (tile.rows[0] + tile.size) * row_bytes
    lse.soften(tile, notes, job.cutoff, next_tile, tile.size * row_bytes)


@leaf
def apply_weights(job: Job, tile: Tile) -> None:
    for t in range(len(tile.rows)):
        tile.weights[0, t] = 1.0
    for t in range(tile.size, len(tile.rows)):
        tile.weights[0, t] = 0.0
    weights = job.weights[tile.rows[0] :]
    for t in range(min(tile.size, len(weights))):
        tile.weights[0, t] = weights[t] * job.weight_scale


@leaf
def apply_labels(job: Job, tile: Tile) -> None:
    labels = job.labels[tile.rows[0] :]
    for t in range(min(tile.size, len(labels))):
        if labels[t] >= 0:
            for own, k in enumerate(tile.components):
                if k != labels[t]:
                    tile.joint[own, t] = -np.inf


@leaf
def add_notes(tile: Tile, notes: Array, far: float) -> None:
    totals, n_far = zeros(notes, 2, 1), zeros(notes, 1, 1)
    for t in range(0, len(tile.rows), width(n_far)):
        weights = load(tile.weights, 0, t, 1, 1)
        totals += if_greater(weights, 0.0, load(notes, lse.TOP, t, 2, 1), 0.0) * weights
        n_far += if_greater(load(notes, lse.TOP, t, 1, 1), far, 0.0, 1.0)
    add_totals(tile.sums, TOP, totals)
    add_totals(tile.sums, FAR, n_far)


@step
def _sum_block(
    job: Job, statistics: Array, live: Array, hard: bool, entropy: bool, far: float,
    block_rows: int, out: Array, private_sums: Array, task: int, worker: int,
) -> None:  # fmt: skip
    block, model = divmod(task, len(live))
    result, notes = out[block % len(out), model], job.notes[worker]
    sums = private_sums[worker, 0] if len(private_sums) else result
    for cell in range(len(sums)):
        sums[cell] = 0.0
    stop = min((block + 1) * block_rows, job.n_rows) * live[model]
    for start in range(block * block_rows, stop, job.lanes):
        tile = tile_at(job, worker, model, start, stop, sums)
        find_densities(job, tile)
        apply_weights(job, tile)
        apply_labels(job, tile)
        if hard:
            lse.harden(tile, notes)
        else:
            _soften(job, tile, notes)
        add_notes(tile, notes, far)
        if entropy:
            sums[ENTROPY] += lse.entropy(tile, notes)
        lse.weigh(tile, notes, COUNTS)
        for address in statistics:
            call(address, (tile,))
    for cell in range(len(sums) if len(private_sums) else 0):
        result[cell] = sums[cell]


class BlockSums:
    """The fused E step on one batch of rows, for the models that are `live`.

    Each iteration over it makes one pass, and yields the (blocks, models, sums) of up to
    `call_blocks` blocks at a time, with how many rows those hold. Cell FAR counts the lanes whose
    likeliest component has a density below `far` bits.
    """

    tile_height = 0  # see `job_of`

    def __init__(
        self,
        space: Workspace,
        steps: list[Steps],
        constants: Array,
        live: Array,
        *,
        n_rows: int,
        block_rows: int,
        call_blocks: int,
        n_sums: int,
        weights: Array | None = None,
        weight_scale: float = 1.0,
        labels: Array | None = None,
        hard: bool = False,
        entropy: bool = False,
        far: float = -np.inf,
        shortlists: tuple[Array, Array] | None = None,
    ) -> None:
        job = job_of(
            space,
            n_rows,
            constants,
            steps,
            weights,
            weight_scale,
            labels,
            self.tile_height,
            shortlists,
        )
        statistics = addresses(step for part in steps for step in part.statistics)
        self._n_rows, self._block_rows = n_rows, block_rows
        self.n_pairs = n_rows * constants.size
        """Of row and component, in one pass while all the models are live."""
        if shortlists:
            self.n_pairs = space.lanes * len(shortlists[0])
        self._n_blocks = -(-n_rows // block_rows)
        self._out = aligned_empty((min(call_blocks, self._n_blocks), len(live), n_sums))
        summer = self._summer(space, steps, job, statistics, far, live, hard, entropy)
        n_tasks = self._n_blocks * len(live)
        self._launch = Launch(*summer, n_tasks, space.n_workers, callees=steps, errors=space.errors)

    def _summer(
        self, space: Workspace, steps: list[Steps], job: Job, statistics: Array, far: float,
        *options: Any,
    ) -> tuple[Any, tuple[Any, ...]]:  # fmt: skip
        """The step that sums a block, and its arguments."""
        # Neighbouring blocks belong to other threads, so short sums are added up well apart.
        apart = space.n_workers > 1 and (n_sums := self._out.shape[2]) < _SHORT_SUMS
        private_sums = space.private(1, n_sums, np.float64) if apart else np.empty((0, 0, 0))
        return _sum_block, (
            job,
            statistics,
            *options,
            far,
            self._block_rows,
            self._out,
            private_sums,
        )

    def __iter__(self) -> Iterator[tuple[Array, int]]:
        call_blocks, n_models, _ = self._out.shape
        for first in range(0, self._n_blocks, call_blocks):
            last = min(first + call_blocks, self._n_blocks)
            self._launch.run(first * n_models, last * n_models)
            n_rows = min(last * self._block_rows, self._n_rows) - first * self._block_rows
            yield self._out[: last - first], n_rows


@step
def _predict_block(
    job: Job, base: float, soft: bool, scores: Array, labels: Array, posterior: Array,
    task: int, worker: int,
) -> None:  # fmt: skip
    notes, stop = job.notes[worker], min((task + 1) * PREDICTED_ROWS, job.n_rows)
    for start in range(task * PREDICTED_ROWS, stop, job.lanes):
        tile = tile_at(job, worker, np.int64(0), start, stop, scores)
        find_densities(job, tile)
        if len(labels):
            lse.find_best(tile, notes)
            tile_labels = labels[start:]
            for t in range(tile.size):
                tile_labels[t] = notes[lse.BEST, t]
        if soft:
            _soften(job, tile, notes)
        tile_scores = scores[start:]
        for t in range(tile.size):
            tile_scores[t] = notes[lse.SCORE, t] / BITS + base
        for t in range(tile.size if posterior.size else 0):
            for k in range(len(tile.components)):
                posterior[start + t, k] = tile.joint[k, t] * notes[lse.SHARE, t]


def prediction(
    space: Workspace,
    steps: list[Steps],
    constants: Array,
    base: float,
    soft: bool,
    scores: Array,
    labels: Array,
    posterior: Array,
) -> Launch:
    """A call that fills the outputs that are not empty, for one model whose `constants` lack `base`
    nats.

    Unless it is `soft`, which takes `exp`, `scores` get the likeliest component's joint density.
    """
    job = job_of(space, len(scores), constants, steps)
    arguments = job, base, soft, scores, labels, posterior
    n_tasks = -(-len(scores) // PREDICTED_ROWS)
    return Launch(
        _predict_block, arguments, n_tasks, space.n_workers, callees=steps, errors=space.errors
    )
