"""The plots. Each returns a Matplotlib figure of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from fastem._engine.encoding import Input
from fastem._engine.prediction import Predictor
from fastem._report.canvas import INK, LITERAL, Picture, colour, tidy
from fastem._report.gaussians import draw_gaussians, gaussians_size
from fastem._report.profiles import MOST_BARS, Profile, count_profile, draw_profile, level_profile
from fastem._report.sampling import sample_points
from fastem._report.text import label
from fastem._report.view import (
    View,
    largest,
    telling_categoricals,
    telling_gaussians,
    telling_rates,
)
from fastem._sources.source import listed

_GAUSSIANS, _MOST_GAUSSIANS, _MOST_CHOSEN = 4, 8, 100


def plot_model(
    model: Any, columns: Any = None, data: tuple[Predictor, Input] | None = None
) -> Picture:
    """A section for each kind of column. Only the Gaussian one has a use for `data`."""
    view = View(model)
    gaussian, *others = _telling(view) if columns is None else _chosen(view, columns)
    sections: list[tuple[tuple[float, float], Callable[[Any], None]]] = []
    if gaussian:
        points = None if data is None else sample_points(*data, gaussian)
        draw = partial(draw_gaussians, view=view, columns=gaussian, points=points)
        sections.append((gaussians_size(len(gaussian)), draw))
    profiles = _profiles(view, *others)
    for name, key, labels, values in view.estimates(MOST_BARS) if columns is None else ():
        texts = [label(text, 44) for text in labels]
        profiles.append(
            Profile(f"{label(name)}: {label(key)}", texts, values, np.zeros(len(texts)), "")
        )
    for profile in profiles:
        sections.append((profile.size, partial(draw_profile, view=view, profile=profile)))
    widths, heights = zip(*(size for size, _ in sections))
    figure = Picture(max(widths), sum(heights))
    parts: Any = [figure]
    if len(sections) > 1:
        parts = figure.subfigures(len(sections), height_ratios=heights)
    for part, (_, draw_section) in zip(parts, sections):
        draw_section(part)
    return figure


def _telling(view: View) -> list[list[int]]:
    """For each kind, the columns in which the components differ most."""
    model, none = view.model, np.empty(0, int)
    binary = view.categorical and max(map(len, model.categories_)) <= 2
    chosen = [
        telling_gaussians(view, _GAUSSIANS) if view.gaussian else none,
        telling_categoricals(view, 24 if binary else 8),
        telling_rates(view, MOST_BARS) if view.poisson else none,
        largest(view.spread(np.sqrt(model.probabilities_)), MOST_BARS) if view.counts else none,
    ]
    return [columns.tolist() for columns in chosen]


def _chosen(view: View, columns: Any) -> list[list[int]]:
    kinds = [list(kind) for kind in (view.gaussian, view.categorical, view.poisson, view.counts)]
    features = sorted(feature for kind in kinds for feature in kind)
    names = [str(f) if view.names is None else view.names[f] for f in features]
    known: dict[Any, int] = dict(zip([*features, *names], features * 2))
    wanted = [columns] if isinstance(columns, str | Integral) else list(columns)
    for column in (column for column in wanted if column not in known):
        raise ValueError(f'The model has no column "{column}". Its columns are {listed(names)}.')
    found = dict.fromkeys(known[column] for column in wanted)
    chosen = [[kind.index(f) for f in found if f in kind] for kind in kinds]
    if not 0 < len(found) <= _MOST_CHOSEN or len(chosen[0]) > _MOST_GAUSSIANS:
        raise ValueError(
            f"Choose from 1 to {_MOST_CHOSEN} columns to draw, at most {_MOST_GAUSSIANS} of them "
            f"Gaussian; got {len(found):,}."
        )
    return chosen


def _profiles(
    view: View, categorical: Sequence[int], poisson: Sequence[int], counts: Sequence[int]
) -> list[Profile]:
    profiles, model = [], view.model
    if categorical:
        profiles.append(level_profile(view, categorical))
    if poisson:
        profiles.append(count_profile(view, "rate", model.rates_, view.poisson, poisson))
    if counts:
        profiles.append(
            count_profile(view, "probability", model.probabilities_, view.counts, counts)
        )
    return profiles


def plot_trace(model: Any) -> Picture:
    """The objective at each iteration on all the rows."""
    history = np.asarray(getattr(model, "lower_bounds_", ()), float)
    if not len(history):
        raise ValueError("There is no trace to draw: this model has run no iteration.")
    figure = Picture(6.5, 4)
    axes = figure.subplots()
    marker = "o" if len(history) <= 60 else ""
    axes.plot(np.arange(1, len(history) + 1), history, marker=marker, markersize=4, color=colour(0))
    plain = model.prior is None and model.algorithm != "hard" and not getattr(model, "alpha", 0)
    tidy(axes, "iteration", "log-likelihood per row" if plain else "objective per row")
    _plain_ticks(axes)
    return figure


def plot_selection(selection: Any) -> Picture:
    """The criterion against the number of components, with a line for each other choice."""
    criterion, best = selection.criterion, selection.table_[0]
    others = [name for name in selection.varied if name != "n_components"]
    lines: dict[str, list[dict[str, Any]]] = {}
    for row in selection.table_:
        lines.setdefault(", ".join(label(row[name]) for name in others), []).append(row)
    figure = Picture(7.5, 4.5)
    axes = figure.subplots()
    for i, (name, rows) in enumerate(lines.items()):
        rows.sort(key=lambda row: row["n_components"])
        # A collapsed fit can score anything, so it leaves a gap, as a failed one does.
        scores = [np.nan if r["collapsed"] and r is not best else r[criterion] for r in rows]
        counts = [row["n_components"] for row in rows]
        axes.plot(counts, scores, marker="osD^v"[i % 5], markersize=4, color=colour(i), label=name)
    ring = {"markersize": 13, "fillstyle": "none", "color": INK, "label": "best"}
    axes.plot(best["n_components"], best[criterion], "o", **ring)  # type: ignore[arg-type]
    tidy(axes, "components", f"{criterion.upper()} (lower is better)")
    _plain_ticks(axes)
    for text in figure.legend(loc="outside right upper", frameon=False).get_texts():
        text.set(**LITERAL)
    return figure


def _plain_ticks(axes: Any) -> None:
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.ticklabel_format(axis="y", useOffset=False, style="plain")
