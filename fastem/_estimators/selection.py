"""Choosing among models by an information criterion."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from fastem._estimators import arguments as check
from fastem._estimators.base import BaseMixture, Job, check_estimable
from fastem._estimators.caution import warn
from fastem._estimators.limits import check_size
from fastem._estimators.progress import watching
from fastem._families.model import Model
from fastem._fitting.candidates import run_together, search_together
from fastem._fitting.em import Run, within_range
from fastem._fitting.expectation import Measures
from fastem._fitting.fit import Fit, begin, measure, searches, winner
from fastem._fitting.handover import handed_over
from fastem._fitting.preparation import Prepared
from fastem._fitting.rows import Meter
from fastem._inference.criteria import Totals, relative_entropy
from fastem._sources import open_table
from fastem._types import Data

CRITERIA = ("bic", "aic", "icl")
_MEASURES = (
    "log_likelihood",
    "n_parameters",
    "aic",
    "bic",
    "icl",
    "relative_entropy",
    "smallest_weight",
)
_SHARED = (
    "gaussian",
    "categorical",
    "poisson",
    "weight_kind",
    "memory_limit",
    "n_threads",
    "checkpoint",
    "random_state",
)


@dataclass
class Selection:
    best_: Any
    """The winning estimator, fitted."""
    table_: list[dict[str, Any]]
    """One row for each candidate, best first."""
    criterion: str
    varied: tuple[str, ...]
    """The arguments that differ among the candidates."""

    def plot(self) -> Any:
        """Draw the criterion against the number of components, and return the Matplotlib figure."""
        from fastem._report.plots import plot_selection

        return plot_selection(self)


class _Candidate(NamedTuple):
    arguments: dict[str, Any]
    estimator: BaseMixture
    job: Job


def _grid(estimator: BaseMixture, choices: Mapping[str, Any]) -> list[dict[str, Any]]:
    lists = {}
    for name, values in choices.items():
        if name in _SHARED:
            raise ValueError(f"All candidates must have the same {name}. Set it on the estimator.")
        lists[name] = (
            [values]
            if isinstance(values, str | Mapping) or not isinstance(values, Iterable)
            else list(values)
        )
        if not lists[name]:
            raise check.refuse(name, "at least one value to try", values)
    lists["n_components"] = [check.integer("n_components", k, 1) for k in lists["n_components"]]
    return [dict(zip(lists, values)) for values in itertools.product(*lists.values())]


def _fitness_to_lead(candidate: _Candidate) -> tuple[bool, int]:
    """One candidate reads the data for all: the smallest of those that need to learn the most."""
    model = candidate.job.model
    return not getattr(model.families[0], "wants_covariance", False), model.n_components


def _failure(arguments: dict[str, Any], error: Exception) -> dict[str, Any]:
    blank = dict.fromkeys(_MEASURES, math.nan)
    return (
        arguments
        | blank
        | {"converged": False, "degenerate": False, "collapsed": False, "error": str(error)}
    )


def _row(arguments: dict[str, Any], fit: Fit, measured: Measures, count: float) -> dict[str, Any]:
    model, params = fit.model, fit.params
    totals = Totals(float(measured.log_likelihood[0]), count, model.n_parameters)
    return arguments | {
        "log_likelihood": totals.log_likelihood,
        "n_parameters": model.n_parameters,
        "aic": totals.aic,
        "bic": totals.bic,
        "icl": totals._replace(mean=float(measured.classification[0])).bic,
        "relative_entropy": relative_entropy(measured.entropy[0], model.n_components),
        "smallest_weight": float(params.weights.min()),
        "converged": fit.converged,
        "degenerate": bool(model.degenerate(params).any()),
        "collapsed": bool(model.collapsed(params, count).any()),
        "error": None,
    }


def _calibrated(candidate: _Candidate, data: Prepared) -> Model:
    model = candidate.job.model
    model = replace(
        model,
        families=tuple(f.calibrated_like(known) for f, known in zip(model.families, data.families)),
    )
    check_size(model.families, model.n_components, candidate.job.data.budget)
    check_estimable(model, data)
    return model


def _begin(
    candidates: list[_Candidate], models: list[Model], data: Prepared, rng: np.random.Generator
) -> list[Run]:
    givens = [c.estimator._given(model, warm=False) for c, model in zip(candidates, models)]
    settings = [candidate.job.settings for candidate in candidates]
    if all(searches(data, *pair) for pair in zip(settings, givens)):
        kinds = [repr(candidate.arguments | {"n_components": 0}) for candidate in candidates]
        return search_together(models, kinds, data, settings, rng)
    return [begin(m, data, s, g, rng) for m, s, g in zip(models, settings, givens)]


def _warn_at_the_edge(chosen: int, tried: set[int]) -> None:
    # Whoever starts from 2 has ruled out a single component on purpose.
    if len(tried) > 1 and (chosen == max(tried) or chosen == min(tried) > 2):
        most, more = ("largest", "More") if chosen == max(tried) else ("smallest", "Fewer")
        warn(
            f"The best n_components, {chosen}, is the {most} that was tried. {more} may be better.",
            UserWarning,
        )


def select(
    estimator: BaseMixture,
    data: Data,
    criterion: str = "bic",
    sample_weight: Any = None,
    n_components: Iterable[int] | int = range(1, 10),
    **choices: Any,
) -> Selection:
    """Fit a copy of `estimator` for each combination of `n_components` and other arguments' values.

    A candidate that fails, or collapses onto a few rows, is listed after all the healthy ones.
    """
    check.choice("criterion", criterion, CRITERIA)
    if not isinstance(estimator, BaseMixture):
        raise check.refuse("estimator", "a fastem estimator, such as GaussianMixture()", estimator)
    table, grid = open_table(data), _grid(estimator, {"n_components": n_components, **choices})
    estimators = [clone(estimator).set_params(**arguments) for arguments in grid]
    everyone = [
        _Candidate(a, e, e._job(table, sample_weight, None)) for a, e in zip(grid, estimators)
    ]
    lead = min(everyone, key=_fitness_to_lead)
    meter, seed = Meter(), check.seed_of(lead.estimator.random_state)
    with within_range(), watching(estimator.verbose, estimator.verbose_interval, meter) as watch:
        surveyed = lead.estimator._survey(lead.job, estimator._asked_kind(None), meter)
        surveyed.weighing.sample_size(estimator.weight_kind, "Choosing a model")
        journal = lead.estimator._journal(lead.job, surveyed, seed, None, grid)
        rng = lead.estimator._generator(journal, seed)
        _, prepared = lead.estimator._prepare(lead.job, surveyed, rng)
        candidates, models, failures = [], [], []
        for candidate in everyone:
            try:
                models.append(_calibrated(candidate, prepared))
                candidates.append(candidate)
            except ValueError as error:
                failures.append(_failure(candidate.arguments, error))
        if not candidates:
            raise ValueError(f"No candidate could be fitted. {failures[0]['error']}")
        runs, count = _begin(candidates, models, prepared, rng), prepared.rows.count
        prepared = prepared._replace(rows=replace(prepared.rows, journal=journal))
        price = 1 if criterion == "aic" else math.log(count) / 2
        record = handed_over(runs, journal, watch)
        run_together(prepared.rows, runs, None if criterion == "icl" else price / count, record)
        fits = [
            winner(run, prepared.rows, not c.estimator._has_starts())
            for run, c in zip(runs, candidates)
        ]
        rows = [
            _row(c.arguments, fit, measured, count)
            for c, fit, measured in zip(candidates, fits, measure(prepared.rows, fits))
        ]
        order = sorted(range(len(rows)), key=lambda i: (rows[i]["collapsed"], rows[i][criterion]))
        best, fit = candidates[order[0]], fits[order[0]]
        attributes = best.estimator._attributes(fit, best.job.layout, prepared)
    if rows[order[0]]["collapsed"]:
        warn(
            "Every candidate failed or collapsed onto a few rows, so the winner is a collapsed one."
        )
    best.estimator._warn(fit, attributes, prepared)
    _warn_at_the_edge(fit.model.n_components, {arguments["n_components"] for arguments in grid})
    best.estimator._adopt(attributes)
    if journal:
        journal.clear()
    return Selection(best.estimator, [rows[i] for i in order] + failures, criterion, tuple(grid[0]))
