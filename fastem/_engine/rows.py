"""Encoded rows that can be passed over any number of times."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastem._sources.batch import Batch, coalesced, concatenate, in_multiples
from fastem._sources.stream import Stream
from fastem._types import Array

_WEIGHED_ROWS = 8192  # at a time, so that their sum is the same however they came


def power_of_two(size: float, least: int, most: int) -> int:
    """The greatest power of two that is at most `size`, within bounds that are powers of two."""
    return min(max(1 << max(int(size).bit_length() - 1, 0), least), most)


@dataclass
class Meter:
    """Counts reads of all the rows, and tells whoever is watching."""

    passes: int = 0
    on_rows: Callable[[int], None] | None = None


class Listing(NamedTuple):
    block_rows: int
    gathered: bool  # whether each row has a shortlist, as opposed to each tile


@dataclass(frozen=True)
class Rows:
    stream: Stream[Batch]
    sizes: tuple[int, ...]  # rows held in each partition, after any collapsing
    weight: float  # the sum of their weights
    count: float  # how many observations they stand for
    constant: float  # the mean of their `Batch.constants`
    float32: bool
    n_threads: int
    meter: Meter = field(default_factory=Meter)
    held: Batch | None = None  # all the rows, if they are one batch that stays in memory
    certain: float = 1.0  # the share of `count` that holds whatever kind the weights are of
    listing: Listing | None = None  # if each batch ends with a part that holds its shortlists

    @property
    def size(self) -> int:
        return sum(self.sizes)

    @property
    def least_count(self) -> float:
        """The fewest observations that the rows may stand for, by which to judge a component."""
        return self.count * self.certain

    def fold[T](self, job: Callable[[Iterable[Batch], int], T], merge: Callable[[T, T], T]) -> T:
        self.meter.passes += 1
        return self.stream.fold(job, merge)

    @property
    def job_threads(self) -> int:
        return self.stream.threads(self.n_threads)

    def take(self, positions: Array) -> Batch:
        """The rows at these positions, in this order."""
        order = np.argsort(positions)
        job = partial(_take, positions[order], np.cumsum((0, *self.sizes)))
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        return concatenate(self.fold(job, operator.add)).pick(ranks)

    def described(self) -> Rows:
        """The totals without the rows, to send to where a partition is summed on one thread."""
        nothing = Stream[Batch](tuple, self.stream.budget)
        return replace(self, stream=nothing, n_threads=1, meter=Meter(), held=None)

    def part(self, batches: Sequence[Batch]) -> Rows:
        """Rows in memory, each of which stands for as much as it does here."""
        weight = sum(b.size if b.weights is None else float(b.weights.sum()) for b in batches)
        stream, size = Stream(lambda: batches, self.stream.budget), sum(b.size for b in batches)
        return self._other(stream, (size,), weight, batches[0] if len(batches) == 1 else None)

    def replaced(self, stream: Stream[Batch]) -> Rows:
        """Other rows, made once, each of which stands for as much as it does here."""
        stream = stream.transform(partial(coalesced, stream.budget.chunk_bytes // 2)).cached()
        sizes, weights = zip(*stream.fold(_measure, operator.add))
        weight, first = sum(weights), list(islice(stream, 2)) if stream.local else []
        held = first[0] if len(first) == 1 else None
        return self._other(stream, sizes, weight, held)

    def _other(
        self, stream: Stream[Batch], sizes: tuple[int, ...], weight: float, held: Batch | None
    ) -> Rows:
        count = weight / self.weight * self.count
        return replace(
            self, stream=stream, sizes=sizes, weight=weight, count=count, meter=Meter(), held=held
        )

    def holding(self, batch: Batch) -> Rows:
        return self.part([batch])


def _measure(batches: Iterable[Batch], partition: int) -> list[tuple[int, float]]:
    size, weight = 0, 0.0
    for batch in in_multiples(batches, _WEIGHED_ROWS, _WEIGHED_ROWS):
        size, weight = size + batch.size, weight + float(batch.row_weights().sum())
    return [(size, weight)]


def _take(positions: Array, starts: Array, batches: Iterable[Batch], partition: int) -> list[Batch]:
    start, found = int(starts[partition]), []
    for batch in batches:
        first, last = np.searchsorted(positions, (start, start + batch.size))
        if last > first:
            found.append(batch.pick(positions[first:last] - start))
        start += batch.size
    return found
