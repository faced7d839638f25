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
from fastem._fitting.passes import CALL_OPERATIONS, FLOAT32, FLOAT64, Packed, tile_dtype
from fastem._kernels import driver
from fastem._kernels.tile import BITS
from fastem._sources import Chunk
from fastem._sources.batch import Batch
from fastem._types import Array

_CALL_ROWS = 1 << 20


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


class Predictor:
    """Rows first go the quickest way. Those that come out too far below the peak to be trusted, which
    include any with a missing or infinite cell, go again in float64."""

    def __init__(self, model: Model, params: Params) -> None:
        self.model, self.params = model, params
        first = model.families[0]
        self._gaussian = first if isinstance(first, GaussianFamily) else None

    @cached_property
    def _double(self) -> Packed:
        return Packed(self._with(missing=False), self.params, FLOAT64)

    @cached_property
    def _single(self) -> Packed:
        model = self._with(missing=False)
        suits = tile_dtype(model, self.params, float32=True) == FLOAT32
        return Packed(model, self.params, FLOAT32) if suits else self._double

    @cached_property
    def _gappy(self) -> Packed:
        return Packed(self._with(missing=True), self.params, FLOAT64)

    def _with(self, missing: bool) -> Model:
        if self._gaussian is None or self._gaussian.missing == missing:
            return self.model
        families = replace(self._gaussian, missing=missing), *self.model.families[1:]
        return replace(self.model, families=families)

    def of_chunk(
        self, encoder: Encoder, wanted: Wanted, n_threads: int, chunk: Chunk
    ) -> tuple[Batch, Predictions]:
        batch = encoder(chunk)
        out = self(batch, wanted, n_threads, lambda rows: encoder.check_range(chunk, rows))
        if self._gaussian and len(self.model.families) == 1 and out.scores.min() == -np.inf:
            place = encoder.table.place(chunk.start + int(out.scores.argmin()))
            raise ValueError(
                f"{place} is so far from every component that its log density overflows."
            )
        return batch, out

    def __call__(
        self,
        batch: Batch,
        wanted: Wanted,
        n_threads: int,
        check: Callable[[Array], None] | None = None,
    ) -> Predictions:
        single = self._gaussian is not None and batch.parts[0].dtype == np.float32
        packed = self._single if single else self._double
        out = self._run(packed, batch, wanted, n_threads)
        least = packed.base[0] + packed.far / BITS if packed.dtype == FLOAT32 else -np.inf
        if out.scores.min() <= least:
            doubtful = np.flatnonzero(out.scores <= least)
            if check:
                check(doubtful)
            for start in range(0, len(doubtful), 1 << 16):
                self._mend(out, batch, doubtful[start : start + (1 << 16)], wanted, n_threads)
        if batch.constants is not None:
            np.add(out.scores, batch.constants, out=out.scores)
        return out

    def _mend(
        self, out: Predictions, batch: Batch, rows: Array, wanted: Wanted, n_threads: int
    ) -> None:
        if self._gaussian:
            gappy = np.isnan(batch.parts[0][rows]).any(axis=1)
            by_pattern = rows[gappy][pattern_order(batch.parts[0][rows[gappy]])]
            for some, missing in (rows[~gappy], False), (by_pattern, True):
                if len(some):
                    packed = self._gappy if missing else self._double
                    for whole, part in zip(
                        out, self._run(packed, batch.pick(some), wanted, n_threads)
                    ):
                        if whole.size:
                            whole[some] = part
        # A row that no component can produce tells nothing about them.
        impossible, weights = rows[np.isneginf(out.scores[rows])], self.params.weights[0]
        if wanted.labels:
            out.labels[impossible] = weights.argmax()
        if wanted.posterior:
            out.posterior[impossible] = weights

    def _run(self, packed: Packed, batch: Batch, wanted: Wanted, n_threads: int) -> Predictions:
        n = batch.size
        out = Predictions.empty(n, self.model.n_components, wanted)
        step = max(256, min(_CALL_ROWS, int(CALL_OPERATIONS * n_threads / packed.cost.operations)))
        for start in range(0, n, step):
            rows = slice(start, start + step)
            part = batch.pick(rows) if n > step else batch
            space = packed.workspace(part.size, -(-part.size // 256), n_threads)
            steps = packed.steps(part, space, statistics=False)
            driver.predict_rows(
                space, steps, packed.constants, packed.base[0], *(a[rows] for a in out)
            )
        return out
