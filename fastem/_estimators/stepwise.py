"""`partial_fit`: whole fits while the stream is young, and online steps from then on.

Online EM cannot leave a poor optimum, and a first batch may be a handful of rows. So the first rows
are kept, and fitted afresh each time that their number doubles, until there are enough to let go.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fastem._engine.expectation import evaluate
from fastem._engine.model import Model
from fastem._engine.rows import Meter
from fastem._engine.weighing import UNKNOWN, Weighing, kind_needed
from fastem._estimators.columns import Features
from fastem._estimators.snapshot import Snapshot
from fastem._fitting import recipe
from fastem._fitting.online import Online, take_step, with_new_levels
from fastem._fitting.preparation import Prepared, adapt, survey
from fastem._fitting.recipe import Candidate, Fit, Job
from fastem._sources import Chunk
from fastem._sources.stream import Stream
from fastem._trees import tree_map

_HEAD_ROWS = 32_768


class Progress(NamedTuple):
    """What an estimator carries from one call to the next."""

    model: Model | None = None
    online: Online | None = None
    head: tuple[Chunk, ...] | None = ()  # None once there have been enough rows
    fitted_rows: int = 0  # of the head, when it was last fitted
    weight_kind: str | None = None
    scale: float | None = None  # observations for each unit of weight, fixed by the first rows
    n_labelled: int = 0
    history: tuple[float, ...] = ()
    features: Features | None = None
    published: Snapshot | None = None  # the rest holds only while the estimator matches this


def continue_fit(
    estimator: Any, features: Features, job: Job, candidate: Candidate
) -> dict[str, Any]:
    """The estimator's attributes after one more read."""
    state = vars(estimator).get("_stream")
    if state is None or not state.published.matches(vars(estimator)):
        state = _resume(estimator)
    for batch in _batches(job, state.model if state.head is None else candidate.model):
        state = (_step if state.head is None else _extend_head)(
            estimator, job, candidate, state, batch
        )
    assert state.model and state.online
    params, stats, objective = state.online
    count, history = float(stats.counts.sum()), (*state.history[-999:], objective)
    fit = Fit(state.model, params, False, list(history), objective, objective)
    attributes = estimator._parameter_attributes(fit, features) | {
        "log_likelihood_": objective * count,
        "n_samples_": math.nan if state.weight_kind == UNKNOWN else count,
        "total_weight_": count / (state.scale or 1),
        "weight_kind_": state.weight_kind,
        "n_labelled_": state.n_labelled,
        "n_passes_": 1,
    }
    published = Snapshot(vars(estimator) | attributes)
    return attributes | {
        "_stream": state._replace(history=history, features=features, published=published)
    }


def _batches(job: Job, model: Model) -> Iterator[Stream[Chunk]]:
    """Each of an iterator's chunks is a batch. Any other data is one batch."""
    chunks, source = job.data.chunks(model.groups), job.data.source
    if source.once:
        yield from (Stream(lambda c=chunk: (c,), chunks.budget) for chunk in chunks)  # type: ignore[misc]
    else:
        yield chunks if source.in_memory or source.direct else chunks.cached()


def _resume(estimator: Any) -> Progress:
    """From nothing, or from the attributes alone."""
    if not estimator.__sklearn_is_fitted__():
        return Progress()
    restored, fitted = estimator._restored(), vars(estimator)
    kind, weight = fitted.get("weight_kind_"), fitted.get("total_weight_")
    count = fitted["total_weight_"] if kind == UNKNOWN else fitted.get("n_samples_", 1.0)
    stats = restored.model.expected(restored.params, count)
    return Progress(
        restored.model,
        Online(restored.params, stats, fitted.get("lower_bound_", 0.0)),
        head=None,
        weight_kind=kind,
        scale=count / weight if kind and weight else None,
        n_labelled=fitted.get("n_labelled_", 0),
    )


def _count_rows(chunks: Stream[Chunk]) -> int:
    return chunks.fold(lambda items, _: sum(chunk.size for chunk in items), int.__add__)


