"""How components share the rows, before any column of a row is seen."""

from typing import NamedTuple

import numpy as np

from fastem._kernels.drawing import draw_labels
from fastem._types import Array


class Proportions(NamedTuple):
    """The same weights for every row."""

    fixed: bool = False

    def n_parameters(self, k: int) -> int:
        return 0 if self.fixed else k - 1

    def maximise(self, counts: Array, previous: Array | None, out: Array) -> None:
        """All three are (models, components)."""
        if self.fixed and previous is not None:
            out[:] = previous
        else:
            np.divide(counts, np.add.reduce(counts, 1)[:, None], out)

    def draw(self, weights: Array, n: int, rng: np.random.Generator) -> Array:
        return draw_labels(weights, n, rng)
