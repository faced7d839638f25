"""What goes into a pass, and what comes out."""

from typing import Any, NamedTuple

import numpy as np

from fastem._engine.model import Model, Params, Stats
from fastem._engine.shortlists import Anchor
from fastem._kernels import mixing
from fastem._trees import owned, tree_map
from fastem._types import Array


class Evaluation(NamedTuple):
    """What a pass found, for each model of a trial. The measures are means over the rows."""

    stats: Stats
    shares: Array  # (models, components): of the rows
    measures: Array  # (the properties below, models)
    float32: bool = False  # whether float32 tiles sufficed

    @property
    def objective(self) -> Array:
        """The log-likelihood plus the log prior."""
        return self.measures[mixing.OBJECTIVE]

    @property
    def log_likelihood(self) -> Array:
        return self.measures[mixing.LOG_LIKELIHOOD]

    @property
    def classification(self) -> Array:
        """The log-likelihood with each row in its likeliest component."""
        return self.measures[mixing.CLASSIFICATION]

    @property
    def entropy(self) -> Array:
        """Of the posterior, if the trial asked for it."""
        return self.measures[mixing.POSTERIOR_ENTROPY]

    def statistics(self) -> Stats:
        """`stats`, with whatever the components share repeated for each."""

        def each(array: Array) -> Array:
            shape = (*self.shares.shape, *array.shape[2:])
            return array if array.shape == shape else np.broadcast_to(array, shape)

        return tree_map(each, self.stats)


class Trial(NamedTuple):
    """Models of one kind to evaluate. The engine only reads it, apart from `out`."""

    model: Model
    params: Params
    live: Array  # which of the models to evaluate
    out: Evaluation  # room for the answer, as in NumPy
    statistics: bool = True
    hard: bool = False  # whether each row goes wholly to its likeliest component
    entropy: bool = False
    float32: bool = True  # whether float32 tiles may be tried
    anchor: Anchor | None = None  # for one model, if only the pairs on its shortlists are to count

    @classmethod
    def of(cls, model: Model, params: Params, **options: Any) -> Trial:
        """With its own copy of `params`."""
        n, shares = len(params.weights), np.zeros(params.weights.shape)
        out = Evaluation(model.blank_statistics(n), shares, np.zeros((mixing.N_MEASURES, n)))
        return cls(model, owned(params), np.ones(n, bool), out, **options)
