"""The search for a mixture of many components, where even one start is dear.

It grows from a few by splitting those that gain most, on samples that grow with it. Then the
components that are least needed move to where they would gain more, many at a time.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fastem._engine.expectation import Engine
from fastem._engine.model import Model, Params, Stats
from fastem._engine.rows import Rows
from fastem._fitting import tuning
from fastem._fitting.acceleration import Accelerated
from fastem._fitting.appraisal import Appraisal
from fastem._fitting.climb import climb
from fastem._fitting.merit import merits
from fastem._fitting.moves import assembled, disjoint_moves, places_after, side_by_side
from fastem._fitting.optimisers import Fits
from fastem._fitting.preparation import Prepared
from fastem._fitting.rarities import Rarity
from fastem._fitting.sampling import thinned
from fastem._fitting.shortlisting import Shortlisted, may_shortlist
from fastem._fitting.starts import Sample, draw_starts, is_sparse
from fastem._sources.batch import Batch
import os,time
LOG=os.environ.get("LOG")


def grows(model: Model, data: Prepared) -> bool:
    """Labels give the components their places from the start."""
    many = model.n_components >= tuning.GROWN_FROM and math.isfinite(model.cost.pair)
    return many and not data.weighing.n_labelled and model.accelerates


def _for_sample(model: Model, size: int, batches: Iterable[Batch]) -> Iterator[Batch]:
    return (model.for_sample(batch, size)[1] for batch in batches)


def _stages(k: int) -> list[int]:
    """Numbers of components, each `BRANCHING` times the one before."""
    stages = [k]
    while stages[0] > tuning.FIRST_COMPONENTS:
        stages.insert(0, math.ceil(stages[0] / tuning.BRANCHING))
    return stages


class Growth:
    def __init__(self, model: Model, data: Prepared, rng: np.random.Generator) -> None:
        self._whole, self._data, self._rng = model, data, rng
        for_parameters = tuning.GROWTH_ROWS_PER_PARAMETER * model.n_parameters / model.n_components
        self._rows_for_each = max(tuning.GROWTH_ROWS_PER_COMPONENT, for_parameters)
        self._size = 0

    def fit(self, init_params: str) -> Fits:
        k, data = self._whole.n_components, self._data
        few = replace(self._whole, n_components=(stages := _stages(k))[0])
        sample = Sample.of(few, data.sample.first(tuning.FIRST_ROWS), data.rows)
        params = draw_starts(sample, init_params, 1, self._rng)
        for n, next_n in itertools.pairwise(stages):
            self._use(tuning.GS * next_n * self._rows_for_each)
            params = self._climb(params, tuning.LEG).params
            params = self._grown(params, next_n - n)
        self._use(k * self._rows_for_each)
        best = self._exchanged(params)
        if self._size < data.rows.size:
            self._use(tuning.GROWTH * self._size, Rarity.of(self._whole, best.params, data))
            best = self._exchanged(best.params)
        return best

    def _use(self, size: float, rarity: Rarity | None = None) -> None:
        """Take a sample, or all the rows if they are not many more."""
        data, size = self._data, max(int(size), tuning.FIRST_ROWS)
        size = size if tuning.NEARLY_ALL * size < data.rows.size else data.rows.size
        if size == self._size:
            return
        self._size, self._model, self._rows = size, self._whole, data.rows
        self._typical = data.sample.batch.pick(slice(tuning.TYPICAL_ROWS))
        if size < data.rows.size:
            boost = rarity.boost if rarity else None
            self._rows = thinned(data.rows, size, data.sample.appeal, boost, self._rng)
        if is_sparse(self._whole, size, data.rows):
            self._model, self._typical = self._whole.for_sample(self._typical, size)
        if self._model.groups != self._whole.groups:
            convert = partial(_for_sample, self._whole, size)
            self._rows = self._rows.replaced(self._rows.stream.lasting().transform(convert))

    def _model_of(self, k: int) -> Model:
        return replace(self._model, n_components=k)

    def _maximise(self, stats: Stats) -> Params:
        return self._model_of(stats.counts.shape[1]).maximise(stats, None, self._rows.n_threads)

    def _climb(self, params: Params, n_steps: int) -> Fits:
        model, rows = self._model_of(params.weights.shape[1]), self._rows
        arguments = model, params, rows, tuning.LEAST_TOL, n_steps
        listed = may_shortlist(model, rows)
        run = Shortlisted(*arguments, self._typical, False) if listed else Accelerated(*arguments)
        climb(Engine(rows), [run])
        return run.result([0])

    def _appraisal(self, params: Params) -> Appraisal:
        return Appraisal(self._model_of(params.weights.shape[1]), params, self._rows, self._typical)

    def _grown(self, params: Params, n_more: int) -> Params:
        appraisal, k = self._appraisal(params), params.weights.shape[1]
        halves, gains = appraisal.splits(self._rng)
        parents, chosen = np.lexsort((-params.weights[0], -gains))[:n_more], np.arange(k)
        chosen[parents] += k
        chosen = np.append(chosen, 2 * k + parents)
        if LOG: print(f"{time.perf_counter()%1000:.2f} grown {k} n {self._rows.size}")
        return self._maximise(assembled(side_by_side(appraisal.stats, halves), chosen[None]))

    def _scored(self, params: Params) -> Fits:
        fit = self._climb(params, tuning.EXCHANGE_STEPS)
        return fit._replace(objective=merits(self._model, fit.params, fit.objective, self._rows))

    def _exchanged(self, params: Params) -> Fits:
        """Rounds of moves, for as long as they promise more than luck could."""
        best = self._scored(params)
        luck = self._model.n_parameters / self._model.n_components / self._size
        budget = tuning.EXCHANGE_PASSES * self._data.rows.size // self._size
        for done in range(1, tuning.MOST_EXCHANGES + 1):
            appraisal = self._appraisal(best.params)
            (halves, gains), (partners, both, losses) = appraisal.splits(self._rng), appraisal.mergers()
            hopes = tuning.OPTIMISM * gains
            moves = disjoint_moves(*np.argsort([-gains, losses], kind="stable"), partners)
            moves = [(parent, free) for parent, free in moves if hopes[parent] > losses[free]]
            promise = sum(hopes[parent] - losses[free] for parent, free in moves)
            if LOG: print(f"{time.perf_counter()%1000:.2f} exchange n {self._rows.size} merit {best.objective[0]:.4f} moves {len(moves)} promise {promise:.4f} luck {luck:.5f}")
            if promise < tuning.CLEARANCE * luck:
                break
            known = side_by_side(appraisal.stats, both, halves)
            rival = self._scored(self._maximise(assembled(known, places_after(moves, partners)[None])))
            gain = rival.objective[0] - best.objective[0]
            best = rival if gain > 0 else best
            if gain < tuning.CLEARANCE * luck or (done >= budget and gain < tuning.LARGE_GAIN):
                break
        return best
