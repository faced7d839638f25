"""Choosing among models by an information criterion."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sklearn.base import clone

from fastem import _checks as check
from fastem._engine.expectation import Engine
from fastem._engine.rows import Rows
from fastem._engine.trial import Trial
from fastem._estimators import stepwise
from fastem._estimators.base import BaseMixture
from fastem._estimators.caution import warn
from fastem._estimators.progress import watching
from fastem._fitting import recipe
from fastem._fitting.optimisers import within_range
from fastem._fitting.recipe import Fit
from fastem._inference.criteria import Totals, relative_entropy
from fastem._sources import open_source
from fastem._types import Data
lazy from fastem._report.plots import plot_selection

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
    "families",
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
        return plot_selection(self)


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


def _failure(arguments: dict[str, Any], error: Exception) -> dict[str, Any]:
    blank = dict.fromkeys(_MEASURES, math.nan)
    flags = dict.fromkeys(("converged", "adjusted", "degenerate", "collapsed"), False)
    return arguments | blank | flags | {"error": str(error)}


def _rows(fits: Sequence[Fit], rows: Rows) -> Iterator[dict[str, Any]]:
    """From one read, in which a fit with spikes is also evaluated without them."""
    widened = [fit.model.without_spikes(fit.params) for fit in fits]
    trials = [Trial.of(*fit[:2], statistics=False, entropy=True) for fit in fits]
    spiked = [(fit.model, wide) for fit, (wide, spikes) in zip(fits, widened) if spikes.any()]
    found = Engine(rows).evaluate(trials + [Trial.of(*pair, statistics=False) for pair in spiked])
    adjustments = iter(found[len(fits) :])
    for (model, params, converged, *_), (_, spikes), plain in zip(fits, widened, found):
        fair = next(adjustments) if spikes.any() else plain
        sizes = params.weights * rows.count
        totals = Totals(float(fair.log_likelihood[0]), rows.count, model.n_parameters)
        yield {
            "log_likelihood": float(plain.log_likelihood[0]) * rows.count,
            "n_parameters": model.n_parameters,
            "aic": totals.aic,
            "bic": totals.bic,
            "icl": totals._replace(mean=float(fair.classification[0])).bic,
            "relative_entropy": relative_entropy(plain.entropy[0], model.n_components),
            "smallest_weight": float(params.weights.min()),
            "converged": converged,
            "adjusted": bool(spikes.any()),
            "degenerate": bool(model.degenerate(params).any()),
            "collapsed": bool((model.collapsed(params, rows.count) | (sizes < 0.5)).any()),
            "error": None,
        }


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

    The criteria give no credit to a component for being narrower than the data can show.
    """
    check.choice("criterion", criterion, CRITERIA)
    if not isinstance(estimator, BaseMixture):
        raise check.refuse("estimator", "a fastem estimator, such as GaussianMixture()", estimator)
    source, grid = open_source(data), _grid(estimator, {"n_components": n_components, **choices})
    estimators = [clone(estimator).set_params(**arguments) for arguments in grid]
    (features, *_), (job, *_), candidates = zip(
        *(e._order(source, sample_weight, None, False) for e in estimators)
    )
    checkpoint = estimators[candidates.index(recipe.leader(candidates))]._checkpoint(
        features, job.seed, None, grid
    )
    job = job._replace(needs_size="Choosing a model", criterion=criterion, checkpoint=checkpoint)
    with (
        within_range(),
        watching(estimator.verbose, estimator.verbose_interval, job.meter) as watch,
    ):
        outcomes, prepared = recipe.fit(job._replace(watch=watch), candidates)
        fits = {i: fit for i, fit in enumerate(outcomes) if isinstance(fit, Fit)}
        failures = [
            _failure(a, error) for a, error in zip(grid, outcomes) if isinstance(error, ValueError)
        ]
        if not fits:
            raise ValueError(f"No candidate could be fitted. {failures[0]['error']}")
        rows = {i: grid[i] | row for i, row in zip(fits, _rows([*fits.values()], prepared.rows))}
        # A user's family cannot be widened, so after a collapse its criterion means nothing.
        audited = any(group.audited for group in prepared.groups)
        order = sorted(rows, key=lambda i: (audited and rows[i]["collapsed"], rows[i][criterion]))
        best, fit = estimators[order[0]], fits[order[0]]
        attributes = best._attributes(fit, features, prepared)
    if all(row["collapsed"] for row in rows.values()):
        warn(
            "Every candidate failed or collapsed onto a few rows, so the winner is a collapsed one."
        )
    best._warn(fit, attributes, prepared)
    _warn_at_the_edge(fit.model.n_components, {arguments["n_components"] for arguments in grid})
    best._adopt(attributes | stepwise.kept_after(best, attributes, features, fit, prepared))
    if checkpoint:
        checkpoint.clear()
    return Selection(best, [rows[i] for i in order] + failures, criterion, tuple(grid[0]))
