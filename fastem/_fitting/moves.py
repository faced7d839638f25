"""Moves, which carry a component from where it is not needed to where it is.

A move merges two components, and then either splits a third or starts a small one at some row.
"""

from dataclasses import replace

import numpy as np

from fastem._engine.model import Model, Params, Stats
from fastem._engine.prediction import Outputs, Predictions, Predictor
from fastem._fitting import tuning
from fastem._fitting.starts import Sample
from fastem._kernels.runtime.blas import one_blas_thread
from fastem._trees import join, take, tree_map
from fastem._types import Array

_POSTERIOR_CELLS, _LEAST_ROWS = 1 << 22, 2048  # that moves are chosen by


def side_by_side(*stats: Stats) -> Stats:
    """One model with the components of all these."""
    return tree_map(lambda *arrays: np.concatenate(arrays, axis=1), *stats)


def assembled(components: Stats, chosen: Array) -> Stats:
    """A model for each row of `chosen`, from one model's `components`."""
    return take(components, (0, chosen))


def halves_of(model: Model, parents: Stats, rng: np.random.Generator) -> Stats:
    """Twice the components: the first half of each, and then the second."""
    pairs = (group.split(part, rng) for group, part in zip(model.groups, parents.parts))
    return side_by_side(*(Stats(parents.counts / 2, half) for half in zip(*pairs)))


def disjoint_moves(parents: Array, spares: Array, partners: Array) -> list[tuple[int, int]]:
    """Pairs of a component to split and one to merge with its partner, that share none."""
    touched, candidates, moves = set[int](), iter(spares.tolist()), []
    for parent in (parent for parent in parents.tolist() if parent not in touched):
        touched.add(parent)
        for free in (c for c in candidates if not touched & {c, partners[c]}):
            touched |= {free, partners[free]}
            moves.append((parent, free))
            break
    return moves


def places_after(moves: list[tuple[int, int]], partners: Array) -> Array:
    """Of each component, among the old ones, their mergers and their halves."""
    chosen = np.arange(k := len(partners))
    for parent, free in moves:
        chosen[[partners[free], parent, free]] = k + free, 2 * k + parent, 3 * k + parent
    return chosen


