"""Where each candidate's climb on all the rows begins: given values, plain starts or the search."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastem._engine.group import Coarsening
from fastem._engine.model import Model, Params
from fastem._fitting.growth import Growth, grows
from fastem._fitting.optimisers import Fits
from fastem._fitting.preparation import Prepared, plain_rows
from fastem._fitting.rarities import with_rare_clusters
from fastem._fitting.search import Search
from fastem._fitting.starts import Sample, draw_starts
from fastem._sources.batch import Batch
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


def _plain_starts(entrant: Entrant, data: Prepared, rng: np.random.Generator) -> Params:
    model, settings, initial = entrant
    if complete := initial.complete(model):
        return complete
    sample = Sample.of(model, data.sample.first(plain_rows(model.n_components)), data.rows)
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


def _searched(entrants: Sequence[Entrant], data: Prepared, rng: np.random.Generator) -> list[Fits]:
    best: dict[Search | Growth, Fits] = {}
    sampled: dict[Search, Fits] = {}
    for model, settings, _ in entrants:
        if grows(model, data):
            growth = Growth(model, data, rng)
            best[growth] = growth.fit(settings.init_params)
            continue
        search = Search(model, data, rng, len(entrants))
        best[search] = search.refine(search.explore(settings.init_params))
        if search.explored < data.rows.size:
            sampled[search] = best[search]
    return list((best | dict(with_rare_clusters(sampled, data, rng))).values())


def _coarsening(model: Model) -> Coarsening | None:
    first, *others = model.groups
    return None if others else first.coarser(model.n_components)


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


def _searches(entrant: Entrant, data: Prepared) -> bool:
    model, settings, initial = entrant
    known = data.weighing.n_labelled == data.weighing.n_rows
    return settings.searches and model.n_components > 1 and not (initial.any or known)


def find_starts(
    entrants: Sequence[Entrant], data: Prepared, rng: np.random.Generator
) -> list[list[Params | Fits]]:
    """For each entrant its plain starts, or what the search found, or both in that order.

    The search goes first, so that asking for plain starts as well cannot change what it finds.
    """
    searching = [i for i, e in enumerate(entrants) if _searches(e, data)]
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
