"""Stepwise online EM (Cappé and Moulines, 2009), for rows that are seen only once."""

from dataclasses import replace
from typing import NamedTuple

from fastem._engine.encoding import Input
from fastem._engine.expectation import evaluate
from fastem._engine.model import Model, Params, Stats
from fastem._engine.rows import Rows
from fastem._fitting.optimisers import check_finite
from fastem._sources import Chunk
from fastem._sources.stream import Stream

_DECAY = 0.7  # steps fall as this power of a batch's share of all the rows so far
_STEP_ROWS = 16_384  # a larger batch may repeat its step, once for each time that it holds these


class Online(NamedTuple):
    params: Params
    stats: Stats  # a fading average over the batches so far; its counts sum to their weight
    log_likelihood: float  # for each row, faded likewise


def take_step(model: Model, old: Online, rows: Rows, hard: bool) -> Online:
    """All of `rows` are one batch, so their order cannot matter.

    A large batch may move the parameters so far that its own responsibilities go stale. Then the
    step is taken again with fresh ones, until it gains less than the batch's noise.
    """
    before = old.stats.counts.sum()
    total, noise = before + rows.count, model.n_parameters / rows.size / 2
    # With one component no responsibility goes stale, so nothing needs forgetting.
    share = (rows.count / total) ** (_DECAY if model.n_components > 1 else 1)
    faded = old.stats._replace(counts=old.stats.counts * ((1 - share) * total / before))
    params, score = old.params, -float("inf")
    for _ in range(-(-rows.size // _STEP_ROWS)):
        evaluation, previous = evaluate(rows, model, params, hard=hard), score
        new, score = evaluation.statistics(), float(evaluation.log_likelihood[0])
        stats = model.merge(faded, new._replace(counts=new.counts * (share * total / rows.count)))
        params = model.maximise(stats, params, rows.n_threads)
        if not score - previous > noise:
            break
    check_finite(params, score)
    return Online(params, stats, old.log_likelihood + share * (score - old.log_likelihood))


def with_new_levels(
    model: Model, state: Online, data: Input, chunks: Stream[Chunk]
) -> tuple[Model, Online]:
    """Make room for levels that appear for the first time."""
    encoder, groups = data.encoder(model.groups), list(model.groups)
    values, means = list(state.params.parts), list(state.stats.parts)
    for i, (group, columns) in enumerate(zip(model.groups, data.columns)):
        own = encoder.own_chunks(i, chunks)
        groups[i], widen = group.with_new_levels(own, data.source, columns, data.n_threads)
        values[i], means[i] = widen(values[i]), widen(means[i])
    params = state.params._replace(parts=tuple(values))
    stats = state.stats._replace(parts=tuple(means))
    return replace(model, groups=tuple(groups)), state._replace(params=params, stats=stats)
