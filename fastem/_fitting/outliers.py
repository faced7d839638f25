"""Finding a small, distant cluster that a uniform sample missed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fastem._engine.expectation import Engine
from fastem._engine.model import Model, Params
from fastem._engine.prediction import Outputs, Predictor
from fastem._fitting.acceleration import Accelerated
from fastem._fitting.climb import climb
from fastem._fitting.moves import Neighbourhood
from fastem._fitting.optimisers import Fits
from fastem._fitting.preparation import Prepared
from fastem._fitting.search import ranking
from fastem._fitting.starts import Sample
from fastem._sources.batch import Batch, concatenate, in_multiples
from fastem._trees import join, take
from fastem._types import Array

_WORST = 1024  # rows kept
_SURPRISE = 3.0  # how many times as far below the median score as the sample's own worst rows
_SEED_RANKS = np.linspace(0, 0.8, 5) ** 3  # where among them, worst first, to try a component
_ROUNDS, _STEPS = 4, 6

Scored = tuple[Batch, Array]


def _worst(a: Scored | None, b: Scored | None) -> Scored | None:
    if a is None or b is None:
        return a or b
    scores = np.concatenate([a[1], b[1]])
    order = np.argsort(scores, kind="stable")[:_WORST]
    return concatenate([a[0], b[0]]).pick(order), scores[order]


def _scores(predictor: Predictor, batch: Batch, n_threads: int) -> Array:
    return predictor(batch, Outputs(labels=True, scores=False), n_threads).scores


class _Lookout(NamedTuple):
    """What one model expects of a row, judging by a uniform sample."""

    predictor: Predictor
    median: float
    limit: float  # a score below this is a surprise

    def worst_of(self, batch: Batch, n_threads: int) -> Scored | None:
        scores = _scores(self.predictor, batch, n_threads)
        rows = np.flatnonzero(scores < self.limit)
        rows = rows[np.argsort(scores[rows], kind="stable")[:_WORST]]
        return (batch.pick(rows), scores[rows]) if len(rows) else None


def _merge(a: Sequence[Scored | None], b: Sequence[Scored | None]) -> list[Scored | None]:
    return list(map(_worst, a, b))


def _scan(
    lookouts: Sequence[_Lookout], n_threads: int, batches: Iterable[Batch], partition: int
) -> list[Scored | None]:
    worst: list[Scored | None] = [None] * len(lookouts)
    for batch in in_multiples(batches, 1, 1 << 20):
        worst = _merge(worst, [lookout.worst_of(batch, n_threads) for lookout in lookouts])
    return worst


def _ordinary(model: Model, data: Prepared) -> Batch:
    """The uniform rows that stand for all the others. Trying moves on them costs about a pass."""
    return data.sample.pick(slice(max(8192, 16 * model.n_parameters, data.rows.size // 50)))


def _lookout(model: Model, params: Params, data: Prepared) -> _Lookout:
    predictor = Predictor(model, params)
    scores = _scores(predictor, _ordinary(model, data), data.rows.n_threads)
    low, median = np.quantile(np.maximum(scores, -1e300), [0.005, 0.5], method="lower")
    return _Lookout(predictor, median, median - _SURPRISE * (median - low))


def with_distant_clusters(
    models: Sequence[Model], fits: Sequence[Fits], data: Prepared, rng: np.random.Generator
) -> list[Fits]:
    """Score every row, in one read. Where some are far worse than any in the sample, try components
    on them."""
    lookouts = [_lookout(model, fit.params, data) for model, fit in zip(models, fits)]
    surprises = (
        data.rows.fold(partial(_scan, lookouts, data.rows.job_threads), _merge) if fits else []
    )
    return [
        (found and _accommodate(lookout, found, data, rng)) or fit
        for fit, lookout, found in zip(fits, lookouts, surprises)
    ]


def _accommodate(
    lookout: _Lookout, found: Scored, data: Prepared, rng: np.random.Generator
) -> Fits | None:
    """A better fit, if there is one. The distant rows count once each, beside a weighted sample."""
    (distant, their_scores), rows, model = found, data.rows, lookout.predictor.model
    ordinary = _ordinary(model, data)
    noise = model.n_parameters / model.n_components / ordinary.size / 2  # what any move might gain
    at_stake = (distant.row_weights() / rows.weight * (lookout.median - their_scores)).sum()
    if at_stake < 2 * noise:
        return None
    scores = _scores(lookout.predictor, ordinary, rows.n_threads)
    ordinary = ordinary.pick(np.flatnonzero(scores > their_scores.max()))
    weights = ordinary.row_weights() * ((rows.size - distant.size) / ordinary.size)
    both = concatenate([distant, ordinary._replace(weights=weights)])
    sample = Sample.of(model, both, rows)

    def improved(starts: Params) -> Fits:
        run = Accelerated(sample.model, starts, sample.rows, noise / 10, _STEPS)
        run.expendable = True
        climb(Engine(sample.rows), [run])
        return run.result(slice(None))

    best, moved = improved(lookout.predictor.params), None
    for _ in range(_ROUNDS):
        scores = _scores(Predictor(model, best.params), distant, rows.n_threads)
        seeds = scores.argsort(kind="stable")[(len(scores) * _SEED_RANKS).astype(int)]
        pool = join([best, improved(Neighbourhood(sample, best.params, rng).moved_to(seeds))])
        pool.objective[0] += noise
        winner = ranking(model, pool.params, pool.objective, sample.rows.least_count)[0]
        if winner == 0:
            break
        best = moved = take(pool, [winner])
    return moved
