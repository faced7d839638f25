"""Split-and-merge moves, which carry a component from where it is not needed to where it is."""

from __future__ import annotations

import numpy as np

from fastem._families.model import Params, Stats
from fastem._families.trees import take, tree_map, where
from fastem._fitting.prediction import Predictor, Wanted
from fastem._fitting.starts import Sample
from fastem._types import Array

_LOOK = 2048  # rows that choose the moves
_BIRTHS = 0.3  # the share of moves that start a small component, as opposed to splitting one


def _pick(stats: Stats, components: Array) -> Stats:
    """One component of each model."""
    return take(stats, (np.arange(len(components))[:, None], components[:, None]))


def _put(stats: Stats, components: Array, new: Stats) -> Stats:
    chosen = np.arange(stats.counts.shape[1]) == components[:, None]
    return where(
        chosen, tree_map(lambda a, like: np.broadcast_to(a, like.shape), new, stats), stats
    )


def _draw(rng: np.random.Generator, odds: Array) -> Array:
    """One position from each row of `odds`."""
    return np.argmax(odds / rng.exponential(size=odds.shape), axis=1)


def _by_rank(values: Array, n: int) -> Array:
    """Odds that favour the least values, for `n` draws."""
    return np.broadcast_to(1 / (1.5 + values.argsort(kind="stable").argsort()), (n, len(values)))


class Neighbourhood:
    """Random neighbours of one fitted model."""

    def __init__(
        self, sample: Sample, params: Params, rng: np.random.Generator, look: int = _LOOK
    ) -> None:
        self._sample, self._rng = sample, rng
        self._batch = sample.batch.pick(slice(look))
        predictor = Predictor(sample.model, params)
        self._scores, _, self._posterior = predictor(
            self._batch, Wanted(posterior=True), sample.rows.n_threads
        )
        stats = sample.evaluate(params).stats
        assert stats is not None
        self._stats: Stats = stats

    def _copies(self, n: int) -> Stats:
        return take(self._stats, np.zeros(n, int))

    def _merged(self, n: int) -> tuple[Stats, Array]:
        """Copies in which a component of little use has joined its nearest; and which is free."""
        posterior, weights, counts = (
            self._posterior,
            self._batch.row_weights(),
            self._stats.counts[0],
        )
        loss = -np.einsum("i,ik->k", weights, np.log(np.maximum(1 - posterior, 1e-6)))
        freed = _draw(self._rng, _by_rank(np.where(counts < 3, 0, loss), n))
        overlap = np.einsum("in,ik->nk", posterior[:, freed], posterior) + 1e-300
        overlap[np.arange(n), freed] = 0
        partner = _draw(self._rng, overlap)
        stats = self._copies(n)
        both = self._sample.model.merge(_pick(stats, partner), _pick(stats, freed))
        return _put(stats, partner, both), freed

    def _split(self, stats: Stats, free: Array) -> Stats:
        odds = stats.counts.copy()
        odds[np.arange(len(free)), free] = 0
        parents = _draw(self._rng, odds)
        parent = _pick(stats, parents)
        halves = zip(
            *(f.split(p, self._rng) for f, p in zip(self._sample.model.families, parent.parts))
        )
        for component, half in zip((parents, free), halves):
            stats = _put(stats, component, Stats(parent.counts / 2, half))
        return stats

    def _born(self, stats: Stats, free: Array, seeds: Array, widths: Array) -> Stats:
        """Put the free component around a row, `widths` times as wide as the row's own."""
        parent = _pick(self._copies(len(free)), self._posterior[seeds].argmax(axis=1))
        families, broad = self._sample.model.families, self._sample.around(seeds[:, None])
        parts = tuple(
            f.narrowed(own, other, widths[:, None])
            for f, own, other in zip(families, broad.parts, parent.parts)
        )
        return _put(
            stats, free, Stats(np.maximum(parent.counts * widths[:, None] / 4, broad.counts), parts)
        )

    def _placed(self, stats: Stats, free: Array) -> Stats:
        n, rng = len(free), self._rng
        odds = np.where(rng.random((n, 1)) < 0.5, _by_rank(self._scores, n), 1.0)
        born = self._born(stats, free, _draw(rng, odds), rng.uniform(0.1, 0.6, n))
        return where(rng.random(n) < _BIRTHS, born, self._split(stats, free))

    def moved(self, n: int) -> Params:
        """Neighbours with as many components."""
        return self._sample.model.maximise(self._placed(*self._merged(n)), None)

    def repaired(self, n: int, components: Array) -> Params:
        """Neighbours in which each of `components` is replaced by half of a healthy one."""
        stats = self._copies(n)
        stats.counts[:, components] = 0
        for component in components:
            stats = self._split(stats, np.full(n, component))
        return self._sample.model.maximise(stats, None)

    def moved_to(self, seeds: Array) -> Params:
        """Neighbours with a component moved onto each of the sample's rows `seeds`."""
        stats = self._born(*self._merged(len(seeds)), seeds, np.ones(len(seeds)))
        return self._sample.model.maximise(stats, None)

    def grown(self, n: int) -> Stats:
        """Statistics of neighbours with one more component."""
        k = self._sample.model.n_components
        stats = take(self._copies(n), (slice(None), np.arange(k + 1) % k))
        return self._placed(stats, np.full(n, k))
