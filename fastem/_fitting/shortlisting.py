"""Accelerated EM whose passes visit only the pairs of row and component that matter.

With each row's posterior held to a shortlist, a pass gives a lower bound, which EM raises. The
lists are made anew as the components move, and only a whole pass in float64 can end the run.
"""

import math
from collections.abc import Mapping

import numpy as np

from fastem._engine.model import Model, Params
from fastem._engine.rows import Rows
from fastem._engine.shortlists import Anchor, relative_cost
from fastem._engine.trial import Evaluation
from fastem._fitting import tuning
from fastem._fitting.acceleration import Accelerated
from fastem._fitting.optimisers import Fits
from fastem._sources.batch import Batch
from fastem._trees import leaves, owned
from fastem._types import Array

_SCHEDULE = np.dtype(
    [
        ("bits", np.float64),  # of the shortlists, or 0 for whole passes
        ("rounded", np.bool_),
        ("made", np.int64),  # the step at which they were
        ("due", np.int64),  # the step at which the next will be
        ("objective", np.float64),  # at the first pass over them
        ("price", np.float64),  # of making them, in passes over them
        ("staleness", np.float64),  # what the last lists had lost, beside what was gained on them
        ("n_checks", np.int64),  # whole passes that have been asked to confirm convergence
    ]
)


def may_shortlist(model: Model, rows: Rows) -> bool:
    cost = model.cost
    return (
        tuning.LEAST_PAIRS * cost.pair < cost.operations
        and cost.operations * rows.size > tuning.SHORTLISTED_PASS
    )


class Shortlisted(Accelerated):
    """For one model. `typical` rows show whether shortlists would pay. Unless the run is
    `checked`, it ends on them."""

    def __init__(
        self, model: Model, start: Params | Fits, rows: Rows, tol: float, max_iter: int,
        typical: Batch, checked: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(model, start, rows, tol, max_iter)
        self._typical, self._checked = typical.pick(slice(tuning.TYPICAL_ROWS)), checked
        self._anchored, self._schedules = owned(self.best), np.zeros(1, _SCHEDULE)
        self._schedule = self._schedules[0]
        self._schedule["staleness"] = tuning.STALENESS
        self._begin()

    def _begin(self) -> None:
        cost = self.model.cost
        if self._checked and cost.operations < tuning.COPYING * cost.row_bytes:
            self._schedule["due"] = tuning.FIRST_WHOLE_STEPS
        else:
            self._relist(self.trial.params, tuning.LEAST_BITS)

    @property
    def _n_steps(self) -> int:
        return max(int(self._ascent.status["n_steps"][0]), 0)

    def _bits_for(self, gain: float) -> float:
        """Wide enough that what they leave out could not pass for this gain."""
        bits = -math.log2(gain) - tuning.SPARE_BITS if gain > 0 else math.inf
        return min(max(bits, tuning.LEAST_BITS), tuning.MOST_BITS)

    @property
    def _last_bits(self) -> float:
        return self._bits_for(self.tol) + tuning.WIDENING * int(self._schedule["n_checks"])

    def _relist(self, params: Params, bits: float) -> None:
        rounded = bits <= tuning.FLOAT32_BITS and self.model.bears_rounding(params)
        cost = relative_cost(self.rows, self.model, Anchor(params, bits, rounded), self._typical)

        pays, schedule, now = bool(cost < tuning.WORTHWHILE), self._schedule, self._n_steps
        schedule["price"] = price = tuning.LISTING / cost + 1
        wait = tuning.LONGEST_WAIT * price if pays else max(now, tuning.LEG)
        schedule["bits"], schedule["rounded"] = bits * pays, rounded
        schedule["made"], schedule["due"] = now, now + wait
        for own, given in zip(leaves(self._anchored), leaves(params)):
            own[:] = given
        self._use_anchor()
        self.trial = self.trial._replace(float32=self.trial.float32 or pays)

    def _use_anchor(self) -> None:
        bits, rounded, *_ = self._schedule.item()
        anchor = Anchor(owned(self._anchored), bits, rounded) if bits else None
        self.trial = self.trial._replace(anchor=anchor)

    def step(self, evaluation: Evaluation) -> None:
        again, schedule = bool(self._ascent.status["again"][0]), self._schedule
        before = self.objective[0]
        super().step(evaluation)
        if again:
            schedule["staleness"] = abs(self.objective[0] - before) / (
                before - schedule["objective"]
            )
            self._amend_history()

        if again or self.n_passes == 1:
            schedule["objective"] = self.objective[0]
        listed, gain = self.trial.anchor is not None, self.objective[0] - schedule["objective"]
        if self.done and listed and self._checked:
            self._confirm(gain)
        elif not self.done and (
            self._n_steps >= schedule["due"]
            or (again and schedule["made"] < 0)
            or (listed and self._stale(gain))
        ):
            bits = self._bits_for(max(gain / max(self._n_steps - schedule["made"], 1), self.tol))
            self._relist(self.best, self._last_bits if schedule["made"] < 0 else bits)
            if listed or self.trial.anchor:
                self._evaluate_again()

    def _stale(self, gain: float) -> bool:
        """Whether new lists would gain more, for their price, than steps on the old."""
        schedule, recent = self._schedule, np.median(self._ascent.status["outlook"][0])
        hope = tuning.AFTERMATH * min(schedule["staleness"], 1) * gain
        return bool(
            self._n_steps - schedule["made"] >= tuning.LEG and recent * schedule["price"] < hope
        )

    def _confirm(self, gain: float) -> None:
        """The run would stop here. It must do so on lists that are wide and fresh, and then on a
        whole pass."""
        schedule = self._schedule
        fresh = schedule["bits"] >= self._last_bits and gain < tuning.FRESH * self.tol
        if fresh or not self.converged[0]:
            schedule["bits"], schedule["made"] = 0, -1
            schedule["n_checks"] += 1
            self.trial = self.trial._replace(anchor=None, float32=False)
        else:
            self._relist(self.best, self._last_bits)
        self._evaluate_again()

    def _amend_history(self) -> None:
        """The last point has a new bound in place of its old one. Bounds from other lists need not
        be below it, and a lower one is as true."""
        history = self.history(0)
        bounds = np.minimum.accumulate([history[-1], *history[-3::-1]])[::-1]
        self._earlier, self._trace, self._unlisted = [bounds.tolist()[: len(history) - 1]], [], 0

    def _arrays(self) -> list[Array]:
        return [*super()._arrays(), *leaves(self._anchored), self._schedules]

    def go_on(self, histories: list[list[float]], state: Mapping[str, Array] | None) -> None:
        super().go_on(histories, state)
        if state is None:
            self._begin()
        self._use_anchor()
