"""Fitting many candidate models to the same rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fastem._families.model import Model, Params
from fastem._families.trees import take
from fastem._fitting.acceleration import Accelerated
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
    accelerated = {run: run.tol for run in runs if isinstance(run, Accelerated)}
    while active := [run for run in runs if not run.done]:
        step_together(rows, active, watch)
        if price is not None:
            _set_tolerances(accelerated, price)


def _set_tolerances(asked: Mapping[Accelerated, float], price: float) -> None:
    merits = {run: run.log_likelihood.max() - price * run.model.n_parameters for run in asked}
    lead = max((merit for run, merit in merits.items() if not run.collapsed), default=-np.inf)
    for run, tol in asked.items():
        needed = max(tol, _SLACK * (lead - merits[run]))
        if not run.done:
            run.tol = needed
        elif needed < run.tol / 2 or needed == tol < run.tol:  # its leader has since collapsed
            run.tol = needed
            run.reopen()
