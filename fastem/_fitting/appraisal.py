"""What splitting each component would gain, and merging it would lose, on rows of any number.

These are the estimates that guide a small search's moves, but taken over shortlists.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastem._engine.expectation import Engine, evaluate
from fastem._engine.model import Model, Params, Stats
from fastem._engine.pairs import Pairs, doubled
from fastem._engine.rows import Rows
from fastem._engine.shortlists import Anchor, list_length, shortlisted
from fastem._engine.trial import Trial
from fastem._fitting import tuning
from fastem._fitting.moves import assembled, halves_of
from fastem._sources.batch import Batch
from fastem._types import Array

_UNIT = 2.0**-16  # sums of its multiples are exact, and so the same however the rows are cut
_MOST_GAIN = 1e4  # for one row

_Job = Callable[[Pairs, Array, int], Any]


def _exact(values: Array) -> Array:
    return np.round(np.clip(np.nan_to_num(values), -_MOST_GAIN, _MOST_GAIN) / _UNIT) * _UNIT


def _overlaps(model: Model, params: Params, pairs: Pairs, weights: Array, n_threads: int) -> Any:
    from scipy.sparse import csr_array

    _, posterior = pairs.posterior(model, params, n_threads)
    values = _exact(posterior.data * np.sqrt(weights)[posterior.indices])
    shape = len(weights), model.n_components
    matrix = csr_array((values, (posterior.indices, pairs.components(posterior))), shape)
    return matrix.T @ matrix


def _split_gains(
    model: Model, params: Params, split: Params, pairs: Pairs, weights: Array, n_threads: int
) -> Array:
    (scores, posterior), k = pairs.posterior(model, params, n_threads), model.n_components
    after, _ = pairs.doubled().posterior(replace(model, n_components=2 * k), split, n_threads)
    gains = _exact(posterior.data * ((after - scores) * weights)[posterior.indices])
    return np.bincount(pairs.components(posterior), gains, k)


def _merger_losses(
    model: Model, params: Params, partners: Array, merged: Params, scale: float,
    pairs: Pairs, weights: Array, n_threads: int,
) -> Array:  # fmt: skip
    scores, posterior = pairs.posterior(model, params, n_threads)
    both = posterior + pairs.columns(posterior, partners)
    after, shares = pairs.like(both).posterior(model, merged, n_threads)
    odds = shares.data * (np.exp(np.minimum(after - scores, 700)) * scale)[both.indices]
    losses = -np.log(odds + np.maximum(1 - both.data, 1e-300)) * weights[both.indices]
    return np.bincount(pairs.components(both), _exact(losses), model.n_components)


@np.errstate(all="ignore")
def _on_partition(
    job: _Job, block_rows: int, scale: float, n_threads: int, batches: Iterable[Batch], _: int
) -> Any:
    pieces = Pairs.of(batches, block_rows)
    return sum(job(pairs, pairs.batch.row_weights() * scale, n_threads) for pairs in pieces)


class Appraisal:
    """Of one fit, whose spikes are widened first. Gains and losses are means over the rows."""

    def __init__(self, model: Model, params: Params, rows: Rows, typical: Batch) -> None:
        self._fallen = model.collapsed(params, rows.least_count)
        self._model, (self._params, _) = model, model.without_spikes(params, self._fallen)
        anchor = Anchor(self._params, tuning.APPRAISAL_BITS, model.bears_rounding(self._params))
        while anchor.bits > 1 and list_length(model, anchor, typical, rows.n_threads) > tuning.LONGEST_LIST:
            anchor = anchor._replace(bits=anchor.bits / 2)
        self._rows = shortlisted(rows, model, anchor, gathered=True)
        self.stats = evaluate(self._rows, model, self._params).statistics()

    def _total(self, job: Callable[..., Any], *arguments: Any) -> Any:
        rows, bound = self._rows, partial(job, self._model, self._params, *arguments)
        assert rows.listing
        settings = rows.listing.block_rows, rows.size / rows.weight, rows.job_threads
        return rows.fold(partial(_on_partition, bound, *settings), operator.add)

    def splits(self, rng: np.random.Generator) -> tuple[Stats, Array]:
        """Split every component at once. Returns the fitted halves, and each component's gain."""
        rows, model = doubled(self._rows), replace(self._model, n_components=2 * self._model.n_components)
        trial = Trial.of(model, model.maximise(halves_of(model, self.stats, rng), None, rows.n_threads))
        engine, maximise = Engine(rows), model.maximiser(trial.params, None, trial.live, rows.n_threads)
        for _ in range(tuning.PROBE_STEPS):
            maximise(stats := engine.evaluate([trial])[0].statistics())
        gains = self._total(_split_gains, model.without_spikes(trial.params)[0]) / rows.size
        fallen = model.collapsed(trial.params, rows.least_count) | (stats.counts == 0)
        return stats, np.where(fallen.reshape(2, -1).any(axis=0), -np.inf, gains)

    def mergers(self) -> tuple[Array, Stats, Array]:
        """For each component: the one that it overlaps most, the two as one, and the loss."""
        model, k, overlaps = self._model, self._model.n_components, self._total(_overlaps).tocoo()
        order = np.lexsort((overlaps.col, overlaps.data))
        order = order[(overlaps.row != overlaps.col)[order]]
        partners = (np.arange(k) + 1) % k  # for one that overlaps no other
        partners[overlaps.row[order]] = overlaps.col[order]  # the last to be written stays
        both = model.merge(self.stats, assembled(self.stats, partners[None]))
        merged, scale = model.maximise(both, None, self._rows.n_threads), both.counts.sum() / self.stats.counts.sum()
        losses = self._total(_merger_losses, partners, merged, scale) / self._rows.size
        return partners, both, losses
