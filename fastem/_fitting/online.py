"""Stepwise online EM (Cappé and Moulines, 2009), for rows that are seen only once."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from fastem._families.categorical import CategoricalFamily
from fastem._families.levels import check_spellings, inventory_of
from fastem._families.model import Model, Params, Stats
from fastem._families.tabular import TableMeans, TableParams
from fastem._fitting.em import check_finite
from fastem._fitting.encoding import Input
from fastem._fitting.expectation import Measures, Stack, expectation
from fastem._fitting.passes import Question
from fastem._fitting.rows import Rows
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
        stack = Stack(model, params, rows, Question(hard=hard))
        expectation(rows, [stack])
        new, previous = stack.statistics(), score
        score = float(Measures(*stack.measures).log_likelihood[0])
        stats = model.merge(faded, new._replace(counts=new.counts * (share * total / rows.count)))
        params = model.maximise(stats, params, rows.n_threads)
        if not score - previous > noise:
            break
    check_finite(params, score)
    return Online(params, stats, old.log_likelihood + share * (score - old.log_likelihood))


def with_new_levels(
    model: Model, state: Online, data: Input, chunks: Stream[Chunk]
) -> tuple[Model, Online]:
    """Make room for levels that appear for the first time, as unlikely in every component."""
    families, values, means = map(list, (model.families, state.params.parts, state.stats.parts))
    for i, family in enumerate(model.families):
        if isinstance(family, CategoricalFamily):
            found = inventory_of(chunks, family.names, data.n_threads)
            check_spellings(found, data.table, data.columns[i])
            families[i], widen = family.widened(found)
            values[i] = TableParams(widen(state.params.parts[i].values, 1e-12))
            means[i] = TableMeans(widen(state.stats.parts[i].means, 0.0))
    params = state.params._replace(parts=tuple(values))
    stats = state.stats._replace(parts=tuple(means))
    return replace(model, families=tuple(families)), state._replace(params=params, stats=stats)
