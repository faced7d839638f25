"""One result for each row, under one model."""

from collections.abc import Callable
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fastem._engine.encoding import Encoder
from fastem._engine.model import Model, Params
from fastem._engine.packed import FLOAT32, Packed
from fastem._kernels import driver
from fastem._kernels.runtime.threads import CALL_OPERATIONS
from fastem._kernels.tile import BITS
from fastem._sources import Chunk
from fastem._sources.batch import Batch
from fastem._types import Array

_CALL_ROWS, _MENDED_ROWS, _FEW_ROWS = 1 << 20, 1 << 16, 16
_DTYPE = attrgetter("dtype")


class Outputs(NamedTuple):
    labels: bool = False
    scores: bool = True  # if not, the scores are the likeliest component's log joint density
    posterior: bool = False


LABELS = Outputs(labels=True, scores=False)
"""The quickest that can be asked for."""


class Predictions(NamedTuple):
    scores: Array
    labels: Array  # empty unless asked for
    posterior: Array  # likewise

    @classmethod
    def empty(cls, n: int, k: int, outputs: Outputs) -> Predictions:
        posterior = np.empty((n, k * outputs.posterior))
        return cls(np.empty(n), np.empty(n * outputs.labels, np.int64), posterior)

    def put(self, rows: Array, new: Predictions) -> None:
        for whole, part in zip(self, new):
            if whole.size:
                whole[rows] = part


class Predictor:
    """Rows first go the quickest way. Those that come out too far below the peak to be trusted,
    which include any with a missing or infinite cell, go again in float64."""

    def __init__(self, model: Model, params: Params) -> None:
        self.model, self.params = model, params
        self._only_continuous = len(model.continuous) == len(model.groups)
        dense = all(group.role != "counts" and not group.audited for group in model.groups)
        self._reuses_calls = dense and model.cost.operations < 1e5
        self._idle: dict[object, _Reusable] = {}

    def __reduce__(self) -> tuple[object, ...]:
        """Reusable calls hold addresses, which mean nothing in another process."""
        return Predictor, (self.model, self.params)

    @cached_property
    def _double(self) -> Packed:
        return Packed.once(self.model.with_gaps(False), self.params)

    @cached_property
    def _single(self) -> Packed:
        return Packed.once(self.model.with_gaps(False), self.params, float32=True)

    @cached_property
    def _gappy(self) -> Packed:
        return Packed.once(self.model.with_gaps(True), self.params)

    def of_chunk(
        self, encoder: Encoder, outputs: Outputs, n_threads: int, chunk: Chunk
    ) -> tuple[Batch, Predictions]:
        batch = encoder(chunk)
        out, doubtful = self._first_try(batch, outputs, n_threads)
        if len(doubtful):
            encoder.check_range(chunk, doubtful)
            self._mend(out, batch, doubtful, outputs, n_threads)
            for group, params, part in zip(self.model.groups, self.params.parts, batch.parts):
                group.check_densities(params, part[doubtful])
            if self._only_continuous and out.scores.min() == -np.inf:
                place = encoder.source.place(chunk.start + int(out.scores.argmin()))
                raise ValueError(
                    f"{place} is so far from every component that its density overflows."
                )
        return batch, out

    def posterior(self, batch: Batch, n_threads: int) -> Array:
        return self(batch, Outputs(posterior=True), n_threads).posterior

    def __call__(self, batch: Batch, outputs: Outputs, n_threads: int) -> Predictions:
        """For rows that have been checked."""
        out, doubtful = self._first_try(batch, outputs, n_threads)
        self._mend(out, batch, doubtful, outputs, n_threads)
        return out

    def _first_try(
        self, batch: Batch, outputs: Outputs, n_threads: int
    ) -> tuple[Predictions, Array]:
        single = self._only_continuous and batch.parts[0].dtype == FLOAT32  # all numbers are alike
        packed = self._single if single else self._double
        out = self._run(packed, batch, outputs, n_threads)
        least = packed.base[0] + packed.far / BITS if packed.dtype == FLOAT32 else -np.inf
        return out, (out.scores <= least).nonzero()[0]

    def _mend(
        self, out: Predictions, batch: Batch, rows: Array, outputs: Outputs, n_threads: int
    ) -> None:
        for start in range(0, len(rows) if self.model.continuous else 0, _MENDED_ROWS):
            some = rows[start : start + _MENDED_ROWS]
            gaps = {i: np.isnan(batch.parts[i][some]).any(axis=1) for i in self.model.continuous}
            gappy, worst = np.any([*gaps.values()], axis=0), max(gaps, key=lambda i: gaps[i].sum())
            if not gappy.all():
                out.put(
                    some[~gappy],
                    self._run(self._double, batch.pick(some[~gappy]), outputs, n_threads),
                )
            if gappy.any():
                some = some[gappy][
                    self.model.groups[worst].gap_order(batch.parts[worst][some[gappy]])
                ]
                out.put(some, self._run(self._gappy, batch.pick(some), outputs, n_threads))
        # A row that no component can produce tells nothing about them.
        impossible, weights = rows[np.isneginf(out.scores[rows])], self.params.weights[0]
        out.put(impossible, Predictions(-np.inf, weights.argmax(), weights))  # type: ignore[arg-type]

    def _run(self, packed: Packed, batch: Batch, outputs: Outputs, n_threads: int) -> Predictions:
        if batch.size <= _FEW_ROWS and self._reuses_calls:
            key = packed, batch.size, outputs, *map(_DTYPE, batch.parts)
            call = self._idle.pop(key, None) or _Reusable(packed, batch, outputs)
            out = call(batch)
            self._idle[key] = call  # only now, so that no other thread shares its buffers
            return out
        n = batch.size
        out = Predictions.empty(n, self.model.n_components, outputs)
        step = max(256, min(_CALL_ROWS, int(CALL_OPERATIONS * n_threads / packed.cost.operations)))
        for start in range(0, n, step):
            rows = slice(start, start + step)
            own = Predictions(*(array[rows] for array in out))
            _call(packed, batch.pick(rows), outputs, own, n_threads)()
        if batch.constants is not None:
            np.add(out.scores, batch.constants, out=out.scores)
        return out


def _call(
    packed: Packed, batch: Batch, outputs: Outputs, out: Predictions, n_threads: int
) -> Callable[[], None]:
    space = packed.workspace(batch, driver.PREDICTED_ROWS, n_threads, faint=outputs.posterior)
    steps = packed.steps(batch, space, statistics=False)
    return driver.prediction(space, steps, packed.constants, packed.base[0], outputs.scores, *out)


class _Reusable:
    """A call with buffers of its own. For a few rows, setting it up costs far more than running
    it."""

    def __init__(self, packed: Packed, like: Batch, outputs: Outputs) -> None:
        self._parts = tuple(np.empty_like(part) for part in like.parts)
        self._out = Predictions.empty(like.size, packed.constants.shape[1], outputs)
        self._call = _call(packed, Batch(like.size, self._parts), outputs, self._out, n_threads=1)

    def __call__(self, batch: Batch) -> Predictions:
        for buffer, part in zip(self._parts, batch.parts):
            buffer[:] = part
        self._call()
        scores, labels, posterior = self._out
        return Predictions(scores.copy(), labels.copy(), posterior.copy())
