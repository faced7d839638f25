"""One pass over the rows, which sums products of their scores.

By Louis (1982), a row's score is the posterior mean of its components' scores, and its information
is the posterior mean of their curvature less the posterior covariance of their scores.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fastem._engine.encoding import Encoder, Input
from fastem._engine.group import LARGEST
from fastem._engine.prediction import Predictor
from fastem._engine.rows import power_of_two
from fastem._engine.scores import Scores
from fastem._engine.weighing import Weighing
from fastem._inference.sparse import SparseScores, is_sparse, joined
from fastem._kernels.runtime.blas import WIDE, blas_threads
from fastem._sources import Budget, Chunk
from fastem._sources.batch import Batch, in_multiples
from fastem._sources.concurrency import Workers
from fastem._types import Array

_BLOCK_BYTES = 12 << 20
_COPIES = 9  # of the whole information matrix, while it is inverted

_Products = tuple[Array, Array | None, Array, tuple[Array, ...]]  # the last fields of `Sums`


class Coordinates:
    """A component's coordinates are the log of its weight and then each group's, side by side."""

    def __init__(self, groups: list[Scores], k: int) -> None:
        self.groups, self.k = groups, k
        edges = np.cumsum([1, *(group.size for group in groups)]).tolist()
        self.spans, self.width = list(map(slice, edges, edges[1:])), edges[-1]
        places = np.arange(k * self.width).reshape(k, -1)
        for group, span in zip(groups, self.spans):
            shared = slice(span.stop - group.n_shared, span.stop)
            places[:, shared] = places[0, shared]
        self.places = np.unique(places, return_inverse=True)[1].reshape(k, -1)
        """Where each is among the whole model's."""
        self.size = int(self.places.max()) + 1
        self.gather = csr_array((np.ones(places.size), (self.places.ravel(), range(places.size))))
        self.row_bytes = 8 * k * (2 * self.width + sum(group.scratch for group in groups) + 4)
        # Enough rows to outweigh merging their sums. It depends on the model's shape alone.
        least = power_of_two(self.size / 4, 16, 512)
        self.block_rows = power_of_two(_BLOCK_BYTES / self.row_bytes, least, 8192)

    def workers(self, budget: Budget, n_threads: int) -> int:
        """How many blocks to work on at once."""
        sums = 16 * (self.size**2 + self.k * self.width**2)
        each, once = self.block_rows * self.row_bytes + 2 * sums, 8 * _COPIES * self.size**2
        if not budget.allows(needed := max(each, once) + sums):
            raise ValueError(
                f"Standard errors for this model need {needed / 1e6:,.0f} MB of memory, but "
                f"memory_limit allows {budget.bytes / 1e6:,.0f} MB. Raise memory_limit."
            )
        if self.size >= WIDE:  # BLAS uses the threads, and a second block would cost much memory
            return 1
        return next((n for n in range(n_threads, 1, -1) if budget.allows(2 * n * each)), 1)


class Sums(NamedTuple):
    """Weights are divided by their total, so that squaring them cannot overflow."""

    weighing: Weighing
    outer: Array  # of weight x s s', where s is the row's score
    squared: Array | None  # of weight**2 x s s', if the weights may be sampling weights
    within: Array  # for each component, of weight x posterior x g g', where g is its own score
    tallies: tuple[Array, ...]  # for each group


def _merge(a: Sums | None, b: Sums | None) -> Sums | None:
    if a is None or b is None:
        return a or b
    weighing = a.weighing.merge(b.weighing)

    def blend(x: Array, y: Array, power: int = 1) -> Array:
        total = x * (a.weighing.weight / weighing.weight) ** power
        total += y * (b.weighing.weight / weighing.weight) ** power
        return total

    squared = None if a.squared is None or b.squared is None else blend(a.squared, b.squared, 2)
    tallies = tuple(map(blend, a.tallies, b.tallies))
    return Sums(weighing, blend(a.outer, b.outer), squared, blend(a.within, b.within), tallies)


def _sum_block(predictor: Predictor, at: Coordinates, squares: bool, batch: Batch) -> Sums:
    doubled = (
        p.astype(float) if getattr(p, "dtype", None) == np.float32 else p for p in batch.parts
    )
    batch = batch._replace(parts=tuple(doubled))
    weighing = Weighing.of(batch.size, batch.weights, batch.labels)
    weights = batch.row_weights() / weighing.weight
    posterior = np.ascontiguousarray(predictor.posterior(batch, 1).T)
    posterior[posterior < 1e-120] = 0  # its products would be subnormal, and very slow
    if batch.labels is not None:
        known = batch.labels >= 0
        posterior[:, known] = np.arange(at.k)[:, None] == batch.labels[known]
    add_up = _sum_sparse if is_sparse(at.groups, batch) else _sum_dense
    return Sums(weighing, *add_up(at, batch, posterior, weights, squares))


def _sum_sparse(
    at: Coordinates, batch: Batch, posterior: Array, weights: Array, squares: bool
) -> _Products:
    scores, shares = SparseScores(at.groups, batch), posterior * weights
    outer, within = scores.outer(posterior, weights), scores.within(shares)
    squared = scores.outer(posterior, weights**2) if squares else None
    return outer, squared, within, (shares @ scores.counts,)


def _sum_dense(
    at: Coordinates, batch: Batch, posterior: Array, weights: Array, squares: bool
) -> _Products:
    shares, scores = posterior * weights, np.empty((at.k, at.width, batch.size))
    scores[:, 0] = 1
    tallies = tuple(
        group.fill(part, shares, scores[:, span])
        for group, part, span in zip(at.groups, batch.parts, at.spans)
    )
    scores *= np.sqrt(shares)[:, None]
    within = scores @ scores.swapaxes(1, 2)
    scores *= np.sqrt(posterior)[:, None]
    scores = scores.reshape(-1, batch.size)
    scores = scores if len(scores) == at.size else at.gather @ scores
    outer, squared = scores @ scores.T, None
    if squares:
        scores *= np.sqrt(weights)
        squared = scores @ scores.T
    return outer, squared, within, tallies


def _checked(encoder: Encoder, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    for chunk in chunks:
        if chunk.numbers is not None:
            extremes = [float(f.reduce(chunk.numbers, axis=None)) for f in (np.fmin, np.fmax)]
            if max(map(abs, extremes)) > LARGEST:
                live = None if chunk.weights is None else np.flatnonzero(chunk.weights)
                encoder.check_range(chunk, live)
        yield chunk


def _sum_partition(
    job: Callable[[Batch], Sums],
    encoder: Encoder,
    at: Coordinates,
    workers: int,
    chunks: Iterable[Chunk],
    _: int,
) -> Sums | None:
    batches = encoder.live_rows(at.k, _checked(encoder, chunks))
    blocks = joined(at.groups, at.k, in_multiples(batches, at.block_rows, at.block_rows))
    with Workers(workers) as threads:
        return reduce(_merge, threads.map(job, blocks), None)


def accumulate(predictor: Predictor, at: Coordinates, data: Input, squares: bool) -> Sums:
    groups, workers = predictor.model.groups, at.workers(data.budget, data.n_threads)
    chunks = data.chunks(groups)
    block = partial(_sum_block, predictor, at, squares)
    job = partial(_sum_partition, block, data.encoder(groups), at, chunks.threads(workers))
    with blas_threads(chunks.threads(data.n_threads), at.size):
        sums = chunks.fold(job, _merge)
    return sums or Sums(Weighing(), np.zeros(0), None, np.zeros(0), ())
