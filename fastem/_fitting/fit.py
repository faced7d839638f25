"""A whole fit: from prepared rows to a start, through the EM loop, to one fitted model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastem._families.family import Coarsening
from fastem._families.gaussian import GaussianFamily
from fastem._families.model import Model, Params, heaviest_first
from fastem._families.trees import take
from fastem._fitting.acceleration import Accelerated
from fastem._fitting.em import Fits, Hard, Run, Textbook, Unaccelerated, check_finite
from fastem._fitting.expectation import Measures, measures
from fastem._fitting.outliers import with_distant_clusters
from fastem._fitting.preparation import Prepared
from fastem._fitting.rows import Rows
from fastem._fitting.search import Search, ranking, start_kinds
from fastem._fitting.starts import Sample, draw_starts
from fastem._sources.batch import Batch
from fastem._types import Array

ALGORITHMS = ("auto", "em", "hard")
_BRIEF_PASS = 2e6  # operations; setting up a pass takes longer than these
_START_ROWS = 8192
_LABELLED_STARTS = 8


class Settings(NamedTuple):
    algorithm: str
    tol: float
    max_iter: int
    n_init: int | None  # None is the search
    init_params: str


class Given(NamedTuple):
    """Starting values: the weights, and some fields of each family's parameters, for one model."""

    weights: Array | None
    parts: tuple[Mapping[str, Array], ...]

    @property
    def any(self) -> bool:
        return self.weights is not None or any(self.parts)

    @property
    def located(self) -> bool:
        return any("means" in part or "values" in part for part in self.parts)

    def complete(self, model: Model) -> Params | None:
        kinds = [family.Params for family in model.families]
        weights = np.ones((1, 1)) if model.n_components == 1 else self.weights
        if weights is None or any(
            set(kind._fields) - set(part) for kind, part in zip(kinds, self.parts)
        ):
            return None
        return Params(weights, tuple(kind(**part) for kind, part in zip(kinds, self.parts)))

    def over(self, params: Params) -> Params:
        n = len(params.weights)
        weights = params.weights if self.weights is None else self.weights.repeat(n, axis=0)
        stacks = (
            {name: value.repeat(n, axis=0) for name, value in part.items()} for part in self.parts
        )
        return Params(weights, tuple(p._replace(**stack) for p, stack in zip(params.parts, stacks)))


class Fit(NamedTuple):
    model: Model
    params: Params
    converged: bool
    history: list[float]
    objective: float
    log_likelihood: float  # for each row


def _plain_starts(
    model: Model, data: Prepared, settings: Settings, given: Given, rng: np.random.Generator
) -> Params:
    if complete := given.complete(model):
        return complete
    size = max(_START_ROWS, 16 * model.n_components)
    sample = Sample.of(model, data.sample.pick(slice(size)), data.rows)
    if given.located:
        alike = sample.around(np.zeros((1, model.n_components), int))
        draft = given.over(sample.model.maximise(alike))
        broad = sample.model.expected(draft, 1.0)._replace(counts=alike.counts)
        return given.over(sample.grow(broad, hard=isinstance(model.families[0], GaussianFamily)))
    labels = sample.batch.labels
    unseen = labels is not None and len(np.unique(labels[labels >= 0])) < model.n_components
    n = settings.n_init or (_LABELLED_STARTS if unseen else 1)
    return given.over(draw_starts(sample, start_kinds(settings.init_params, n), rng))


def searches(data: Prepared, settings: Settings, given: Given) -> bool:
    return settings.n_init is None and not given.any and data.sample.labels is None


def finish_searches(
    explored: Sequence[tuple[Search, Fits]], data: Prepared, rng: np.random.Generator
) -> list[Fits]:
    """Each search's start for all the rows."""
    best = {search: search.refine(pool) for search, pool in explored}
    sampled = [s for s in best if s.model.n_components > 1 and s.explored < data.rows.size]
    models, fits = [s.model for s in sampled], [best[s] for s in sampled]
    return list(
        (best | dict(zip(sampled, with_distant_clusters(models, fits, data, rng)))).values()
    )


def new_run(model: Model, start: Params | Fits, rows: Rows, settings: Settings) -> Run:
    tol, max_iter = settings.tol, settings.max_iter
    if (
        settings.algorithm == "auto"
        and max_iter
        and all(f.accelerates(model.n_components) for f in model.families)
    ):
        return Accelerated(model, start, rows, tol, max_iter, _strictness(rows))
    kind = {"auto": Unaccelerated, "em": Textbook, "hard": Hard}[settings.algorithm]
    return kind(model, start.params if isinstance(start, Fits) else start, rows, tol, max_iter)


def _strictness(rows: Rows) -> float:
    """Where a pass costs next to nothing, spend a few more on the last digits."""
    return min(max((rows.size / 2e4) ** 3, 1e-5), 1)


def _coarse_start(
    model: Model, coarse: Coarsening, data: Prepared, settings: Settings, rng: np.random.Generator
) -> Params:
    def coarsened(batch: Batch) -> Batch:
        return batch._replace(parts=(coarse.rows(batch.parts[0]),))

    stream = data.rows.stream.transform(partial(map, coarsened))
    data = data._replace(
        rows=replace(data.rows, stream=stream, held=None), sample=coarsened(data.sample)
    )
    search = Search(replace(model, families=(coarse.family,)), data, rng)
    (best,) = finish_searches([(search, search.explore(settings.init_params))], data, rng)
    return best.params._replace(parts=(coarse.params(best.params.parts[0]),))


def begin(
    model: Model, data: Prepared, settings: Settings, given: Given, rng: np.random.Generator
) -> Run:
    if not searches(data, settings, given) or model.n_components == 1:
        return new_run(model, _plain_starts(model, data, settings, given, rng), data.rows, settings)
    if coarse := len(model.families) == 1 and model.families[0].coarser(model.n_components):
        return new_run(
            model, _coarse_start(model, coarse, data, settings, rng), data.rows, settings
        )
    search = Search(model, data, rng)
    (best,) = finish_searches([(search, search.explore(settings.init_params))], data, rng)
    return new_run(model, best, data.rows, settings)


def winner(run: Run, rows: Rows, reorder: bool) -> Fit:
    index = int(ranking(run.model, run.kept, run.objective, rows.least_count)[0])
    params, history = take(run.kept, [index]), run.history(index)
    check_finite(params, *history[-1:])
    if history and type(run) is Textbook and rows.size * run.model.cost.operations < _BRIEF_PASS:
        run.score_kept(index)
    return Fit(
        run.model,
        heaviest_first(params) if reorder else params,
        bool(run.converged[index]),
        history,
        float(run.objective[index]),
        float(run.log_likelihood[index]),
    )


def measure(rows: Rows, fits: list[Fit], entropy: bool = True) -> list[Measures]:
    """Likelihoods and entropies, from one read of the rows."""
    return measures(rows, [(fit.model, fit.params) for fit in fits], entropy)
