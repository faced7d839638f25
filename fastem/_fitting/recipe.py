"""The one recipe behind `fit`, `select` and `partial_fit`: survey, sample, start, climb."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastem._engine.encoding import Input
from fastem._engine.expectation import Engine
from fastem._engine.model import Model, Params, heaviest_first
from fastem._engine.rows import Meter, Rows
from fastem._engine.weighing import UNKNOWN, kind_needed
from fastem._fitting import tuning
from fastem._fitting.acceleration import Accelerated
from fastem._fitting.beginning import Entrant, Initial, Settings, find_starts
from fastem._fitting.checkpoint import Checkpoint
from fastem._fitting.climb import climb
from fastem._fitting.growth import Growth, grows
from fastem._fitting.limits import check_estimable, check_size
from fastem._fitting.merit import faulty, merits
from fastem._fitting.optimisers import Fits, Hard, Optimiser, Textbook, Unaccelerated, check_finite
from fastem._fitting.preparation import Prepared, Surveyed, find_levels, prepare, survey
from fastem._fitting.search import Search
from fastem._fitting.shortlisting import Shortlisted, may_shortlist
from fastem._sources import Chunk
from fastem._sources.stream import Stream
from fastem._trees import take

ALGORITHMS = ("auto", "em", "hard")
_BRIEF_PASS = 2e6  # operations; setting up a pass takes longer than these
_SLACK = 0.05  # a loser's criterion is settled to this share of its distance from the leader


class Candidate(NamedTuple):
    """A model as its arguments describe it, before any row is read."""

    model: Model
    settings: Settings
    initial: Callable[[Model, Prepared], Initial]  # which can be checked once levels are known
    has_initial: bool


class Job(NamedTuple):
    """What the candidates share."""

    data: Input
    seed: int
    weight_kind: str
    meter: Meter
    needs_size: str | None = None  # what needs the sample size, if anything does
    criterion: str | None = None  # by which candidates compete
    chunks: Stream[Chunk] | None = None  # the rows, if they are not simply those of `data`
    checkpoint: Checkpoint | None = None
    watch: Callable[[Optimiser], None] | None = None


class Fit(NamedTuple):
    model: Model
    params: Params
    converged: bool
    history: list[float]
    objective: float
    log_likelihood: float  # for each row; NaN if it was never evaluated
    end: Fits | None = None  # from which the optimiser could go on


def fit(job: Job, candidates: Sequence[Candidate]) -> tuple[list[Fit | ValueError], Prepared]:
    """Each candidate's fit, or why it has none, and the rows."""
    surveyed = _survey(job, lead := leader(candidates))
    seed = job.checkpoint.open(surveyed, job.seed) if job.checkpoint else job.seed
    rng = np.random.default_rng(seed)
    searching = job.criterion or (lead.settings.searches and not lead.has_initial)
    data = prepare(surveyed, lead.model.n_components, rng if searching else None)
    entries = [_enter(job, candidate, data) for candidate in candidates]
    entrants = [entry for entry in entries if isinstance(entry, Entrant)]
    starts, engine = find_starts(entrants, data, rng), Engine(data.rows)
    runs = [[_optimiser(e, start, data) for start in own] for e, own in zip(entrants, starts)]
    optimisers = [own[0] for own in runs] + [run for own in runs for run in own[1:]]
    climb(engine, optimisers, _resumed(job, optimisers))
    fits = (_winner(job, entrant, own, engine, data, seed) for entrant, own in zip(entrants, runs))
    return [next(fits) if isinstance(e, Entrant) else e for e in entries], data


def leader(candidates: Sequence[Candidate]) -> Candidate:
    """One candidate reads the data for all: the smallest of those that need to learn the most."""

    def fitness(candidate: Candidate) -> tuple[bool, int]:
        return not any(g.learns_more for g in candidate.model.groups), candidate.model.n_components

    return min(candidates, key=fitness)


def _survey(job: Job, lead: Candidate) -> Surveyed:
    data, groups, k = job.data, lead.model.groups, lead.model.n_components
    check_size(groups, k, data.budget)
    if job.chunks is None:
        data.source.keep(data.budget)
    found = find_levels(data, job.chunks or data.chunks(groups), groups, job.meter)
    surveyed = survey(data, *found, k, job.weight_kind, job.meter)
    if surveyed.weight_kind == UNKNOWN and job.needs_size:
        raise kind_needed(job.needs_size)
    return surveyed


def _enter(job: Job, candidate: Candidate, data: Prepared) -> Entrant | ValueError:
    """Among rivals, one that cannot be fitted only drops out."""
    model, settings = candidate.model, candidate.settings
    groups = (own.calibrated_like(known) for own, known in zip(model.groups, data.groups))
    model = replace(model, groups=tuple(groups) if job.criterion else data.groups)
    initial = candidate.initial(model, data)
    try:
        check_size(model.groups, model.n_components, job.data.budget)
        if settings.max_iter or not initial.complete(model):
            check_estimable(model, data)
    except ValueError as error:
        if not job.criterion:
            raise
        return error
    return Entrant(model, settings, initial)


