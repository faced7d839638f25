"""Continuous columns: densities over histograms, and ellipses over points."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastem._report.canvas import FAINT, INK, caption, colour, key, tidy
from fastem._report.sampling import Points
from fastem._report.text import label
from fastem._report.view import View, largest
from fastem._types import Array

_DRAWN, _LISTED = 100, 11  # the most components that are outlined, and that are in the legend
_COVERAGES = (0.5, 0.95)
Span = tuple[float, float]


def densities_size(n_columns: int) -> tuple[float, float]:
    return (7.5, 4.5) if n_columns <= 2 else (2.1 * n_columns + 1, 1.9 * n_columns + 0.6)


def draw_densities(figure: Any, view: View, columns: Sequence[int], points: Points | None) -> None:
    """One panel for one or two columns. For more, every pair, with densities on the diagonal."""
    n = len(columns)
    names = [label(view.name(view.continuous[j])) for j in columns]
    values = np.empty((0, n)) if points is None else points.values
    observed = [column[~np.isnan(column)] for column in values.T]
    spans = [_span(view, j, seen) for j, seen in zip(columns, observed)]
    pairs = [(0, 1)] if n == 2 else [(x, y) for y in range(n) for x in range(y + 1)]
    side = 1 if n == 2 else n
    grid = figure.add_gridspec(side, side)
    for x, y in pairs:
        axes = figure.add_subplot(grid[min(y, side - 1), x])
        if x == y:
            _density(axes, view, columns[x], observed[x], spans[x])
        else:
            if points is not None:
                _scatter(axes, values[:, [x, y]], points.labels, side)
            _ellipses(axes, view, [columns[x], columns[y]])
            axes.set_ylim(spans[y])
        axes.set_xlim(spans[x])
        tidy(axes, names[x] if y == n - 1 else "", "" if x else names[y] if y else "density")
        axes.tick_params(labelbottom=y == n - 1, labelleft=not x)
        if x == y and n > 1:
            axes.set_yticks([])
            axes.spines["left"].set_visible(False)
    _legend(figure, view, n, points)


def _span(view: View, column: int, observed: Array) -> Span:
    """Where nearly all the rows are: a few far ones must not squeeze the rest into a dot."""
    rng = np.random.default_rng(0)
    drawn = rng.choice(view.k, 20_000, p=view.weights / view.weights.sum())
    modelled = rng.normal(view.means[drawn, column], view.deviations[drawn, column])
    low, high = np.quantile(modelled, [0.002, 0.998])
    if len(observed):
        inner = np.quantile(observed, [0.002, 0.998], method="nearest")
        low, high = min(low, inner[0]), max(high, inner[1])
        near = observed[np.abs(observed - (low + high) / 2) < 0.7 * (high - low)]
        low, high = near.min(initial=low), near.max(initial=high)
    margin = max(0.05 * (high - low), 1e-12 * abs(high))
    return low - margin, high + margin


def _bins(observed: Array, span: Span) -> Array:
    """Rounded data gets bins that each hold the same number of its possible values."""
    width = (span[1] - span[0]) / np.clip(1.8 * math.sqrt(len(observed)), 10, 90)
    distinct = np.unique(observed[(observed >= span[0]) & (observed <= span[1])])
    start = span[0]
    if len(distinct) > 1:
        step = np.quantile(np.diff(distinct), 0.5, method="lower")
        width, start = step * max(1, round(width / step)), distinct[0] - step / 2
    return start + width * np.arange(math.ceil((span[1] - start) / width) + 1)


def _density(axes: Any, view: View, column: int, observed: Array, span: Span) -> None:
    means, deviations = view.means[:, [column]], view.deviations[:, [column]]
    drawn, even = largest(view.weights, _DRAWN), np.linspace(*span, 400)
    # A narrow component would fall between evenly spaced points.
    peaks = means[drawn] + deviations[drawn] * np.linspace(-4, 4, 17)
    x = np.union1d(even, peaks.clip(*span))
    total = np.zeros_like(x)
    for k, (weight, mean, deviation) in enumerate(zip(view.weights, means, deviations)):
        z = np.clip((x - mean) / deviation, -40, 40)
        curve = weight * np.exp(-0.5 * z**2) / (deviation * math.sqrt(2 * math.pi))
        total += curve
        if k in drawn:
            axes.plot(x, np.where(np.abs(z) < 4.5, curve, np.nan), color=colour(k), linewidth=1.5)
    axes.plot(x, total, color=INK, linewidth=1.2, zorder=1.9)
    top = min(total.max(), 3 * np.quantile(np.interp(even, x, total), 0.99)) or total.max()
    if len(observed):
        counts, edges = np.histogram(observed, _bins(observed, span))
        heights = counts / len(observed) / np.diff(edges)
        axes.stairs(heights, edges, fill=True, color=FAINT)
        top = max(top, heights.max())
    axes.set_ylim(0, 1.06 * top)


def _scatter(axes: Any, values: Array, labels: Array, side: int) -> None:
    size = np.clip(400 / math.sqrt(len(values) * side), 1.5, 18)
    alpha = np.clip(35 / math.sqrt(len(values)), 0.25, 0.6)
    axes.scatter(*values.T, s=size, c=colour(labels), alpha=alpha, linewidths=0, rasterized=True)


def _ellipses(axes: Any, view: View, pair: list[int]) -> None:
    angles, correlations = np.linspace(0, 2 * math.pi, 121), view.correlations(*pair)
    means, deviations = view.means[:, pair], view.deviations[:, pair]
    for k in largest(view.weights, _DRAWN)[::-1]:
        # In standard units a contour is (cos t, cos(t + arccos r)), whatever the columns' scales.
        phase = math.acos(np.clip(correlations[k], -1, 1))
        outline = np.column_stack([np.cos(angles), np.cos(angles + phase)]) * deviations[k]
        shade = colour(k) * [0.8, 0.8, 0.8, 1]
        for coverage, width in zip(_COVERAGES, (1.7, 0.8)):
            radius = math.sqrt(-2 * math.log(1 - coverage))
            axes.plot(*(means[k] + radius * outline).T, color=shade, linewidth=width)
        axes.plot(*means[k], "+", color=shade, markersize=6)


def _legend(figure: Any, view: View, n_columns: int, points: Points | None) -> None:
    listed = largest(view.weights, _LISTED)
    keys = [key(colour(k), caption(k, view.weights[k])) for k in listed]
    keys += [key(INK, "all", 1.2)] * (n_columns != 2 and view.k > 1)
    title = "component" if view.k <= _LISTED else f"{_LISTED} of {view.k:,}\ncomponents"
    place = "upper right" if n_columns > 2 else "outside right upper"
    columns = 2 if n_columns > 2 and len(keys) > 6 else 1
    figure.legend(handles=keys, title=title, loc=place, ncols=columns, frameon=False)
    notes = ["Ellipses hold 50% and 95% of each component."] * (n_columns > 1)
    if view.k > _DRAWN:
        notes.append(f"The {_DRAWN} heaviest are drawn.")
    if points is not None and points.n_rows > len(points.keys):
        notes.append(f"A sample of {len(points.keys):,} of {points.n_rows:,} rows.")
    if notes:
        figure.supxlabel(" ".join(notes), fontsize="small", color="0.4")
