"""One result for each row, under one model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastem._families.gaussian import GaussianFamily
from fastem._families.gaussian.columns import pattern_order
from fastem._families.model import Model, Params
from fastem._fitting.encoding import Encoder
from fastem._fitting.packed import FLOAT32, Packed
from fastem._kernels import driver
from fastem._kernels.runtime.threads import CALL_OPERATIONS
from fastem._kernels.tile import BITS
from fastem._sources import Chunk
from fastem._sources.batch import Batch
from fastem._types import Array

_CALL_ROWS, _MENDED_ROWS, _FEW_ROWS = 1 << 20, 1 << 16, 16


class Wanted(NamedTuple):
    labels: bool = False
    scores: bool = True  # if not, the scores are the likeliest component's log joint density
    posterior: bool = False


class Predictions(NamedTuple):
    scores: Array
    labels: Array  # empty unless wanted
    posterior: Array  # likewise

    @classmethod
    def empty(cls, n: int, k: int, wanted: Wanted) -> Predictions:
        posterior = np.empty((n * (wanted.scores or wanted.posterior), k * wanted.posterior))
        return cls(np.empty(n), np.empty(n * wanted.labels, np.int64), posterior)

    def put(self, rows: Array, new: Predictions) -> None:
        for whole, part in zip(self, new):
            if whole.size:
                whole[rows] = part


class Predictor:
    """Rows first go the quickest way. Those that come out too far below the peak to be trusted,
    which include any with a missing or infinite cell, go again in float64."""

    def __init__(self, model: Model, params: Params) -> None:
        self.model, self.params = model, params
        first = model.families[0]
        self._gaussian = first if isinstance(first, GaussianFamily) else None
        self._idle: dict[object, _Reusable] = {}

    def __reduce__(self) -> tuple[object, ...]:
        """Reusable calls hold addresses, which mean nothing in another process."""
        return Predictor, (self.model, self.params)

    @cached_property
    def _double(self) -> Packed:
        return Packed.once(self._with(missing=False), self.params)

    @cached_property
    def _single(self) -> Packed:
        return Packed.once(self._with(missing=False), self.params, float32=True)

    @cached_property
    def _gappy(self) -> Packed:
        return Packed.once(self._with(missing=True), self.params)

    def _with(self, missing: bool) -> Model:
        if self._gaussian is None or self._gaussian.missing == missing:
            return self.model
        families = replace(self._gaussian, missing=missing), *self.model.families[1:]
        return replace(self.model, families=families)

    def of_chunk(
        self, encoder: Encoder, wanted: Wanted, n_threads: int, chunk: Chunk
    ) -> tuple[Batch, Predictions]:
        batch = encoder(chunk)
        out, doubtful = self._first_try(batch, wanted, n_threads)
        if len(doubtful):
            encoder.check_range(chunk, doubtful)
            self._mend(out, batch, doubtful, wanted, n_threads)
            if self._gaussian and len(self.model.families) == 1 and out.scores.min() == -np.inf:
                place = encoder.table.place(chunk.start + int(out.scores.argmin()))
                raise ValueError(
                    f"{place} is so far from every component that its density overflows."
                )
        return batch, out

    def __call__(self, batch: Batch, wanted: Wanted, n_threads: int) -> Predictions:
        """For rows that have been checked."""
        out, doubtful = self._first_try(batch, wanted, n_threads)
        self._mend(out, batch, doubtful, wanted, n_threads)
        return out

    def _first_try(self, batch: Batch, wanted: Wanted, n_threads: int) -> tuple[Predictions, Array]:
        single = self._gaussian and len(batch.parts) == 1 and batch.parts[0].dtype == FLOAT32
        packed = self._single if single else self._double
        out = self._run(packed, batch, wanted, n_threads)
        least = packed.base[0] + packed.far / BITS if packed.dtype == FLOAT32 else -np.inf
        return out, (out.scores <= least).nonzero()[0]

    def _mend(
        self, out: Predictions, batch: Batch, rows: Array, wanted: Wanted, n_threads: int
    ) -> None:
        for start in range(0, len(rows) if self._gaussian else 0, _MENDED_ROWS):
            some = rows[start : start + _MENDED_ROWS]
            gappy = np.isnan(batch.parts[0][some]).any(axis=1)
            if not gappy.all():
                out.put(
                    some[~gappy],
                    self._run(self._double, batch.pick(some[~gappy]), wanted, n_threads),
                )
            if gappy.any():
                some = some[gappy][pattern_order(batch.parts[0][some[gappy]])]
                out.put(some, self._run(self._gappy, batch.pick(some), wanted, n_threads))
        # A row that no component can produce tells nothing about them.
        impossible, weights = rows[np.isneginf(out.scores[rows])], self.params.weights[0]
        out.put(impossible, Predictions(-np.inf, weights.argmax(), weights))  # type: ignore[arg-type]

    def _run(self, packed: Packed, batch: Batch, wanted: Wanted, n_threads: int) -> Predictions:
        if batch.size <= _FEW_ROWS and batch.constants is None and packed.cost.operations < 1e5:
            key = packed, batch.size, wanted, batch.parts[0].dtype
            call = self._idle.pop(key, None) or _Reusable(packed, batch, wanted)
            out = call(batch)
            self._idle[key] = call  # only now, so that no other thread shares its buffers
            return out
        n = batch.size
        out = Predictions.empty(n, self.model.n_components, wanted)
        step = max(256, min(_CALL_ROWS, int(CALL_OPERATIONS * n_threads / packed.cost.operations)))
        for start in range(0, n, step):
            rows = slice(start, start + step)
            _call(packed, batch.pick(rows), Predictions(*(a[rows] for a in out)), n_threads)()
        if batch.constants is not None:
            np.add(out.scores, batch.constants, out=out.scores)
        return out


def _call(packed: Packed, batch: Batch, out: Predictions, n_threads: int) -> Callable[[], None]:
    space = packed.workspace(batch, driver.PREDICTED_ROWS, n_threads, faint=out.posterior.size > 0)
    steps = packed.steps(batch, space, statistics=False)
    return driver.prediction(space, steps, packed.constants, packed.base[0], *out)


class _Reusable:
    """A call with buffers of its own. For a few rows, setting it up costs far more than running
    it."""

    def __init__(self, packed: Packed, like: Batch, wanted: Wanted) -> None:
        self._parts = tuple(np.empty_like(part) for part in like.parts)
        self._out = Predictions.empty(like.size, packed.constants.shape[1], wanted)
        self._call = _call(packed, Batch(like.size, self._parts), self._out, n_threads=1)

    def __call__(self, batch: Batch) -> Predictions:
        for buffer, part in zip(self._parts, batch.parts):
            buffer[:] = part
        self._call()
        scores, labels, posterior = self._out
        return Predictions(scores.copy(), labels.copy(), posterior.copy())
