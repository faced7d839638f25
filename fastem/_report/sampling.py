"""An even sample of labelled rows from data of any size, in one read."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fastem._engine.encoding import Encoder, Input
from fastem._engine.prediction import LABELS, Predictor
from fastem._sources import Chunk
from fastem._types import Array

MOST_ROWS = 20_000
_PIECE = 1 << 18


class Points(NamedTuple):
    """Every row draws a random key, and those with the least keys are the sample."""

    keys: Array
    values: Array
    labels: Array
    n_rows: int  # of the whole data

    def merge(self, other: Points) -> Points:
        keys, values, labels = (np.concatenate(pair) for pair in zip(self[:3], other[:3]))
        kept = np.argsort(keys)[:MOST_ROWS]  # a random order, so no group is drawn over another
        return Points(keys[kept], values[kept], labels[kept], self.n_rows + other.n_rows)


def _sample(
    predictor: Predictor,
    encoder: Encoder,
    columns: Sequence[int],
    n_threads: int,
    chunks: Iterable[Chunk],
    partition: int,
) -> Points:
    rng = np.random.default_rng(partition)
    points = Points(np.empty(0), np.empty((0, len(columns))), np.empty(0, int), 0)
    for chunk in (piece for whole in chunks for piece in whole.pieces(_PIECE)):
        batch, out = predictor.of_chunk(encoder, LABELS, n_threads, chunk)
        keys = rng.random(chunk.size)
        rows = np.flatnonzero(keys < (points.keys[-1] if len(points.keys) == MOST_ROWS else 1))
        parts = (batch.parts[i] for i in predictor.model.continuous)
        cells = [column for part in parts for column in part.T]
        values = np.column_stack([cells[j][rows] for j in columns])
        points = points.merge(Points(keys[rows], values, out.labels[rows], chunk.size))
    return points


def sample_points(predictor: Predictor, data: Input, columns: Sequence[int]) -> Points:
    """`columns` are positions among the model's continuous ones."""
    groups = predictor.model.groups
    chunks = data.chunks(groups)
    n_threads = chunks.threads(data.n_threads)
    job = partial(_sample, predictor, data.encoder(groups), columns, n_threads)
    return chunks.fold(job, Points.merge)
