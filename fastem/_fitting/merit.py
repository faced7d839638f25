"""How fits of one model are compared: by their objective, with no credit for spikes."""

import math

import numpy as np

from fastem._engine.expectation import evaluate
from fastem._engine.model import Model, Params
from fastem._engine.rows import Rows
from fastem._engine.shortlists import Anchor
from fastem._fitting import tuning
from fastem._trees import take
from fastem._types import Array

LOST = -1e300
"""The merit of a model under which some row is impossible."""

_UNBOUNDED = 1e6  # for each row: more than any component could gain


def merits(
    model: Model, params: Params, objective: Array, rows: Rows, hard: bool = False, bits: float = 0
) -> Array:
    """For each row. A collapsed component must also earn what BIC charges for its parameters; in a
    user's family, whose spikes cannot be widened, nothing is enough. If one model's `objective` is
    over shortlists, `bits` is their width."""
    count = rows.least_count
    collapsed = model.collapsed(params, count)
    wide, spikes = model.without_spikes(params, collapsed)
    if (spiked := spikes.any(axis=1) & np.isfinite(objective)).any():
        objective = objective.copy()
        wide = take(wide, spiked)
        anchor = Anchor(wide, bits, model.bears_rounding(wide)) if bits else None
        evaluation = evaluate(rows, model, wide, statistics=False, hard=hard, anchor=anchor)
        share = (params.weights * (spikes & ~collapsed)).sum(axis=1)[spiked]
        point_mass = objective[spiked] - evaluation.objective > tuning.POINT_MASS * share
        credit = np.minimum(tuning.POINT_MASS_CREDIT * share, tuning.MOST_CREDIT)
        objective[spiked] = evaluation.objective + point_mass * credit
    price = model.n_parameters / model.n_components * math.log(count + 1) / (2 * count)
    price = _UNBOUNDED if any(group.audited for group in model.groups) else price
    return np.fmax(objective, LOST) - price * collapsed.sum(axis=1)


def luck(model: Model, n_rows: int) -> float:
    """What one more component could gain, for each row, by fitting noise."""
    return model.n_parameters / model.n_components / n_rows


def faulty(model: Model, params: Params, rows: Rows) -> Array:
    """The components that are spikes, collapsed or empty."""
    count = rows.least_count
    empty = params.weights * count < 0.5
    return model.without_spikes(params)[1] | model.collapsed(params, count) | empty
