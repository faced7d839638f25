"""Categories and counts: a panel of bars for each component."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastem._report.canvas import INK, LITERAL, caption, colour, tidy
from fastem._report.text import label
from fastem._report.view import Parameter, View, largest
from fastem._types import Array

MOST_BARS, _PANELS, _LEVELS = 36, 8, 6


class Profile(NamedTuple):
    quantity: str
    names: list[str]
    values: Array  # components by bars
    groups: Array  # the bars of one column stand together
    note: str

    @property
    def size(self) -> tuple[float, float]:
        panels = min(len(self.values), _PANELS)
        return max(6, 2.4 + 1.4 * panels), 1.4 + 0.2 * (len(self.names) + 0.5 * self.groups[-1])


def _note(n_shown: int, n_columns: int) -> str:
    return f"{n_shown} of {n_columns:,} columns." if n_shown < n_columns else ""


def level_profile(view: View, columns: Sequence[int]) -> Profile:
    """A column of two levels needs one bar. One of many gets bars for its commonest."""
    names, values, groups = [], [], []
    most = max(_LEVELS, MOST_BARS // len(columns))
    note = _note(len(columns), len(view.categorical))
    for group, j in enumerate(columns):
        levels, probabilities = view.levels[j]
        for i in [1] if len(levels) == 2 else largest(view.weights @ probabilities, most):
            names.append(f"{label(view.name(view.categorical[j]), 24)}: {label(levels[i], 20)}")
            values.append(probabilities[:, i])
            groups.append(group)
    if any(len(view.levels[j][0]) > most for j in columns):
        note += f" At most {most} levels of each."
    return Profile("probability", names, np.transpose(values), np.array(groups), note)


def value_profile(view: View, parameter: Parameter, features: list[int] | None) -> Profile | None:
    """None if it has no value for any of the chosen `features`."""
    if not (found := list(view.telling_values(parameter, MOST_BARS, features))):
        return None
    owners, kinds, values = zip(*found)
    alike = len(set(kinds)) == 1
    names = [
        label(owner if alike else f"{owner}: {kind}", 44) for owner, kind in zip(owners, kinds)
    ]
    quantity, note = kinds[0] if alike else parameter.key, _note(len(names), len(parameter.labels))
    return Profile(label(quantity), names, np.transpose(values), np.zeros(len(names)), note)


def draw_profile(figure: Any, view: View, profile: Profile) -> None:
    shown = largest(view.weights, _PANELS)
    panels = figure.subplots(1, len(shown), sharex=True, sharey=True, squeeze=False)[0]
    y = np.arange(len(profile.names)) + 0.5 * profile.groups
    for axes, k in zip(panels, shown):
        axes.barh(y, profile.values[k], height=0.8, color=colour(k))
        axes.vlines(view.weights @ profile.values, y - 0.4, y + 0.4, color=INK, linewidth=1.2)
        axes.set_title(caption(k, view.weights[k]), fontsize="medium")
        axes.tick_params(left=False, labelsize="small")
        axes.locator_params(axis="x", nbins=2)
        axes.xaxis.set_major_formatter("{x:g}")
        tidy(axes, profile.quantity)
    panels[0].set_yticks(y, profile.names, **LITERAL)
    panels[0].set_ylim(y[-1] + 0.7, -0.7)
    if profile.quantity == "probability" and profile.values[shown].max() > 0.5:
        panels[0].set_xlim(0, 1)
    notes = ["Black marks are for all components together.", profile.note.strip()]
    if view.k > _PANELS:
        notes.append(f"The {_PANELS} heaviest of {view.k:,} components.")
    figure.supxlabel(" ".join(filter(None, notes)), fontsize="small", color="0.4")
