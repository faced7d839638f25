"""The search for a mixture of many components, where even one start is dear.

It grows from a few by splitting those that gain most, on samples that grow with it. Then the
components that are least needed move to where they would gain more, many at a time.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fastem._engine.expectation import Engine, evaluate
from fastem._engine.model import Model, Params, Stats, with_components
from fastem._fitting import tuning
from fastem._fitting.acceleration import Accelerated
from fastem._fitting.appraisal import Appraisal
from fastem._fitting.climb import climb
from fastem._fitting.merit import faulty, luck, merits
from fastem._fitting.moves import assembled, disjoint_moves, places_after, side_by_side
from fastem._fitting.optimisers import Fits
from fastem._fitting.preparation import Prepared
from fastem._fitting.rarities import Rarity
from fastem._fitting.sampling import thinned
from fastem._fitting.search import Search
from fastem._fitting.shortlisting import Shortlisted, may_shortlist
from fastem._fitting.starts import Sample, draw_starts, is_sparse
from fastem._sources.batch import Batch
from fastem._trees import take
from fastem._types import Array


def grows(model: Model, data: Prepared) -> bool:
    """Labels give the components their places from the start."""
    many = model.n_components >= tuning.GROWN_FROM and math.isfinite(model.cost.pair)
    coupled = any(group.coupled for group in model.groups)
    return many and model.accelerates and not (coupled or data.weighing.n_labelled)


def _for_sample(model: Model, size: int, batches: Iterable[Batch]) -> Iterator[Batch]:
    return (model.for_sample(batch, size)[1] for batch in batches)


def _stages(k: int) -> list[int]:
    """Numbers of components, each about `BRANCHING` times the one before."""
    stages = [k]
    while stages[0] > tuning.FIRST_COMPONENTS:
        stages.insert(0, math.ceil(stages[0] / tuning.BRANCHING))
    return stages


class Growth:
    def __init__(self, model: Model, data: Prepared, rng: np.random.Generator) -> None:
        self._whole, self._data, self._rng, self._size = model, data, rng, 0
        self._whole_pass = model.cost.operations * data.rows.size
        for_components = tuning.EXCHANGE_ROWS_PER_COMPONENT * model.n_components
        self._wanted = max(for_components, tuning.EXCHANGE_ROWS_PER_PARAMETER * model.n_parameters)

    def fit(self, init_params: str) -> Fits:
        data, stages = self._data, _stages(self._whole.n_components)
        params = draw_starts(self._first_sample(stages[0]), init_params, 1, self._rng)
        for k, next_k in itertools.pairwise(stages):
            self._use(tuning.GROWING_SHARE * self._wanted * next_k / stages[-1])
            params = self._grown(params, next_k - k)
        self._use(self._wanted)
        best = self._exchanged(params)
        if (rival := self._seeded(init_params)) and rival.objective[0] > best.objective[0]:
            best = self._exchanged(rival.params)
        if (rival := self._searched(best, init_params)) and rival.objective[0] > best.objective[0]:
            best = rival
        if len(empty := np.flatnonzero(best.params.weights[0] * self._rows.least_count < 0.5)):
            rival = self.repaired(best.params, empty[: stages[-1] // 2])
            best = rival if rival.objective[0] > best.objective[0] - self._luck else best
        for enlargement in range(tuning.ENLARGEMENTS):
            unseen = not enlargement and tuning.GROWTH * self._size < data.rows.size
            rare = best.params.weights.min() * self._size < tuning.ROWS_PER_COMPONENT
            if self._size == data.rows.size or not (unseen or rare):
                break
            self._use(tuning.GROWTH * self._size, Rarity.of(self._whole, best.params, data))
            best = self._exchanged(best.params)
        return best

    def repaired(self, params: Params, components: Array) -> Fits:
        """A rival to `params`, in which `components` have been put elsewhere."""
        self._use(self._wanted)
        rest = with_components(params, np.delete(np.arange(params.weights.size), components))
        return self._scored(self._grown(rest, len(components)))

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

    @property
    def _luck(self) -> float:
        return luck(self._model, self._size)

    def _first_sample(self, k: int) -> Sample:
        batch = self._data.sample.first(max(tuning.FIRST_ROWS, tuning.ROWS_PER_COMPONENT * k))
        return Sample.of(replace(self._whole, n_components=k), batch, self._data.rows)

    def _model_of(self, shares: Array) -> Model:
        return replace(self._model, n_components=shares.shape[1])

    def _maximise(self, stats: Stats) -> Params:
        return self._model_of(stats.counts).maximise(stats, None, self._rows.n_threads)

    def _scored(self, params: Params, n_steps: int = tuning.EXCHANGE_STEPS) -> Fits:
        """After some steps, with its merit for an objective."""
        model, rows = self._model, self._rows
        arguments = model, params, rows, tuning.LEAST_TOL, n_steps
        listed = may_shortlist(model, rows)
        run = Shortlisted(*arguments, self._typical, False) if listed else Accelerated(*arguments)
        climb(Engine(rows), [run])
        fit, bits = run.result([0]), run.trial.anchor.bits if run.trial.anchor else 0
        return fit._replace(objective=merits(model, fit.params, fit.objective, rows, bits=bits))

    def _appraisal(self, params: Params, n_steps: int = 0) -> Appraisal:
        return Appraisal(self._model_of(params.weights), params, self._rows, self._typical, n_steps)

    def _grown(self, params: Params, n_more: int) -> Params:
        appraisal, k = self._appraisal(params, tuning.GROWING_STEPS), params.weights.shape[1]
        halves, gains = appraisal.splits(self._rng)
        parents, chosen = np.lexsort((-params.weights[0], -gains))[:n_more], np.arange(k)
        chosen[parents] += k
        chosen = np.append(chosen, 2 * k + parents)
        return self._maximise(assembled(side_by_side(appraisal.stats, halves), chosen[None]))

    def _seeded(self, init_params: str) -> Fits | None:
        """The best of a few plain starts, if they are cheap. They are right at once on a lattice of
        like clusters, where no single split gains much."""
        whole, n = self._whole, tuning.LEAST_STARTS
        sample = self._first_sample(k := whole.n_components)
        each = (
            tuning.SEEDING * k * whole.cost.row_bytes + tuning.GROWING_STEPS * whole.cost.operations
        )
        operations = n * sample.batch.size * each
        least, share = tuning.SEEDING_BUDGET
        if operations > max(least, share * self._whole_pass):
            return None
        starts = sample.steadied(draw_starts(sample, init_params, n, self._rng), 1)
        scores = evaluate(sample.rows, sample.model, starts, statistics=False).objective
        best = merits(sample.model, starts, scores, sample.rows).argmax()
        return self._scored(take(starts, [best]), tuning.SEEDED_STEPS)

    def _searched(self, best: Fits, init_params: str) -> Fits | None:
        """What the search for few components finds, if it can be afforded and growth has left many
        faulty. On heavily tied rows splits fall into spikes, and many starts do better."""
        if faulty(self._model, best.params, self._rows).mean() <= tuning.FAULTY_SHARE:
            return None
        search = Search(self._whole, self._data, self._rng)
        n_rows = tuning.LEAST_STARTS * tuning.ENTRANT_STEPS * search.explored
        most = max(tuning.MOST_OPERATIONS, tuning.PASSES * self._whole_pass)
        if n_rows * self._whole.cost.operations > most:
            return None
        return self._scored(search.refine(search.explore(init_params)).params)

    def _moved(self, appraisal: Appraisal, optimism: float) -> tuple[Params, int] | None:
        """The fit after all the moves that promise a gain, and their number, unless together they
        promise no more than luck could."""
        (halves, gains), (partners, both, losses) = appraisal.splits(self._rng), appraisal.mergers()
        parents, spares = np.argsort([-gains, losses], kind="stable")
        promises = {
            (parent, free): promise
            for parent, free in disjoint_moves(parents, spares, partners)
            if (promise := optimism * gains[parent] - losses[free]) > self._luck
        }
        if sum(promises.values()) < tuning.CLEARANCE * self._luck:
            return None
        known, chosen = (
            side_by_side(appraisal.stats, both, halves),
            places_after([*promises], partners),
        )
        return self._maximise(assembled(known, chosen[None])), len(promises)

    def _exchanged(self, params: Params) -> Fits:
        """Rounds of moves, for as long as they gain more than luck could. Past the budget, only
        moves that mend clear faults earn another."""
        best, model, idle = self._scored(params), self._model, 0
        budget = max(tuning.EXCHANGE_PASSES * self._whole_pass, tuning.LEAST_OPERATIONS)
        for _ in range(tuning.MOST_EXCHANGES):
            appraisal = self._appraisal(best.params)
            budget -= (operations := appraisal.operations)
            moved = self._moved(appraisal, 1 if idle else tuning.OPTIMISM)
            del appraisal  # and its copy of the rows
            rival, n_moves = (self._scored(moved[0]), moved[1]) if moved else (best, 1)
            gain = rival.objective[0] - best.objective[0]
            best, idle = (
                rival if gain > 0 else best,
                0 if gain > self._luck * max(tuning.CLEARANCE, n_moves) else idle + 1,
            )
            clear = gain / n_moves > tuning.CLEAR_GAIN / model.n_components
            futile = idle and n_moves == 1 and operations > tuning.MOST_OPERATIONS  # to try again
            if futile or idle == tuning.IDLE_ROUNDS or not (budget > 0 or clear):
                break
        return best
