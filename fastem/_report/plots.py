"""The plots. Each returns a Matplotlib figure of its own."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from fastem._engine.encoding import Input
from fastem._engine.prediction import Predictor
from fastem._report.canvas import INK, LITERAL, Picture, colour, tidy
from fastem._report.densities import densities_size, draw_densities
from fastem._report.profiles import draw_profile, level_profile, value_profile
from fastem._report.sampling import sample_points
from fastem._report.text import label
from fastem._report.view import View
from fastem._sources.source import listed

_CONTINUOUS, _MOST_CONTINUOUS, _MOST_CHOSEN = 4, 8, 100


def plot_model(
    model: Any, columns: Any = None, data: tuple[Predictor, Input] | None = None
) -> Picture:
    """A section for each kind of column. Only the continuous one has a use for `data`."""
    view = View(model)
    features = None if columns is None else _features(view, columns)
    continuous, categorical = _telling(view) if features is None else _chosen(view, features)
    sections: list[tuple[tuple[float, float], Callable[[Any], None]]] = []
    if continuous:
        points = None if data is None else sample_points(*data, continuous)
        draw = partial(draw_densities, view=view, columns=continuous, points=points)
        sections.append((densities_size(len(continuous)), draw))
    profiles = [level_profile(view, categorical)] if categorical else []
    profiles += filter(None, (value_profile(view, p, features) for p in view.parameters))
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
    """The continuous and the categorical columns in which the components differ most."""
    binary = all(len(levels) <= 2 for levels, _ in view.levels)
    chosen = view.telling_continuous(_CONTINUOUS), view.telling_categorical(24 if binary else 8)
    return [columns.tolist() for columns in chosen]


def _chosen(view: View, features: list[int]) -> list[list[int]]:
    kinds = view.continuous, view.categorical
    return [[kind.index(feature) for feature in features if feature in kind] for kind in kinds]


def _features(view: View, columns: Any) -> list[int]:
    labelled = (column for p in view.parameters for column, *_ in p.labels if column is not None)
    features = sorted({*view.continuous, *view.categorical, *labelled})
    names = [str(f) if view.names is None else view.names[f] for f in features]
    known: dict[Any, int] = dict(zip([*features, *names], features * 2))
    wanted = [columns] if isinstance(columns, str | Integral) else list(columns)
    for column in (column for column in wanted if column not in known):
        raise ValueError(f'The model has no column "{column}" to draw. It has {listed(names)}.')
    found = list(dict.fromkeys(known[column] for column in wanted))
    if not 0 < len(found) <= _MOST_CHOSEN or len({*found} & {*view.continuous}) > _MOST_CONTINUOUS:
        raise ValueError(
            f"Choose from 1 to {_MOST_CHOSEN} columns to draw, at most {_MOST_CONTINUOUS} of them "
            f"continuous; got {len(found):,}."
        )
    return found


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
        # A fit that outscores the winner was passed over, so it leaves a gap as a failed one does.
        scores = [np.nan if row[criterion] < best[criterion] else row[criterion] for row in rows]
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
