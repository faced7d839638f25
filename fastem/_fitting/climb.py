"""The EM loop."""

from collections.abc import Callable, Sequence

from fastem._engine.expectation import Engine
from fastem._fitting.optimisers import Optimiser


def climb(
    engine: Engine, optimisers: Sequence[Optimiser], after_step: Callable[[], None] | None = None
) -> None:
    """Go on until every optimiser is done. They share each read of the rows."""
    while active := [optimiser for optimiser in optimisers if not optimiser.done]:
        evaluations = engine.evaluate([optimiser.trial for optimiser in active])  # the E step
        for optimiser, evaluation in zip(active, evaluations):
            optimiser.step(evaluation)  # the M step, perhaps extrapolated
        if after_step:
            after_step()