class Neighbourhood:
    """Neighbours of one fitted model. Its spikes are widened first, so that they can move too."""

    def __init__(self, sample: Sample, params: Params, rng: np.random.Generator) -> None:
        self._sample, self._model, self._rng = sample, sample.model, rng
        self._k = k = sample.model.n_components
        self._batch = sample.batch.pick(slice(max(_LEAST_ROWS, _POSTERIOR_CELLS // k)))
        self._weights = self._batch.row_weights() / self._batch.row_weights().sum()
        fallen = sample.model.collapsed(params, sample.rows.least_count)
        params, _ = sample.model.without_spikes(params, fallen)
        self._scores, _, self._posterior = self._predict(self._model, params)
        self._stats = sample.statistics(params)

    def _predict(self, model: Model, params: Params) -> Predictions:
        predictor = Predictor(model, params)
        return predictor(self._batch, Outputs(posterior=True), self._sample.rows.n_threads)

    def _draw(self, odds: Array) -> Array:
        """One position from each row of `odds`."""
        return np.argmax(odds / self._rng.exponential(size=odds.shape), axis=-1)

    def _mergers(self) -> tuple[Array, Stats, Array]:
        """For each component: the one that it overlaps most, the two as one, and what the
        log-likelihood would lose by that."""
        posterior, model = self._posterior, self._model
        with one_blas_thread(len(posterior)):
            overlaps = (posterior.T * self._weights) @ posterior
        np.fill_diagonal(overlaps, -1)
        partners = overlaps.argmax(axis=1)
        both = model.merge(self._stats, assembled(self._stats, partners[None]))
        scores, _, shares = self._predict(model, model.maximise(both))
        scale = np.exp(np.minimum(scores - self._scores, 700)) * both.counts.sum()
        odds = shares * (scale / self._stats.counts.sum())[:, None]
        odds += np.maximum(1 - posterior - posterior[:, partners], 1e-300)
        return partners, both, -np.einsum("i,ik->k", self._weights, np.log(odds))

    def _splits(self) -> tuple[Stats, Array]:
        """Split every component at once. Returns the fitted halves, and each component's gain."""
        rows, model = self._sample.rows, replace(self._model, n_components=2 * self._k)
        doubled, stats = (
            self._sample._replace(model=model),
            halves_of(self._model, self._stats, self._rng),
        )
        for _ in range(tuning.PROBE_STEPS):
            params = model.maximise(stats, None, rows.n_threads)
            stats = doubled.statistics(params)
        wide, _ = model.without_spikes(params)
        gains = np.nan_to_num(self._predict(model, wide).scores - self._scores) * self._weights
        fallen = model.collapsed(params, rows.least_count).reshape(2, -1).any(axis=0)
        return stats, np.where(fallen, -np.inf, np.einsum("i,ik->k", gains, self._posterior))

    def _born(self, n: int) -> Stats:
        """Small components around n rows, some of them among those that are explained worst."""
        rng, worst_first = self._rng, self._scores.argsort(kind="stable")
        size, widths = len(worst_first), rng.uniform(*tuning.BIRTH_WIDTHS, (1, n))
        ranks = np.where(
            rng.random(n) < tuning.OUTLYING_BIRTHS, size ** rng.random(n) - 1, size * rng.random(n)
        )
        seeds = worst_first[ranks.astype(int)][None]
        parents = assembled(self._stats, self._posterior[seeds].argmax(axis=2))
        broad = self._sample.around(seeds)
        pairs = zip(self._model.groups, broad.parts, parents.parts)
        parts = tuple(group.narrowed(own, parent, widths) for group, own, parent in pairs)
        return Stats(np.maximum(parents.counts * widths * tuning.BIRTH_SHARE, broad.counts), parts)

    def _placed(self, known: Stats, chosen: Array, free: Array, births: Array) -> Stats:
        """Models of `chosen` components among the `known`, with the `free` one in each replaced by
        a new one or by half of another."""
        n, each, first = len(chosen), np.arange(len(chosen)), known.counts.shape[1]
        odds = np.tile(self._posterior.sum(axis=0), (n, 1))  # rows, however light
        odds[each, free] = -1
        parents = self._draw(odds)
        halves = halves_of(self._model, assembled(known, chosen[each, parents][None]), self._rng)
        chosen[each, parents] = np.where(births, chosen[each, parents], first + each)
        chosen[each, free] = first + n * (1 + births) + each
        return assembled(side_by_side(known, halves, self._born(n)), chosen)

    def moved(self, n_random: int, n_guided: int) -> Params:
        """Neighbours with one component moved at random, and others in which the components that
        cost least to merge go where a split gains most."""
        partners, both, losses = self._mergers()
        k, each, known = self._k, np.arange(n_random), side_by_side(self._stats, both)
        found = []
        if n_guided:
            halves, gains = self._splits()
            chosen = [self._exchanged(partners, losses, gains, i > 0) for i in range(n_guided)]
            found.append(assembled(side_by_side(known, halves), np.array(chosen)))
        if n_random:
            free = self._draw(np.tile(1 / (1.5 + losses.argsort().argsort()), (n_random, 1)))
            kept = np.tile(np.arange(k), (n_random, 1))
            kept[each, partners[free]] = k + free
            found.append(
                self._placed(known, kept, free, self._rng.random(n_random) < tuning.BIRTHS)
            )
        return self._model.maximise(join(found), None, self._sample.rows.n_threads)

    def _exchanged(self, partners: Array, losses: Array, gains: Array, blurred: bool) -> Array:
        """Places after all the moves that promise a gain. If `blurred`, they stray from the order
        of promise."""
        blur = self._rng.normal(0, tuning.BLUR * blurred, (2, self._k))
        parents, spares = (np.log1p(np.argsort([-gains, losses]).argsort()) + blur).argsort()
        moves = disjoint_moves(parents, spares, partners)
        n_promising = sum(gains[parent] > losses[free] for parent, free in moves)
        return places_after(moves[: max(n_promising, 1)], partners)

    def promise(self, among: Array, allowance: float) -> float:
        """The most that splitting one of these components gains, if some merger loses no more than
        that and the `allowance`."""
        gain = self._splits()[1].max(where=among, initial=0)
        return float(gain * (self._mergers()[2].min() < gain + allowance))

    def repaired(self, n: int, components: Array) -> Params:
        """Neighbours in which each of `components` is replaced by half of a healthy one."""
        k, odds = self._k, self._stats.counts[0].copy()
        odds[components], components = 0, components[: k - len(components)]
        keys = self._rng.exponential(size=(n, k)) / odds
        parents, chosen = keys.argsort(axis=1)[:, : len(components)], np.tile(np.arange(k), (n, 1))
        np.put_along_axis(chosen, parents, k + parents, axis=1)
        chosen[:, components] = 2 * k + parents
        known = side_by_side(self._stats, halves_of(self._model, self._stats, self._rng))
        return self._model.maximise(assembled(known, chosen))
