"""What every worker does, on whatever thread: claim tasks from a shared counter until none is left.

No result depends on who claimed what, so a worker that starts late, or never, costs only time.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from fastem._kernels.runtime.closure import fails
from fastem._kernels.runtime.jit import leaf
from fastem._types import Array

NEXT, STOP, FAILED = range(3)
"""The cells of a queue: the next task, the one after the last, and whether any task has failed."""


def queue_of(start: int, stop: int) -> Array:
    return np.array((start, stop, 0), np.int64)


@intrinsic
def _claim(_: Any, queue: Any) -> Any:
    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        cell = context.make_array(queue)(context, builder, args[0]).data
        return builder.atomic_rmw("add", cell, context.get_constant(types.int64, 1), "monotonic")

    return types.int64(queue), codegen


@leaf
def work(address: int, live: Array, queue: Array, worker: int) -> None:
    """Call the closure at `address` on tasks. Task t is skipped unless `live[t % len(live)]`."""
    stop, task = queue[STOP], _claim(queue)
    while task < stop:
        if live[task % len(live)] and fails(address, (task, worker)):
            queue[FAILED] = True
            return
        task = _claim(queue)
