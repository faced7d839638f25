"""A fitted model, or a selection among models, as text that fits on a screen or two."""

import math
import textwrap
from collections.abc import Iterator
from itertools import combinations, count
from typing import Any

import numpy as np

from fastem._checks import flagged
from fastem._inference.criteria import Totals
from fastem._report.text import WIDTH, counted, folded, label, number, table
from fastem._report.view import Parameter, View, largest
from fastem._types import Array

_COMPONENTS, _COLUMNS, _LEVELS, _CORRELATED = 20, 12, 8, 4  # the most that are shown
_WEIGHTS = {
    "frequency": "frequencies: a weight of 3 counts as three rows",
    "sampling": "sampling weights, rescaled to sum to the number of rows",
    "unknown": "counts or survey weights? Set weight_kind to see the criteria and sizes",
}
Row = list[str]


def summary(model: Any) -> str:
    view = View(model)
    shown = largest(view.weights, _COMPONENTS)
    notes = [textwrap.fill(note, WIDTH) for note in (*_omissions(view), *_cautions(view))]
    parts = [
        _title(view),
        table(list(_facts(model)), left=2),
        folded(list(_estimates(view, shown)), left=2),
        *(_top_counts(view, shown, p) for p in view.parameters if p.group.compositional),
        "\n".join(notes),
    ]
    return "\n\n".join(filter(None, parts))


def _sample_size(model: Any) -> float | None:
    size = getattr(model, "n_samples_", math.nan)
    return None if math.isnan(size) else size


def _adjusted(model: Any) -> float:
    """Older files and online fits have only the plain log-likelihood."""
    return getattr(model, "adjusted_log_likelihood_", model.log_likelihood_)


def criteria(model: Any) -> dict[str, float]:
    """AIC and BIC on the rows that were fitted, if the model knows its likelihood there."""
    if not hasattr(model, "log_likelihood_") or not _sample_size(model):
        return {}
    totals = Totals(_adjusted(model) / model.n_samples_, model.n_samples_, model.n_parameters_)
    return {"aic": totals.aic, "bic": totals.bic}


def _title(view: View) -> str:
    model = view.model
    facts = [counted(view.k, "component"), counted(len(view.features), "column")]
    if _sample_size(model):
        facts.append(counted(model.n_samples_, "row"))
    if hasattr(model, "means_"):
        facts.append(f"{model.covariance_type} covariance")
    return f"{type(model).__name__}: {', '.join(facts)}"


def _facts(model: Any) -> Iterator[Row]:
    if scores := criteria(model):
        total = model.log_likelihood_
        yield ["log-likelihood", f"{total:,.3f} ({total / model.n_samples_:,.6f} per row)"]
        mark = " (adjusted: a spike gets no credit for being narrow)" * (_adjusted(model) != total)
        yield from ([name.upper(), f"{value:,.3f}{mark}"] for name, value in scores.items())
    elif hasattr(model, "total_weight_"):
        yield ["log-likelihood", f"{model.log_likelihood_ / model.total_weight_:,.6f} per row"]
    if hasattr(model, "n_parameters_"):
        yield ["parameters", f"{model.n_parameters_:,}"]
    if math.isfinite(getattr(model, "g_squared_", math.nan)):
        freedom = counted(model.degrees_of_freedom_, "degree")
        yield ["G-squared", f"{model.g_squared_:,.3f} on {freedom} of freedom"]
    if hasattr(model, "relative_entropy_"):
        yield ["relative entropy", f"{model.relative_entropy_:.3f} (1 is perfect separation)"]
    if kind := getattr(model, "weight_kind_", None):
        yield ["row weights", _WEIGHTS[kind]]
    if model.prior is not None:
        yield ["prior", "in use, so the estimates are posterior modes"]
    if model.fixed:
        yield ["fixed", model.fixed if isinstance(model.fixed, str) else ", ".join(model.fixed)]
    if hasattr(model, "converged_"):
        yield ["converged", _convergence(model)]


def _convergence(model: Any) -> str:
    if not model.converged_ and model.n_iter_ and getattr(model, "n_passes_", 0) == 1:
        return "not assessed: the fit is online, and its log-likelihood is a running estimate"
    work = counted(model.n_iter_, "iteration")
    if hasattr(model, "n_passes_"):
        work += f" and {counted(model.n_passes_, 'pass')} over the data"
    return f"{'yes' if model.converged_ else 'NO'}, after {work}"


def _estimates(view: View, shown: Array) -> Iterator[Row]:
    weights = view.weights[shown]
    yield ["component", "", *map(str, shown)]
    yield ["weight", "", *(f"{w:.4f}" if w >= 5e-5 or not w else f"{w:.0e}" for w in weights)]
    if n := _sample_size(view.model):
        yield ["size", "", *(f"{size:,.1f}" for size in weights * n)]
    yield from _continuous_rows(view, shown)
    for j in view.telling_categorical(_COLUMNS):
        yield from _level_rows(view, shown, j)
    for parameter in (p for p in view.parameters if not p.group.compositional):
        for owner, kind, values in view.telling_values(parameter, _COLUMNS):
            yield [label(owner), label(kind), *map(number, values[shown])]


