"""Split-and-merge moves, which carry a component from where it is not needed to where it is."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastem._engine.model import Params, Stats
from fastem._engine.prediction import Outputs, Predictions, Predictor
from fastem._fitting.starts import Sample
from fastem._trees import take, tree_map, where
from fastem._types import Array

_LOOK = 1 << 22  # cells of the posterior that choose the moves
_BIRTHS = 0.3  # the share of single moves that start a small component instead of splitting one
PROBE_STEPS = 5


def _pick(stats: Stats, components: Array) -> Stats:
    """One component of each model."""
    return take(stats, (np.arange(len(components))[:, None], components[:, None]))


def _put(stats: Stats, components: Array, new: Stats) -> Stats:
    chosen = np.arange(stats.counts.shape[1]) == components[:, None]
    return where(
        chosen, tree_map(lambda a, like: np.broadcast_to(a, like.shape), new, stats), stats
    )


def _copies(stats: Stats, n: int) -> Stats:
    return take(stats, np.zeros(n, int))


def _ranks(values: Array) -> Array:
    return values.argsort(kind="stable").argsort()


class Neighbourhood:
    """Random neighbours of one fitted model."""

    def __init__(self, sample: Sample, params: Params, rng: np.random.Generator) -> None:
        self._sample, self._rng, self._k = sample, rng, sample.model.n_components
        self._batch = sample.batch.pick(slice(max(2048, _LOOK // self._k)))
        self._scores, _, self._posterior = self._look(sample, params)
        self._stats = sample.statistics(params)
        weights, counts = self._batch.row_weights(), self._stats.counts[0]
        loss = -np.einsum("i,ik->k", weights, np.log(np.maximum(1 - self._posterior, 1e-6)))
        self._need = _ranks(np.where(counts < 3, 0, loss))  # what the likelihood loses without each

    def _look(self, sample: Sample, params: Params) -> Predictions:
        predictor = Predictor(sample.model, params)
        return predictor(self._batch, Outputs(posterior=True), sample.rows.n_threads)

    def _draw(self, odds: Array) -> Array:
        """One position from each row of `odds`."""
        return np.argmax(odds / self._rng.exponential(size=odds.shape), axis=1)

    def _halves(self, parents: Stats) -> list[Stats]:
        pairs = (
            group.split(p, self._rng) for group, p in zip(self._sample.model.groups, parents.parts)
        )
        return [Stats(parents.counts / 2, half) for half in zip(*pairs)]

    def _merged(self, stats: Stats, odds: Array) -> tuple[Stats, Array, Array]:
        """Join a component drawn by `odds` to a near one. Also says which is free, and which
        near."""
        free = self._draw(odds)
        overlap = (np.einsum("in,ik->nk", self._posterior[:, free], self._posterior) + 1e-300) * (
            odds > 0
        )
        overlap[np.arange(len(free)), free] = -1
        near = self._draw(overlap)
        both = self._sample.model.merge(_pick(stats, near), _pick(stats, free))
        return _put(stats, near, both), free, near

    def _freed(self, n: int) -> tuple[Stats, Array]:
        return self._merged(_copies(self._stats, n), np.tile(1 / (1.5 + self._need), (n, 1)))[:2]

    def _split(self, stats: Stats, free: Array) -> Stats:
        odds = stats.counts.copy()
        odds[np.arange(len(free)), free] = -1
        parents = self._draw(odds)
        for component, half in zip((parents, free), self._halves(_pick(stats, parents))):
            stats = _put(stats, component, half)
        return stats

    def _born(self, stats: Stats, free: Array, seeds: Array, widths: Array) -> Stats:
        """Put the free component around a row, `widths` times as wide as the row's own."""
        parent = _pick(_copies(self._stats, len(free)), self._posterior[seeds].argmax(axis=1))
        broad, widths = self._sample.around(seeds[:, None]), widths[:, None]
        pairs = zip(self._sample.model.groups, broad.parts, parent.parts)
        parts = tuple(group.narrowed(own, other, widths) for group, own, other in pairs)
        return _put(stats, free, Stats(np.maximum(parent.counts * widths / 4, broad.counts), parts))

    def _placed(self, stats: Stats, free: Array) -> Stats:
        n, rng = len(free), self._rng
        worst_first = self._scores.argsort(kind="stable")
        ranks = np.where(
            rng.random(n) < 0.5,
            len(worst_first) ** rng.random(n) - 1,
            rng.integers(len(worst_first), size=n),
        )
        born = self._born(stats, free, worst_first[ranks.astype(int)], rng.uniform(0.1, 0.6, n))
        return where(rng.random(n) < _BIRTHS, born, self._split(stats, free))

    def moved(self, n: int) -> Params:
        """Neighbours with one component moved at random."""
        return self._sample.model.maximise(self._placed(*self._freed(n)))

    def _probe(self) -> tuple[Stats, Array]:
        """Split every component at once. Returns the fitted halves, and the rank of each one's
        gain."""
        doubled = self._sample._replace(model=replace(self._sample.model, n_components=2 * self._k))
        stats = tree_map(lambda a, b: np.concatenate([a, b], axis=1), *self._halves(self._stats))
        for _ in range(PROBE_STEPS):
            params = doubled.model.maximise(stats, None, doubled.rows.n_threads)
            stats = doubled.statistics(params)
        scores = Predictor(doubled.model, params)(
            self._batch, Outputs(), doubled.rows.n_threads
        ).scores
        gains = np.einsum(
            "i,ik->k",
            np.nan_to_num(scores - self._scores) * self._batch.row_weights(),
            self._posterior,
        )
        spikes = (
            doubled.model.collapsed(params, doubled.rows.least_count).reshape(2, -1).any(axis=0)
        )
        return stats, _ranks(np.where(spikes, np.inf, -gains))

    def guided(self, n: int) -> Params:
        """Neighbours in which the least needed components go where a split gains most.

        With many components, a random move seldom finds either, and one move at a time is slow.
        """
        (halves, promise), stats = self._probe(), _copies(self._stats, n)
        n_moves = np.minimum(
            np.round(2.0 ** (np.arange(n) % 4) * max(1, self._k / 48)), self._k // 4
        )
        sharpness = np.where(np.arange(n) < 4, 8.0, 2.0)[
            :, None
        ]  # the first few are all but greedy
        untouched, each = np.ones((n, self._k)), np.arange(n)
        for move in range(int(n_moves.max())):
            parents = self._draw(untouched * (1.0 + promise) ** -sharpness)
            untouched[each, parents] = 0
            new, free, near = self._merged(stats, untouched * (1.0 + self._need) ** -sharpness)
            untouched[each, free] = untouched[each, near] = 0
            for component, half in (parents, parents), (free, parents + self._k):
                new = _put(new, component, _pick(_copies(halves, n), half))
            stats = where(move < n_moves, new, stats)
        return self._sample.model.maximise(stats)

    def repaired(self, n: int, components: Array) -> Params:
        """Neighbours in which each of `components` is replaced by half of a healthy one."""
        stats = _copies(self._stats, n)
        stats.counts[:, components] = 0
        for component in components:
            stats = self._split(stats, np.full(n, component))
        return self._sample.model.maximise(stats)

    def moved_to(self, seeds: Array) -> Params:
        """Neighbours with a component moved onto each of the sample's first rows `seeds`."""
        stats = self._born(*self._freed(len(seeds)), seeds, np.ones(len(seeds)))
        return self._sample.model.maximise(stats)

    def grown(self, n: int) -> Stats:
        """Statistics of neighbours with one more component."""
        stats = take(_copies(self._stats, n), (slice(None), np.arange(self._k + 1) % self._k))
        return self._placed(stats, np.full(n, self._k))
