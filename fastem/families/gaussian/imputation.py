"""Filling missing measurements."""

from typing import Any

import numpy as np

from fastem._engine.packed import Packed
from fastem._engine.prediction import Predictor
from fastem._kernels import driver
from fastem._kernels.runtime.threads import CALL_OPERATIONS
from fastem._sources.batch import Batch
from fastem._types import Array
from fastem.families.gaussian.columns import pattern_order


def conditional_means(predictor: Predictor, index: int, batch: Batch, n_threads: int) -> Array:
    """Each component's conditional means, weighted by the posterior, in one pass of the driver."""
    numbers = np.array(batch.parts[index], np.float64)
    packed = Packed.once(predictor.model.with_gaps(True), predictor.params)
    plan: Any = packed.plans[index]
    gappy = np.flatnonzero(np.isnan(numbers).any(axis=1))
    gappy = gappy[pattern_order(numbers[gappy])]
    step = max(256, min(1 << 16, int(CALL_OPERATIONS / packed.cost.operations)))
    for rows in (gappy[start : start + step] for start in range(0, len(gappy), step)):
        part, means = batch.pick(rows), np.zeros((len(rows), numbers.shape[1]))
        block = -(-len(rows) // n_threads)
        space = packed.workspace(part, block, n_threads)
        steps = packed.steps(part, space, statistics=False)
        steps[index] = plan.steps(part.parts[index], space, packed.offsets[index], means)
        sizes: Any = {"n_rows": len(rows), "block_rows": block, "call_blocks": n_threads}
        sizes["n_sums"] = packed.offsets[index + 1]
        list(driver.BlockSums(space, steps, packed.constants, packed.live, **sizes))
        numbers[rows] = np.where(np.isnan(numbers[rows]), means, numbers[rows])
    return numbers
