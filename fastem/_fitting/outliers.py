"""Finding a small, distant cluster that a uniform sample missed."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

import numpy as np

from fastem._families.model import Model, Params
from fastem._families.trees import join, take
from fastem._fitting.acceleration import Accelerated
from fastem._fitting.em import Fits, run_em
from fastem._fitting.moves import Neighbourhood
from fastem._fitting.prediction import Predictor, Wanted
from fastem._fitting.preparation import Prepared
from fastem._fitting.search import ranking
from fastem._fitting.starts import Sample
from fastem._sources.batch import Batch, concatenate, in_multiples
from fastem._types import Array

_WORST = 1024  # rows kept
_ORDINARY = 8192  # rows of the uniform sample that stand for all the others
_SURPRISE = 3.0  # how many times as far below the median score as the sample's own worst rows
_MOVES, _ROUNDS, _STEPS = 5, 4, 6

Scored = tuple[Batch, Array]


def _worst(a: Scored | None, b: Scored | None) -> Scored | None:
    if a is None or b is None:
        return a or b
    scores = np.concatenate([a[1], b[1]])
    order = np.argsort(scores, kind="stable")[:_WORST]
    return concatenate([a[0], b[0]]).pick(order), scores[order]


def _scores(predictor: Predictor, batch: Batch, n_threads: int) -> Array:
    return predictor(batch, Wanted(labels=True, scores=False), n_threads).scores


def _scan(
    predictor: Predictor, limit: float, n_threads: int, batches: Iterable[Batch], _: int
) -> Scored | None:
    worst = None
    for batch in in_multiples(batches, 1, 1 << 20):
        scores = _scores(predictor, batch, n_threads)
        rows = np.flatnonzero(scores < limit)
        rows = rows[np.argsort(scores[rows], kind="stable")[:_WORST]]
        if len(rows):
            worst = _worst(worst, (batch.pick(rows), scores[rows]))
    return worst


def with_distant_clusters(
    model: Model, data: Prepared, fit: Fits, rng: np.random.Generator
) -> Fits:
    """Score every row. If some are far worse than any in the sample, try components on them.

    Those rows count once each, beside a sample that is weighted to stand for the rest.
    """
    rows, predictor = data.rows, Predictor(model, fit.params)
    ordinary = data.sample.pick(slice(max(_ORDINARY, 16 * model.n_parameters)))
    scores = _scores(predictor, ordinary, rows.n_threads)
    low, median = np.quantile(scores, [0.005, 0.5], method="lower")
    limit = median - _SURPRISE * (median - low)
    found = rows.fold(partial(_scan, predictor, limit, rows.job_threads), _worst)
    if found is None:
        return fit
    distant, cut = found[0], found[1].max()
    noise = model.n_parameters / model.n_components / ordinary.size / 2  # what any move might gain
    if (distant.row_weights() * (median - found[1])).sum() / rows.weight < 2 * noise:
        return fit
    ordinary = ordinary.pick(np.flatnonzero(scores > cut))
    weights = ordinary.row_weights() * ((rows.size - distant.size) / ordinary.size)
    both = concatenate(
        [distant._replace(weights=distant.row_weights()), ordinary._replace(weights=weights)]
    )
    sample = Sample.of(model, both, rows)

    def climb(starts: Params) -> Fits:
        run = Accelerated(sample.model, starts, sample.rows, noise / 10, _STEPS)
        run_em(sample.rows, [run])
        return run.result()

    best = first = climb(fit.params)
    for _ in range(_ROUNDS):
        worst_first = np.argsort(
            _scores(Predictor(model, best.params), distant, rows.n_threads), kind="stable"
        )
        seeds = worst_first[(len(worst_first) * np.linspace(0, 0.8, _MOVES) ** 3).astype(int)]
        pool = join([best, climb(Neighbourhood(sample, best.params, rng).moved_to(seeds))])
        pool.objective[0] += noise
        winner = ranking(model, pool, sample.rows.count)[0]
        if winner == 0:
            break
        best = take(pool, [winner])
    return fit if best is first else best
