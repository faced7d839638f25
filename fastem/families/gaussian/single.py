"""The mean and covariance of rows that are read once: the E step of a one-component model."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastem._engine.encoding import Encoder
from fastem._engine.expectation import evaluate
from fastem._engine.model import Model, Params
from fastem._engine.rows import Rows
from fastem._sources import Budget, Chunk
from fastem._sources.batch import Batch
from fastem._sources.stream import Stream
from fastem.families.gaussian.values import GaussianMoments, GaussianParams

_PIECE_ROWS = 1 << 20


class Summary(NamedTuple):
    weight: float
    moments: GaussianMoments


def merge_summaries(a: Summary | None, b: Summary | None) -> Summary | None:
    if a is None or b is None:
        return a or b
    weight = a.weight + b.weight
    return Summary(weight, a.moments.merge(b.moments, np.full((1, 1), b.weight / weight)))


def _summary(model: Model, batch: Batch, budget: Budget, n_threads: int) -> Summary:
    centre, weight = (
        batch.parts[0][None, :1].astype(np.float64),
        float(batch.row_weights().sum()) if batch.weights is not None else batch.size,
    )
    unit = np.eye(centre.shape[2])[None, None]
    params = Params(np.ones((1, 1)), (GaussianParams(centre, unit, unit, np.zeros((1, 1), bool)),))
    rows = Rows(
        Stream(lambda: (batch,), budget), (batch.size,), weight, weight, 0.0, False, n_threads
    )
    with np.errstate(all="ignore"):  # the caller looks for the cell at fault
        moments = evaluate(rows, model, params, hard=True).stats.parts[0]
        shift = (moments.centre - moments.mean) + moments.shift
    # About the mean instead of the first row, which a pickle must not hold.
    return Summary(weight, GaussianMoments(moments.mean, shift, moments.covariance))


def summarise(
    encoder: Encoder, budget: Budget, n_threads: int, chunks: Iterable[Chunk], _: int
) -> Summary | None:
    model, total = Model(encoder.groups, 1), None
    for chunk in (piece for whole in chunks for piece in whole.pieces(_PIECE_ROWS)):
        for batch in encoder.live_rows(1, [chunk]):
            summary = _summary(model, batch, budget, n_threads)
            if not np.isfinite(summary.moments.covariance).all():
                _refuse(encoder, chunk)
            total = merge_summaries(total, summary)
    return total


def _refuse(encoder: Encoder, chunk: Chunk) -> None:
    encoder.check_range(chunk)
    assert chunk.numbers is not None
    row, j = np.argwhere(np.isnan(chunk.numbers))[0]
    raise ValueError(
        f"{encoder.source.place(chunk.start + row, encoder.columns[0][j])} is missing, and then no "
        "single pass gives the estimates. GaussianMixture(1) finds them by EM, using every row."
    )
