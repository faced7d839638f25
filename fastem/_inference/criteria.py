"""Information criteria. Lower is better for all of them."""

import math
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastem._engine.encoding import Encoder, Input
from fastem._engine.prediction import Outputs, Predictor
from fastem._engine.weighing import Weighing
from fastem._sources import Chunk
from fastem._sources.batch import Batch, in_multiples

_ROWS = 1 << 20
_WINDOW = 1 << 16  # rows summed together, so that the bits do not depend on the chunks


class Totals(NamedTuple):
    mean: float  # the log-likelihood of an average row
    n_samples: float
    n_parameters: int

    @property
    def log_likelihood(self) -> float:
        return self.mean * self.n_samples

    @property
    def aic(self) -> float:
        return -2 * self.log_likelihood + 2 * self.n_parameters

    @property
    def bic(self) -> float:
        return -2 * self.log_likelihood + self.n_parameters * math.log(self.n_samples)


def relative_entropy(mean_entropy: float, k: int) -> float:
    """1 if every row belongs plainly to one component, and 0 if the posterior tells nothing."""
    return float(np.clip(1 - mean_entropy / math.log(k), 0, 1)) if k > 1 else 1.0


def _add_scores(
    predictor: Predictor,
    encoder: Encoder,
    outputs: Outputs,
    n_threads: int,
    chunks: Iterable[Chunk],
    partition: int,
) -> tuple[float, Weighing]:
    def scored(chunk: Chunk) -> Batch:
        scores = predictor.of_chunk(encoder, outputs, n_threads, chunk)[1].scores
        return Batch(chunk.size, (scores,), chunk.weights)

    total, weighing = 0.0, Weighing()
    batches = (scored(piece) for chunk in chunks for piece in chunk.pieces(_ROWS))
    for size, (scores,), weights, *_ in in_multiples(batches, _WINDOW, _WINDOW):
        total += float(
            (scores if weights is None else np.where(weights > 0, scores, 0) * weights).sum()
        )
        weighing = weighing.merge(Weighing.of(size, weights))
    return total, weighing


def mean_score(predictor: Predictor, data: Input, hard: bool) -> tuple[float, Weighing]:
    """If `hard`, each row counts only in its likeliest component."""
    groups = predictor.model.groups
    chunks, outputs = data.chunks(groups), Outputs(labels=hard, scores=not hard)
    job = partial(
        _add_scores,
        predictor,
        data.encoder(groups),
        outputs,
        chunks.threads(data.n_threads),
    )
    total, weighing = chunks.fold(job, lambda a, b: (a[0] + b[0], a[1].merge(b[1])))
    weighing.check()
    return total / weighing.weight, weighing
