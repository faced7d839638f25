"""A stack of models in the form that the tile driver reads."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastem._engine.model import Model, Params
from fastem._engine.rows import power_of_two
from fastem._kernels import driver
from fastem._kernels.mixing import add_constants
from fastem._kernels.runtime.threads import Launch, in_turn, workers_for
from fastem._kernels.tile import Steps, Workspace
from fastem._sources.batch import Batch
from fastem._trees import owned
from fastem._types import Array

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_JOINT_BYTES = 4 << 20  # with thousands of components, larger tiles take half as long again
_MOST_BOUND = 3  # groups' arrays in one kernel call, which compiles anew for each number


class Form(NamedTuple):
    """How a pass does its arithmetic. Each form but `EXACT` is quicker, and suits some models."""

    dtype: np.dtype[Any]
    pooled: tuple[int, ...] = ()  # the groups whose components all work about one point
    gathered: bool = False  # whether each component gets its own rows


EXACT = Form(FLOAT64)


def forms(model: Model, float32: bool, n_rows: int) -> list[Form]:
    """The forms to try, quickest first. The last suits any model that its dtype does."""
    dtype: np.dtype[Any] = FLOAT32 if float32 else FLOAT64
    pooled = tuple(i for i in model.continuous if model.groups[i].pools(model.n_components, n_rows))
    return [Form(dtype, pooled)] * bool(pooled) + [Form(dtype)]


class Packed:
    """`pack` reads `params` afresh, and must be called before the first pass."""

    def __init__(self, model: Model, params: Params, live: Array, form: Form) -> None:
        self.plans = [
            group.gathering_plan(part, live, form.dtype)
            if form.gathered
            else group.plan(part, live, form.dtype, i in form.pooled)
            for i, (group, part) in enumerate(zip(model.groups, params.parts))
        ]
        self.live, self.dtype, self.cost = live, form.dtype, model.cost
        self.constants: Array = np.zeros(params.weights.shape)
        self.base = np.zeros(len(live))
        parts = tuple(plan.constants for plan in self.plans)
        packers = [packer for plan in self.plans for packer in plan.packers]
        if len(parts) > _MOST_BOUND:
            packers.append(partial(np.sum, parts, 0, out=(total := np.zeros(parts[0].shape))))
            parts = (total,)
        arguments = params.weights, parts, self.constants, self.base
        self._pack = in_turn([*packers, Launch(add_constants, arguments, len(live), live=live)])
        self.offsets = [driver.COUNTS + model.n_components]
        for plan in self.plans:
            self.offsets.append(self.offsets[-1] + plan.n_sums)
        # In float32, densities this far below the peak are too coarse to tell components apart.
        self.far = -(2000.0 + 4 * sum(len(group.names) for group in model.groups))

    @classmethod
    def once(cls, model: Model, params: Params, float32: bool = False) -> Packed:
        """One model, packed in a form that does not depend on how many rows it is used on."""
        params, live = owned(params), np.ones(1, bool)
        # A pooled form's rounding averages out over a pass, but would show in a row's own score.
        float32 &= not any(group.pools(model.n_components, 0) for group in model.groups)
        float32 = float32 and model.float32_check(params, live)()
        packings = (cls(model, params, live, form) for form in forms(model, float32, 0))
        return next(packed for packed in packings if packed.pack())

    def pack(self) -> bool:
        """Say whether the form suits the live models."""
        self._pack()
        return all(plan.suits() for plan in self.plans)

    def workspace(
        self, batch: Batch, task_rows: int, n_threads: int, faint: bool = False, lanes: int = 0
    ) -> Workspace:
        """A tile has at most `lanes` rows, or else as many as suit a whole pass."""
        lanes = lanes or self.lanes_within(_JOINT_BYTES, 64)
        n_tasks = -(-batch.size // task_rows) * len(self.live)
        operations = self.cost.operations * batch.size * len(self.live)
        alone = len(self.plans) == 1 and batch.labels is None
        return Workspace.holding(
            min(batch.size, task_rows, lanes, self.cost.tile_bytes // self.dtype.itemsize),
            self.dtype,
            workers_for(n_tasks, operations, n_threads),
            faint=faint,
            may_screen=alone and not faint and batch.size >= 128,
        )

    def lanes_within(self, n_bytes: int, least: int) -> int:
        """Rows whose densities under every component take at most these bytes."""
        return power_of_two(
            n_bytes / (self.dtype.itemsize * self.constants.shape[1]), least, 1 << 20
        )

    def steps(self, batch: Batch, space: Workspace, statistics: bool) -> list[Steps]:
        return [
            plan.steps(part, space, at if statistics else None)
            for plan, part, at in zip(self.plans, batch.parts, self.offsets)
        ]