def _optimiser(entrant: Entrant, start: Params | Fits, data: Prepared) -> Optimiser:
    rows = data.rows
    model, (algorithm, tol, max_iter, *_), initial = entrant
    optimiser: Optimiser
    if algorithm == "auto" and max_iter and model.accelerates:
        # Where a pass costs next to nothing, spend a few more on the last digits.
        strictness = min(max((rows.size / 2e4) ** 3, 1e-5), 1)
        alone = isinstance(start, Fits) or len(start.weights) == 1
        if alone and may_shortlist(model, rows):
            optimiser = Shortlisted(model, start, rows, tol, max_iter, data.sample.batch)
        else:
            optimiser = Accelerated(model, start, rows, tol, max_iter, strictness)
    else:
        kind = {"auto": Unaccelerated, "em": Textbook, "hard": Hard}[algorithm]
        optimiser = kind(
            model, start.params if isinstance(start, Fits) else start, rows, tol, max_iter
        )
    optimiser.searched = start.params if isinstance(start, Fits) else None
    if initial.objective is not None:
        optimiser.resume_from(initial.objective)
    return optimiser


def _resumed(job: Job, optimisers: list[Optimiser]) -> Callable[[], None] | None:
    """Go on from any checkpoint. Returns what is to be done after each step."""
    rivals = job.criterion in ("aic", "bic")
    asked = {o: o.tol for o in optimisers if rivals and isinstance(o, Accelerated)}
    if job.checkpoint:
        job.checkpoint.restore(optimisers, job.meter)
    seen = {optimiser: optimiser.n_passes for optimiser in optimisers}

    def after_step() -> None:
        if asked:
            count = optimisers[0].rows.count
            _set_tolerances(asked, (1 if job.criterion == "aic" else math.log(count) / 2) / count)
        if job.checkpoint:
            job.checkpoint.save(optimisers, job.meter)
        for optimiser in optimisers:
            if job.watch and optimiser.n_passes > seen[optimiser]:
                seen[optimiser] = optimiser.n_passes
                job.watch(optimiser)

    return after_step if asked or job.checkpoint or job.watch else None


def _set_tolerances(asked: Mapping[Accelerated, float], price: float) -> None:
    """A candidate that cannot win, when each parameter costs `price` of the log-likelihood for
    each row, stops short of full precision."""
    scores = {run: run.log_likelihood.max() - price * run.model.n_parameters for run in asked}
    lead = max((score for run, score in scores.items() if not run.faulty), default=-np.inf)
    for run, tol in asked.items():
        needed = max(tol, _SLACK * (lead - scores[run]))
        if not run.done:
            run.tol = needed
        elif needed < run.tol / 2 or needed == tol < run.tol:  # its leader has since become a spike
            run.tol = needed
            run.reopen()


def _best(runs: Sequence[Optimiser], rows: Rows) -> tuple[Optimiser, int]:
    """The run that holds the best model, and its place there."""
    places = [(run, index) for run in runs for index in range(len(run.live))]
    if len(places) == 1:
        return places[0]
    scores = [merits(run.model, run.best, run.objective, rows, run.hard) for run in runs]
    return places[np.concatenate(scores).argmax()]


def _repaired(job: Job, entrant: Entrant, run: Optimiser, data: Prepared, seed: int) -> Optimiser:
    """The better of a run and of rivals in which the components that collapsed on the way, when
    the search could no longer see them, have been put elsewhere."""
    model, rows, rng = entrant.model, data.rows, np.random.default_rng(seed)
    for _ in range(tuning.REPAIRS):
        index = _best([run], rows)[1]
        (flags,) = faulty(model, params := take(run.best, [index]), rows)
        if not flags.any() or flags.all() or not run.converged[index]:
            break
        if run.searched and flags.sum() <= faulty(model, run.searched, rows).sum():
            break  # the search has already weighed them
        if (grown := grows(model, data)) and flags.mean() > tuning.FAULTY_SHARE:
            break
        search = (Growth if grown else Search)(model, data, rng)
        start = search.repaired(params, np.flatnonzero(flags))
        rival = _optimiser(entrant, start, data)
        climb(Engine(rows), [rival], job.watch and partial(job.watch, rival))
        if _best([run, rival], rows)[0] is run:
            break
        run = rival
    return run


def _winner(
    job: Job, entrant: Entrant, runs: list[Optimiser], engine: Engine, data: Prepared, seed: int
) -> Fit:
    (model, settings, initial), rows = entrant, engine.rows
    if settings.algorithm == "auto" and not initial.any:
        runs = [_repaired(job, entrant, run, data, seed) for run in runs]
    run, index = _best(runs, rows)
    end, history = run.result([index]), run.history(index)
    check_finite(end.params, *history[-1:])
    if history and type(run) is Textbook and rows.size * model.cost.operations < _BRIEF_PASS:
        run.score_best(engine, index)
    ordered = initial.any or data.sample.batch.labels is not None
    params = end.params if ordered else heaviest_first(end.params)
    scores = float(run.objective[index]), float(run.log_likelihood[index])
    return Fit(model, params, bool(run.converged[index]), history, *scores, end)
