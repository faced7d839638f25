"""`partial_fit`: whole fits while the stream is young, and online steps from then on.

Online EM cannot leave a poor optimum, and a first chunk may be a handful of rows. So the first rows
are kept, and fitted afresh each time that their number doubles, until there are enough to let go.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fastem._estimators import arguments as check
from fastem._estimators.base import BaseMixture, Job, check_estimable
from fastem._estimators.fitted import Restored
from fastem._estimators.limits import check_size
from fastem._families.model import Model
from fastem._families.trees import tree_map
from fastem._fitting.em import run_em
from fastem._fitting.expectation import statistics
from fastem._fitting.fit import Fit, begin, winner
from fastem._fitting.online import Online, look_at, step_through, with_new_levels
from fastem._fitting.preparation import Prepared, prepare
from fastem._fitting.rows import Meter
from fastem._sources import Chunk
from fastem._sources.stream import Stream

_HEAD_ROWS = 32_768
_PIECE_ROWS = 1 << 18


class Progress(NamedTuple):
    """What an estimator carries from one call to the next."""

    model: Model | None = None
    online: Online | None = None
    head: tuple[Chunk, ...] | None = ()  # None once there have been enough rows
    fitted_rows: int = 0  # of the head, when it was last fitted
    scale: float | None = None  # observations for each unit of weight, fixed by the first rows
    history: tuple[float, ...] = ()


def continue_fit(estimator: BaseMixture, job: Job) -> dict[str, Any]:
    """The estimator's attributes after one more read."""
    state: Progress = vars(estimator).get("_stream") or _resume(estimator, job)
    pieces: Iterator[Chunk] = (
        piece
        for chunk in job.data.chunks(job.model.families)
        for piece in chunk.pieces(_PIECE_ROWS)
    )
    if state.head is not None:
        state, pieces = _read_head(estimator, job, state, pieces)
    for piece in pieces:
        state = _step(estimator, job, state, piece)
    assert state.model and state.online
    params, stats, objective = state.online
    count = float(stats.counts.sum())
    history = (*state.history[-999:], objective)
    kind = "frequency" if state.scale == 1 else "sampling"
    fit = Fit(state.model, params, False, list(history), objective, objective)
    return estimator._parameter_attributes(fit, job.layout) | {
        "log_likelihood_": objective * count,
        "n_samples_": count,
        "weight_kind_": None if job.data.weights is None else kind,
        "n_passes_": 1,
        "_stream": state._replace(history=history),
    }


def _resume(estimator: BaseMixture, job: Job) -> Progress:
    """From nothing, or from an ordinary fit."""
    if not estimator.__sklearn_is_fitted__():
        return Progress()
    restored: Restored = estimator._restored()
    stats = restored.model.expected(restored.params, getattr(estimator, "n_samples_", 1.0))
    return Progress(
        restored.model,
        Online(restored.params, stats, getattr(estimator, "lower_bound_", 0.0)),
        None,
    )


def _prepare(
    estimator: BaseMixture, job: Job, chunks: tuple[Chunk, ...], families: Any, rng: Any
) -> tuple[Model, Prepared]:
    check_size(families, job.model.n_components, job.data.budget)
    stream = Stream(lambda: chunks, job.data.budget)
    data = prepare(
        job.data, families, job.model.n_components, estimator.weight_kind, rng, Meter(), stream
    )
    return replace(job.model, families=data.families), data


def _read_head(
    estimator: BaseMixture, job: Job, state: Progress, pieces: Iterator[Chunk]
) -> tuple[Progress, Iterator[Chunk]]:
    """Refit if the head has doubled. Returns the pieces that are left for online steps."""
    head, fresh = state.head or (), list[Chunk]()
    enough = max(_HEAD_ROWS, 32 * job.model.n_components)
    n_rows = sum(chunk.size for chunk in head)
    for piece in pieces:
        fresh.append(_copied(piece))  # the caller may reuse its buffers
        if (n_rows := n_rows + piece.size) >= enough:
            break
    head = (*head, *fresh)
    if n_rows < min(enough, 2 * state.fitted_rows):
        return state._replace(head=head), chain(fresh, pieces)
    rng = np.random.default_rng(check.seed_of(estimator.random_state))
    model, data = _prepare(estimator, job, head, job.model.families, rng)
    check_estimable(model, data)
    given = estimator._given(model, warm=False)
    run = begin(model, data, job.settings, given, rng)
    run_em(data.rows, [run])
    fit = winner(run, data.rows, reorder=not given.any and job.data.labels is None)
    online = Online(fit.params, statistics(data.rows, model, fit.params, run.hard), fit.objective)
    scale = data.rows.count / data.rows.weight
    return Progress(
        model, online, head if n_rows < enough else None, n_rows, scale, state.history
    ), pieces


def _copied(chunk: Chunk) -> Chunk:
    return tree_map(lambda field: field.copy() if hasattr(field, "copy") else field, chunk)


def _step(estimator: BaseMixture, job: Job, state: Progress, chunk: Chunk) -> Progress:
    assert state.model and state.online
    if chunk.weights is not None and not chunk.weights.any():
        return state
    model, online = with_new_levels(state.model, state.online, chunk)
    model, rows = look_at(job.data, model, chunk, estimator.weight_kind)
    scale = state.scale or rows.count / rows.weight
    rows = replace(rows, count=scale * rows.weight)
    online = step_through(model, online, rows.stream, rows, job.settings.algorithm == "hard")
    return state._replace(model=model, online=online, scale=scale)
