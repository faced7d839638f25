"""Samples of the rows, by priority sampling (Duffield, Lund and Thorup, 2007).

Each row's key is a uniform number over its *appeal*, and a sample is the rows with the least keys.
A row's weight is then divided by its chance of being there, so that a sample's sums are unbiased.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fastem._engine.rows import Rows
from fastem._sources.batch import Batch, concatenate, in_multiples
from fastem._types import Array

Appeal = Callable[[Batch], Array]
_Keyed = list[tuple[Batch, Array]]

_PIECE_ROWS = 1 << 18
_CERTAIN = np.finfo(float).max


class Draw(NamedTuple):
    """Rows in the order of their keys, so that each of its beginnings is a sample too."""

    batch: Batch  # with the rows' own weights
    n_rows: int  # that it was drawn from
    appeal: Appeal | None = None  # None if all rows have the same
    cutoffs: Array | None = None  # for each row, the next one's key

    @property
    def size(self) -> int:
        return self.batch.size

    def chances(self, batch: Batch, n: int) -> Array:
        """Those of any rows, to be among the first n."""
        if self.appeal is None or self.cutoffs is None:
            return np.full(batch.size, n / self.n_rows)
        return np.minimum(self.appeal(batch) * self.cutoffs[n - 1], 1)

    def first(self, n: int, beside: Draw | None = None) -> Batch:
        """The first n rows, which stand for their share of all. Those of a second draw may be put
        `beside` them, which changes every row's chance."""
        n = min(n, self.size)
        batch = self.batch.pick(slice(n))
        if beside is None and (self.appeal is None or n == self.n_rows):
            return batch
        batch = concatenate([beside.batch, batch]) if beside else batch
        chances = self.chances(batch, n) + (beside.chances(batch, beside.size) if beside else 0)
        return batch._replace(weights=batch.row_weights() * (n / self.n_rows / chances))


def uniformly(rows: Rows, size: int, rng: np.random.Generator) -> Draw:
    return Draw(rows.take(rng.choice(rows.size, min(size, rows.size), replace=False)), rows.size)


def by_appeal(
    rows: Rows, appeals: Sequence[Appeal], size: int, rng: np.random.Generator
) -> list[Draw | None]:
    """A draw for each of `appeals`, from one read; None if no row has any. A key depends on the
    row's position alone, so any source gives the same."""
    job = partial(
        _least_keys, appeals, size + 1, int(rng.integers(1 << 62)), np.cumsum((0, *rows.sizes))
    )
    found = rows.fold(job, lambda a, b: [_least(x + y, size + 1) for x, y in zip(a, b)])

    def draw(appeal: Appeal, batch: Batch, keys: Array) -> Draw:
        return Draw(batch.pick(slice(size)), rows.size, appeal, np.append(keys[1:], _CERTAIN))

    return [draw(appeal, *own[0]) if own else None for appeal, own in zip(appeals, found)]


def _least(pieces: _Keyed, size: int) -> _Keyed:
    if not pieces:
        return pieces
    batches, keys = zip(*pieces)
    order = np.argsort(joined := np.concatenate(keys))[:size]
    return [(concatenate(batches).pick(order), joined[order])]


def _least_keys(
    appeals: Sequence[Appeal],
    size: int,
    seed: int,
    starts: Array,
    batches: Iterable[Batch],
    partition: int,
) -> list[_Keyed]:
    rng = np.random.Generator(np.random.PCG64(seed).advance(int(starts[partition])))
    found: list[_Keyed] = [[] for _ in appeals]
    cutoffs = [_CERTAIN] * len(appeals)
    for batch in in_multiples(batches, 1, _PIECE_ROWS):
        uniform = rng.random(batch.size)
        for i, appeal in enumerate(appeals):
            with np.errstate(all="ignore"):
                keys = uniform / appeal(batch)
            if len(rows := np.flatnonzero(keys < cutoffs[i])):
                rows = rows[np.argpartition(keys[rows], size)[:size]] if len(rows) > size else rows
                found[i].append((batch.pick(rows), keys[rows]))
            if sum(len(keys) for _, keys in found[i]) >= 2 * size:
                found[i] = _least(found[i], size)
                cutoffs[i] = found[i][0][1][-1]
    return [_least(pieces, size) for pieces in found]


def thinned(
    rows: Rows, size: int, appeal: Appeal | None, boost: Appeal | None, rng: np.random.Generator
) -> Rows:
    """A sample that may be too large to hold, of about `size` rows and those that `boost` adds."""
    share, seed = size / rows.size, int(rng.integers(1 << 62))
    change = partial(_thin, share, size, appeal, boost, seed)
    return rows.replaced(rows.stream.lasting().transform(change))


def _thin(
    share: float, size: int, appeal: Appeal | None, boost: Appeal | None, seed: int,
    batches: Iterable[Batch],
) -> Iterator[Batch]:  # fmt: skip
    rng = np.random.default_rng(seed)
    for batch in in_multiples(batches, 1, _PIECE_ROWS):
        chances = size * appeal(batch) if appeal else np.full(batch.size, share)
        chances = np.minimum(chances * boost(batch) if boost else chances, 1)
        if len(kept := np.flatnonzero(rng.random(batch.size) < chances)):
            batch = batch.pick(kept)
            weights = batch.row_weights() * (share / chances[kept]) if appeal or boost else None
            yield batch._replace(weights=weights)
