"""Stepwise online EM (Cappé and Moulines, 2009), for rows that can be read only once."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastem._families.categorical import CategoricalFamily
from fastem._families.gaussian.columns import OutOfRange
from fastem._families.levels import take_inventory
from fastem._families.model import Model, Params, Stats
from fastem._families.tabular import TableMeans, TableParams
from fastem._fitting.encoding import Input
from fastem._fitting.expectation import Measures, Stack, expectation
from fastem._fitting.passes import Question
from fastem._fitting.preparation import Weighing
from fastem._fitting.rows import Rows
from fastem._sources import Chunk
from fastem._sources.batch import Batch, concatenate, in_multiples
from fastem._sources.stream import Stream

_DECAY = 0.7  # steps fall as this power of a batch's share of all the rows so far
_STEP_ROWS = 16_384


class Online(NamedTuple):
    params: Params
    stats: Stats  # a fading average over the batches so far; its counts sum to their weight
    log_likelihood: float  # for each row, faded likewise


def step_through(
    model: Model, state: Online, batches: Iterable[Batch], rows: Rows, hard: bool
) -> Online:
    """One step for each small batch. `rows` says what the batches' weights stand for."""
    for batch in in_multiples(batches, 1, max(_STEP_ROWS, 4 * model.n_parameters)):
        step = rows.holding(batch)
        stack = Stack(model, state.params, step, Question(hard=hard))
        expectation(step, [stack])
        old, new, measured = state.stats, stack.statistics(), Measures(*stack.measures)
        total = old.counts.sum() + step.count
        # With one component no responsibility goes stale, so nothing needs forgetting.
        share = (step.count / total) ** (_DECAY if model.n_components > 1 else 1)
        stats = model.merge(
            old._replace(counts=old.counts * ((1 - share) * total / old.counts.sum())),
            new._replace(counts=new.counts * (share * total / step.count)),
        )
        faded = state.log_likelihood + share * (measured.log_likelihood[0] - state.log_likelihood)
        state = Online(model.maximise(stats, state.params, rows.n_threads), stats, float(faded))
    return state


def look_at(data: Input, model: Model, chunk: Chunk, weight_kind: str) -> tuple[Model, Rows]:
    """Check and encode a chunk, and fit the model's floors and tile steps to it."""
    encoder = data.encoder(model.families)
    batch = concatenate(list(encoder.live_rows(model.n_components, [chunk])))
    weighing = Weighing.of(batch.size, batch.weights)
    try:
        families = tuple(
            family.adapted(family.survey(part, data.n_threads), part, batch)
            for family, part in zip(model.families, batch.parts)
        )
    except OutOfRange:
        encoder.check_range(chunk)
        raise
    constant = (
        0.0 if batch.constants is None else np.average(batch.constants, weights=batch.weights)
    )
    stream, count = Stream(lambda: (batch,), data.budget), weighing.observations(weight_kind)
    rows = Rows(stream, (batch.size,), weighing.weight, count, constant, False, data.n_threads)
    return replace(model, families=families), rows


def with_new_levels(model: Model, state: Online, chunk: Chunk) -> tuple[Model, Online]:
    """Make room for levels that appear for the first time, as unlikely in every component."""
    families, values, means = (
        list(model.families),
        list(state.params.parts),
        list(state.stats.parts),
    )
    for i, family in enumerate(families):
        if isinstance(family, CategoricalFamily):
            families[i], widen = family.widened(take_inventory([chunk], family.names))
            values[i] = TableParams(widen(values[i].values, 1e-12))
            means[i] = TableMeans(widen(means[i].means, 0.0))
    params, stats = (
        state.params._replace(parts=tuple(values)),
        state.stats._replace(parts=tuple(means)),
    )
    return replace(model, families=tuple(families)), state._replace(params=params, stats=stats)
