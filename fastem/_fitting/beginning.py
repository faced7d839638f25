"""Where each candidate's climb on all the rows begins: given values, plain starts or the search."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastem._engine.group import Coarsening
from fastem._engine.model import Model, Params
from fastem._fitting import tuning
from fastem._fitting.moves import Neighbourhood
from fastem._fitting.optimisers import Fits
from fastem._fitting.preparation import Prepared
from fastem._fitting.rarities import with_rare_clusters
from fastem._fitting.search import Search
from fastem._fitting.starts import Sample, draw_starts
from fastem._sources.batch import Batch
from fastem._trees import take
from fastem._types import Array


class Settings(NamedTuple):
    algorithm: str
    tol: float
    max_iter: int
    n_init: int | None  # plain starts, if any are asked for
    init_params: str

    @property
    def searches(self) -> bool:
        """Whoever asks for several starts wants more than the default, and never less."""
        return self.n_init is None or (self.n_init > 1 and self.algorithm == "auto")


class Initial(NamedTuple):
    """Starting values: the weights, and some fields of each group's parameters, for one model."""

    weights: Array | None
    parts: tuple[Mapping[str, Array], ...]
    objective: float | None = None  # of the fit that these values come from
    unfinished: Fits | None = None  # where that fit ran out of iterations

    @property
    def any(self) -> bool:
        return self.weights is not None or any(self.parts)

    def located(self, model: Model) -> list[bool]:
        """Whether each group is told where its components are, which its first field says."""
        return [group.Params._fields[0] in part for group, part in zip(model.groups, self.parts)]

    def complete(self, model: Model) -> Params | None:
        kinds = [group.Params for group in model.groups]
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


class Entrant(NamedTuple):
    """A model that is ready to be fitted."""

    model: Model
    settings: Settings
    initial: Initial
    kind: Hashable  # the same for models that differ only in their number of components


def _plain_starts(entrant: Entrant, data: Prepared, rng: np.random.Generator) -> Params:
    model, settings, initial, _ = entrant
    if complete := initial.complete(model):
        return complete
    size = max(tuning.PLAIN_ROWS, tuning.PLAIN_ROWS_PER_COMPONENT * model.n_components)
    sample = Sample.of(model, data.sample.first(size), data.rows)
    if any(located := initial.located(model)):
        alike = sample.around(np.zeros((1, model.n_components), int))
        draft = initial.over(sample.model.maximise(alike))
        groups = zip(sample.model.groups, located, draft.parts, alike.parts)
        parts = tuple(
            group.expected(own) if given else broad for group, given, own, broad in groups
        )
        broad = sample.model.maximise(alike._replace(parts=parts))
        return initial.over(sample.steadied(broad, 1, hard=bool(model.continuous)))
    return initial.over(draw_starts(sample, settings.init_params, settings.n_init or 1, rng))


def _borrowed(search: Search, smaller: Params | None, rng: np.random.Generator) -> list[Params]:
    if smaller is None:
        return []
    sample = search.sample
    fewer = sample._replace(model=replace(sample.model, n_components=smaller.weights.shape[1]))
    return [sample.model.maximise(Neighbourhood(fewer, smaller, rng).grown(tuning.FIRST_STARTS))]


def _searched(entrants: Sequence[Entrant], data: Prepared, rng: np.random.Generator) -> list[Fits]:
    """Search in order of size, so that each model can borrow from a smaller one of its kind."""
    explored: dict[int, tuple[Search, Fits]] = {}
    found: dict[tuple[Hashable, int], Params] = {}
    for i in np.argsort([entrant.model.n_components for entrant in entrants], kind="stable"):
        model, settings, _, kind = entrants[i]
        search, k = Search(model, data, rng, len(entrants)), model.n_components
        pool = search.explore(
            settings.init_params, _borrowed(search, found.get((kind, k - 1)), rng)
        )
        explored[i], found[kind, k] = (search, pool), take(pool.params, slice(1))
    best = {search: search.refine(pool) for _, (search, pool) in sorted(explored.items())}
    sampled = {
        s: fit
        for s, fit in best.items()
        if s.model.n_components > 1 and s.explored < data.rows.size
    }
    return list((best | dict(with_rare_clusters(sampled, data, rng))).values())


def _coarsening(model: Model) -> Coarsening | None:
    first, *others = model.groups
    return None if others or model.n_components == 1 else first.coarser(model.n_components)


def _coarse_start(
    entrant: Entrant, coarse: Coarsening, data: Prepared, rng: np.random.Generator
) -> Params:
    def coarsened(batch: Batch) -> Batch:
        return batch._replace(parts=tuple(map(coarse.rows, batch.parts)))

    rows = replace(data.rows, stream=data.rows.stream.transform(partial(map, coarsened)), held=None)
    entrant = entrant._replace(model=replace(entrant.model, groups=(coarse.group,)))
    sample = data.sample._replace(batch=coarsened(data.sample.batch))
    (best,) = _searched([entrant], data._replace(rows=rows, sample=sample), rng)
    return best.params._replace(parts=tuple(map(coarse.params, best.params.parts)))


def _searches(entrant: Entrant, data: Prepared, alone: bool) -> bool:
    model, settings, initial, _ = entrant
    known = data.weighing.n_labelled == data.weighing.n_rows
    if initial.any or known or (alone and model.n_components == 1):  # with nothing to lend, either
        return False
    return settings.searches


def find_starts(
    entrants: Sequence[Entrant], data: Prepared, rng: np.random.Generator
) -> list[list[Params | Fits]]:
    """For each entrant its plain starts, or what the search found, or both in that order.

    The search goes first, so that asking for plain starts as well cannot change what it finds.
    """
    searching = [i for i, e in enumerate(entrants) if _searches(e, data, len(entrants) == 1)]
    found: dict[int, Params | Fits] = {}
    for i in searching:
        if coarse := _coarsening(entrants[i].model):
            found[i] = _coarse_start(entrants[i], coarse, data, rng)
    if rest := [i for i in searching if i not in found]:
        found.update(zip(rest, _searched([entrants[i] for i in rest], data, rng)))
    starts: list[list[Params | Fits]] = [
        [found[i]] if i in found else [] for i in range(len(entrants))
    ]
    for entrant, own in zip(entrants, starts):
        if entrant.settings.n_init or not own:
            own.insert(0, entrant.initial.unfinished or _plain_starts(entrant, data, rng))
    return starts
