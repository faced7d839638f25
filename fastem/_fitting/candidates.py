"""Fitting many candidate models to the same rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fastem._families.model import Model, Params
from fastem._families.trees import take
from fastem._fitting.em import Fits, Run, step_together
from fastem._fitting.fit import Settings, finish_searches, new_run
from fastem._fitting.moves import Neighbourhood
from fastem._fitting.preparation import Prepared
from fastem._fitting.rows import Rows
from fastem._fitting.search import Search

_BORROWED = 6  # starts grown from the candidate with one component fewer
_SLACK = 0.05  # a loser's criterion is settled to this share of its distance from the leader


def _borrowed(search: Search, smaller: Params | None, rng: np.random.Generator) -> list[Params]:
    if smaller is None:
        return []
    sample = search.sample
    fewer = sample._replace(model=replace(sample.model, n_components=smaller.weights.shape[1]))
    return [sample.model.maximise(Neighbourhood(fewer, smaller, rng).grown(_BORROWED))]


def search_together(
    models: Sequence[Model],
    kinds: Sequence[object],
    data: Prepared,
    settings: Sequence[Settings],
    rng: np.random.Generator,
) -> list[Run]:
    """Search in order of size, so that each model can borrow from a smaller one of its kind."""
    searches: dict[int, tuple[Search, Fits]] = {}
    found: dict[tuple[object, int], Params] = {}
    for i in np.argsort([model.n_components for model in models], kind="stable"):
        search, k = Search(models[i], data, rng, len(models)), models[i].n_components
        pool = search.explore(
            settings[i].init_params, _borrowed(search, found.get((kinds[i], k - 1)), rng)
        )
        searches[i], found[kinds[i], k] = (search, pool), take(pool.params, slice(1))
    starts = finish_searches([searches[i] for i in range(len(models))], data, rng)
    return [new_run(*group) for group in zip(models, starts, [data.rows] * len(models), settings)]


def run_together(
    rows: Rows, runs: Sequence[Run], price: float | None, watch: Callable[[Run], None] | None
) -> None:
    """Share each read. A candidate that cannot win, when each parameter costs `price` of the
    log-likelihood for each row, stops short of full precision."""
    tolerances = [run.tol for run in runs]
    while active := [run for run in runs if not run.done]:
        step_together(rows, active, watch)
        if price is None:
            continue
        merits = [run.objective.max() - price * run.model.n_parameters for run in runs]
        lead = max(
            (merit for merit, run in zip(merits, runs) if not run.collapsed), default=-np.inf
        )
        for run, tol, merit in zip(runs, tolerances, merits):
            run.tol = max(tol, _SLACK * (lead - merit)) if run.estimates_gain else tol