def _continuous_rows(view: View, shown: Array) -> Iterator[Row]:
    means, deviations = view.means[shown].T, view.deviations[shown].T
    names = [label(view.name(feature)) for feature in view.continuous]
    for j in view.telling_continuous(_COLUMNS):
        yield [names[j], "mean", *map(number, means[j], deviations[j])]
        yield ["", "sd", *map(number, deviations[j])]
    for i, j in combinations(range(len(names)), 2) if len(names) <= _CORRELATED else ():
        if (r := view.correlations(i, j)[shown]).any():
            pair = f"{label(names[i], 20)}, {label(names[j], 20)}"
            yield [pair, "corr", *(f"{value:.3f}" for value in r)]


def _level_rows(view: View, shown: Array, column: int) -> Iterator[Row]:
    levels, probabilities = view.levels[column]
    common = largest(view.weights @ probabilities, _LEVELS - (len(levels) > _LEVELS))
    rows = [(label(levels[i], 24), probabilities[shown, i]) for i in common]
    if rest := len(levels) - len(common):
        rows.append((f"({rest:,} others)", np.delete(probabilities[shown], common, 1).sum(1)))
    for i, (level, values) in enumerate(rows):
        name = "" if i else label(view.name(view.categorical[column]))
        yield [name, level, *(f"{p:.4f}" for p in values)]


def _top_counts(view: View, shown: Array, parameter: Parameter) -> str:
    *_, labels, probabilities = parameter
    rows = [["component", "likeliest columns"]]
    for k in shown:
        top = np.argsort(-probabilities[k], kind="stable")[:_LEVELS]
        cells = [f"{label(view.name(labels[j][0]), 20)} {probabilities[k, j]:.3g}" for j in top]
        while len(", ".join(cells)) > WIDTH - 11:
            cells.pop()
        rows.append([str(k), ", ".join(cells)])
    return table(rows, left=2)


def _omissions(view: View) -> Iterator[str]:
    if view.k > _COMPONENTS:
        share = np.sort(view.weights)[-_COMPONENTS:].sum()
        yield f"Shown: the {_COMPONENTS} heaviest of {view.k:,} components (weight {share:.3f})."
    sizes = {"continuous columns": len(view.continuous), "categorical columns": len(view.levels)}
    listed = (p for p in view.parameters if not p.group.compositional)
    for kind, size in (sizes | {f"{p.key} of {p.name}": len(p.labels) for p in listed}).items():
        if size > _COLUMNS:
            which = " in which the components differ most" if view.k > 1 else ""
            yield f"Shown: {_COLUMNS} of {size:,} {kind}{which}."


def _components(flags: Any) -> str:
    noun = "components" if np.count_nonzero(flags) > 1 else "component"
    return f"{noun} {flagged(count(), np.ravel(flags))}"


def _cautions(view: View) -> Iterator[str]:
    model = view.model
    if np.any(degenerate := getattr(model, "degenerate_", False)):
        yield (
            f"Degenerate: {_components(degenerate)}. A variance is held at a floor, because the "
            "rows share a value or lie in a plane."
        )
    if np.any(
        empty := view.weights * (_sample_size(model) or getattr(model, "total_weight_", 1e12)) < 0.5
    ):
        yield f"Empty: {_components(empty)}, with less than half a row. Try fewer components."
    if not getattr(model, "identified_", True):
        yield "Not identified: other parameters fit exactly as well. Use fewer classes."


def _remark(row: dict[str, Any]) -> str:
    if row["error"]:
        return "failed"
    faults = [name for name in ("collapsed", "adjusted") if row[name]]
    return ", ".join(faults + ["not converged"] * (not row["converged"]))


def ranking(selection: Any) -> str:
    """The candidates, best first, and why any failed."""
    criterion, candidates = selection.criterion, selection.table_
    varied = [name.removeprefix("n_").removesuffix("_type") for name in selection.varied]
    rows = [[*varied, "log-likelihood", "parameters", criterion.upper(), "behind", ""]]
    for row in candidates:
        behind = row[criterion] - candidates[0][criterion]
        figures = [f"{row['log_likelihood']:,.2f}", f"{row['n_parameters']:,}"]
        figures += [f"{row[criterion]:,.2f}", f"{behind:,.2f}"]
        arguments = [label(row[name]) for name in selection.varied]
        rows.append([*arguments, *(["-"] * 4 if row["error"] else figures), _remark(row)])
    errors = list(dict.fromkeys(row["error"] for row in candidates if row["error"]))
    title = f"{counted(len(candidates), 'candidate')} by {criterion.upper()}, best first"
    return "\n".join([title, "", table(rows, len(varied)), *(f"Failed: {e}" for e in errors[:3])])
