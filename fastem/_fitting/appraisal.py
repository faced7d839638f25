"""What splitting each component would gain, and merging it would lose, on rows of any number.

These are the estimates that guide a small search's moves, but taken over shortlists.
"""

import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from fastem._engine.expectation import Engine, evaluate
from fastem._engine.model import Model, Params, Stats
from fastem._engine.pairs import Pairs, doubled
from fastem._engine.rows import Rows
from fastem._engine.shortlists import Anchor, list_length, shortlisted
from fastem._engine.trial import Trial
from fastem._fitting import tuning
from fastem._fitting.moves import assembled, halves_of
from fastem._sources.batch import Batch
from fastem._sources.concurrency import Workers
from fastem._trees import where
from fastem._types import Array

_UNIT = 2.0**-16  # sums of its multiples are exact, and so the same however the rows are cut
_MOST_GAIN = 1e4  # for one row

_STRONG = 0.1  # a partner must have this much of a row; counting all would take five times as long

_Job = Callable[[Pairs, Array], Any]


def _exact(values: Array) -> Array:
    """In units, and in place. NaN, from a row that is impossible anyway, counts as a loss."""
    np.fmin(np.fmax(values, -_MOST_GAIN, out=values), _MOST_GAIN, out=values)
    return np.rint(np.multiply(values, 1 / _UNIT, out=values), out=values)


def _overlaps(model: Model, params: Params, pairs: Pairs, weights: Array) -> Any:
    _, posterior = pairs.posterior(model, params)
    rows, components, strong = (
        posterior.indices,
        pairs.components(posterior),
        posterior.data > _STRONG,
    )
    values, shape = (
        _exact(posterior.data * np.sqrt(weights)[rows]),
        (len(weights), model.n_components),
    )
    partners = csr_array((values[strong], (rows[strong], components[strong])), shape)
    return csr_array((values, (components, rows)), shape[::-1]) @ partners


def _split_gains(
    model: Model, params: Params, split: Params, pairs: Pairs, weights: Array
) -> Array:
    (scores, posterior), k = pairs.posterior(model, params), model.n_components
    after, _ = pairs.doubled().posterior(replace(model, n_components=2 * k), split)
    gains = _exact(posterior.data * ((after - scores) * weights)[posterior.indices])
    return np.bincount(pairs.components(posterior), gains, k) * _UNIT


def _merger_losses(
    model: Model, params: Params, partners: Array, merged: Params, scale: float,
    pairs: Pairs, weights: Array,
) -> Array:  # fmt: skip
    """`scale` turns the weights of the `merged` components back into shares of the mixture."""
    scores, posterior = pairs.posterior(model, params)
    both = posterior + pairs.columns(posterior, partners)
    after, shares = pairs.like(both).posterior(model, merged)
    odds = shares.data * (np.exp(np.minimum(after - scores, 700)) * scale)[both.indices]
    gains = _exact(np.log(odds + np.maximum(1 - both.data, 1e-300)) * weights[both.indices])
    return np.bincount(pairs.components(both), gains, model.n_components) * -_UNIT


def _on_partition(job: _Job, rows: Rows, batches: Iterable[Batch], _: int) -> Any:
    @np.errstate(all="ignore")
    def on_piece(pairs: Pairs) -> Any:
        return job(pairs, pairs.batch.row_weights() * (rows.size / rows.weight))

    assert rows.listing
    with Workers(rows.n_threads) as workers:
        return sum(workers.map(on_piece, Pairs.of(batches, rows.listing.block_rows)))


def _widened(model: Model, params: Params, rows: Rows) -> Params:
    return model.without_spikes(params, model.collapsed(params, rows.least_count))[0]


def _stepped(model: Model, params: Params, rows: Rows, n_steps: int) -> tuple[Params, Stats]:
    """After plain steps of EM, and the statistics of the last."""
    engine, trial = Engine(rows), Trial.of(model, params)
    maximise = model.maximiser(trial.params, None, trial.live, rows.n_threads)
    for _ in range(n_steps):
        maximise(stats := engine.evaluate([trial])[0].statistics())
    return trial.params, stats


class Appraisal:
    """Of one fit, whose spikes are widened first. Gains and losses are means over the rows."""

    def __init__(
        self, model: Model, params: Params, rows: Rows, typical: Batch, n_steps: int = 0
    ) -> None:
        """It first takes `n_steps` of EM on its own shortlists."""
        self._model, self._params = model, _widened(model, params, rows)
        anchor = Anchor(self._params, tuning.APPRAISAL_BITS, model.bears_rounding(self._params))
        measure = partial(list_length, model, typical=typical, n_threads=rows.n_threads)
        while (length := measure(anchor)) > tuning.LONGEST_LIST and anchor.bits > 1:
            anchor = anchor._replace(bits=anchor.bits / 2)
        listing, passes = 2 * tuning.LISTING * model.cost.operations, tuning.ROUND_PASSES * length
        self.operations = rows.size * (listing + passes * model.cost.pair)
        """In a round of moves that it guides."""
        self._rows = shortlisted(rows, model, anchor, gathered=True)
        if n_steps:
            self._params = _widened(
                model, _stepped(model, self._params, self._rows, n_steps)[0], rows
            )
        self.stats = evaluate(self._rows, model, self._params).statistics()

    def _total(self, job: Callable[..., Any], *arguments: Any) -> Any:
        rows, bound = self._rows, partial(job, self._model, self._params, *arguments)
        totals = replace(rows.described(), n_threads=rows.job_threads)
        return rows.fold(partial(_on_partition, bound, totals), operator.add)

    def splits(self, rng: np.random.Generator) -> tuple[Stats, Array]:
        """Split every component at once. Returns the fitted halves, and each component's gain."""
        rows, k = doubled(self._rows), self._model.n_components
        model, halves = (
            replace(self._model, n_components=2 * k),
            halves_of(self._model, self.stats, rng),
        )
        tilts = rng.uniform(-tuning.TILT, tuning.TILT, k)
        halves.counts[0] *= 1 + np.append(tilts, -tilts)
        start = model.maximise(halves, None, rows.n_threads)
        params, stats = _stepped(model, start, rows, tuning.APPRAISAL_STEPS)
        gains = self._total(_split_gains, model.without_spikes(params)[0]) / rows.size
        fallen = model.collapsed(params, rows.least_count) | (stats.counts == 0)
        fallen = fallen.reshape(2, -1).any(axis=0)
        # Such halves may still have to be used, and are then best as they began.
        stats = where(np.tile(fallen, 2)[None], halves, stats)
        return stats, np.where(fallen, -np.inf, gains)

    def mergers(self) -> tuple[Array, Stats, Array]:
        """For each component: the one that it overlaps most, the two as one, and the loss."""
        model, k, overlaps = self._model, self._model.n_components, self._total(_overlaps).tocoo()
        order = np.lexsort((overlaps.col, overlaps.data))
        order = order[(overlaps.row != overlaps.col)[order]]
        partners = (np.arange(k) + 1) % k  # for one that overlaps no other
        partners[overlaps.row[order]] = overlaps.col[order]  # the last to be written stays
        both = model.merge(self.stats, assembled(self.stats, partners[None]))
        merged, scale = (
            model.maximise(both, None, self._rows.n_threads),
            both.counts.sum() / self.stats.counts.sum(),
        )
        losses = self._total(_merger_losses, partners, merged, scale) / self._rows.size
        return partners, both, losses