def _copied(chunk: Chunk) -> Chunk:
    """The caller may reuse its buffers."""
    return tree_map(lambda field: field.copy() if hasattr(field, "copy") else field, chunk)


def _extend_head(
    estimator: Any, job: Job, candidate: Candidate, state: Progress, batch: Stream[Chunk]
) -> Progress:
    earlier, enough = state.head or (), max(_HEAD_ROWS, 32 * candidate.model.n_components)
    n_rows = sum(chunk.size for chunk in earlier) + _count_rows(batch)
    head = (*earlier, *map(_copied, batch)) if n_rows < enough else None
    if n_rows < min(enough, 2 * state.fitted_rows):
        return _step(estimator, job, candidate, state._replace(head=head), batch)
    chunks = Stream(lambda: chain(earlier, batch), batch.budget) if earlier else batch
    asked = estimator._asked_kind(state.weight_kind)
    if earlier and asked == "auto":  # rows without weights say nothing of what weights mean
        asked = own.kind(asked) if (own := _weighing(batch)).weighted and own.n_rows else asked
    job = job._replace(weight_kind=asked, meter=Meter(), chunks=chunks)
    (fit,), data = recipe.fit(job, [candidate])
    assert isinstance(fit, Fit)
    progress = _after(fit, data, hard=candidate.settings.algorithm == "hard")
    return progress._replace(head=head, fitted_rows=n_rows, history=state.history)


def _after(fit: Fit, data: Prepared, hard: bool) -> Progress:
    stats = evaluate(data.rows, fit.model, fit.params, hard=hard).statistics()
    totals = data.weight_kind, data.rows.count / data.rows.weight, data.weighing.n_labelled
    return Progress(fit.model, Online(fit.params, stats, fit.objective), None, 0, *totals)


def kept_after(
    estimator: Any, attributes: dict[str, Any], features: Features, fit: Fit, data: Prepared
) -> dict[str, Progress]:
    """What `partial_fit` needs to go on from a whole fit, if its `attributes` are not enough."""
    if all(group.generative for group in fit.model.groups):
        return {}
    with np.errstate(all="ignore"):
        state = _after(fit, data, hard=estimator.algorithm == "hard")
    published = Snapshot(vars(estimator) | attributes)
    return {"_stream": state._replace(features=features, published=published)}


def _weighing(chunks: Stream[Chunk]) -> Weighing:
    def total(items: Iterable[Chunk], _: int) -> Weighing:
        return reduce(Weighing.merge, (Weighing.of(c.size, c.weights) for c in items), Weighing())

    return chunks.fold(total, Weighing.merge)


def _step(
    estimator: Any, job: Job, candidate: Candidate, state: Progress, batch: Stream[Chunk]
) -> Progress:
    assert state.model and state.online
    if job.data.weights is not None and not _weighing(batch).n_rows:
        return state
    model, online = with_new_levels(state.model, state.online, job.data, batch)
    asked = estimator._asked_kind(state.weight_kind)
    surveyed = survey(job.data, batch, model.groups, model.n_components, asked, Meter())
    kind, scale = surveyed.weight_kind or state.weight_kind, state.scale
    if kind == UNKNOWN and job.needs_size:
        raise kind_needed(job.needs_size)
    groups, rows = adapt(surveyed)
    if not scale or state.weight_kind not in (None, kind):
        scale = rows.count / rows.weight
        if state.scale:  # the user has now said what the earlier weights were
            counts = online.stats.counts * (scale / state.scale)
            online = online._replace(stats=online.stats._replace(counts=counts))
    model, rows = replace(model, groups=groups), replace(rows, count=scale * rows.weight)
    return state._replace(
        model=model,
        online=take_step(model, online, rows, candidate.settings.algorithm == "hard"),
        weight_kind=kind,
        scale=scale,
        n_labelled=state.n_labelled + surveyed.weighing.n_labelled,
    )
