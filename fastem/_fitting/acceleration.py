"""EM accelerated by a guarded quasi-Newton method, written once for all families.

The unknowns are the statistics, not the parameters. Every extrapolated point then passes through
the M step, so floors, priors, fixed values and covariance structures hold without further thought.
A point is accepted only if the objective does not fall, and two refusals bring back a plain EM
step.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastem._families.model import Model, Params, Stats
from fastem._families.trees import ratio, take, where
from fastem._fitting.em import FLOAT32_RESOLUTION, Fits, Run, check_possible
from fastem._fitting.passes import Evaluation
from fastem._fitting.rows import Rows
from fastem._kernels.secants import EM_STEP, GRADIENT, POSITION, directions, remember
from fastem._types import Array

_SLOWEST_RATE = 1e-4  # EM is assumed to make at least this share of the remaining gain each step
_STEADY = 3  # steps over which the estimate of the remaining gain must stay small
_MARGIN = 3.0  # secants overlook slow directions, so that estimate runs low


class Memory(NamedTuple):
    """What carries over to a larger sample, whose objective curves in much the same way."""

    position: Array  # (models, P)
    secants: Array  # (models, memory, 3, P)
    n_secants: Array


class _State(NamedTuple):
    """Of each model's last accepted point."""

    params: Params
    log_likelihood: Array
    point: Array  # (models, 3, P): see `secants`
    image: Array  # its position after an EM step, which adding the step would round away
    n_steps: Array
    refusals: Array  # since then
    outlook: Array  # (models, _STEADY): recent estimates of the remaining gain


class Accelerated(Run):
    estimates_gain = True

    def __init__(
        self,
        model: Model,
        start: Params,
        rows: Rows,
        tol: float,
        max_iter: int,
        memory: Memory | None = None,
    ) -> None:
        super().__init__(model, start, rows, tol, max_iter)
        n = len(start.weights)
        vectors = self._vectors(model.expected(start, rows.count))
        self._edges = np.cumsum([vector.shape[2] for vector in vectors])
        self._located = memory is not None  # whether the start is the M step of a known position
        if memory is None:
            position = _flat(vectors)
            depth = int(np.clip(1e6 / position.shape[1], 3, 6))
            memory = Memory(
                position, np.zeros((n, depth, 3, position.shape[1])), np.zeros(n, np.int64)
            )
        else:
            memory = Memory(memory.position, memory.secants.copy(), memory.n_secants.copy())
            self.trial = model.maximise(self._stats(memory.position), start, rows.n_threads)
        self._memory = memory  # its position is the trial's
        self._lengths = np.zeros(n)  # of the trial's step, relative to the quasi-Newton step
        self._plain = np.ones(n, bool)
        point, outlook = np.zeros((n, 3, memory.position.shape[1])), np.full((n, _STEADY), np.inf)
        self._state = _State(
            start, self.objective, point, memory.position, np.full(n, -1), np.zeros(n, int), outlook
        )

    def _vectors(self, stats: Stats) -> list[Array]:
        shares = np.sqrt(stats.counts / self.rows.count)[..., None]
        return [shares, *(f.to_vector(part) for f, part in zip(self.model.families, stats.parts))]

    def _by_family(self, position: Array) -> list[Array]:
        by_component = position.reshape(len(position), self.model.n_components, -1)
        return [by_component[..., a:b] for a, b in zip((0, *self._edges), self._edges)]

    def _stats(self, position: Array) -> Stats:
        shares, *vectors = self._by_family(position)
        counts = np.square(shares[..., 0])
        counts *= self.rows.count / counts.sum(axis=1, keepdims=True)
        return Stats(counts, tuple(f.from_vector(v) for f, v in zip(self.model.families, vectors)))

    def _point(self, stats: Stats, image: Array) -> Array:
        """The trial's position, its EM step, and the gradient there."""
        point = np.empty_like(self._state.point)
        point[:, POSITION] = self._memory.position
        point[:, EM_STEP] = image - self._memory.position
        shares, *steps = self._by_family(point[:, EM_STEP])
        weights = stats.counts[..., None] / self.rows.count
        parts = zip(self.model.families, self.trial.parts, steps)
        point[:, GRADIENT] = _flat([4 * shares, *(weights * f.gradient(p, s) for f, p, s in parts)])
        return point

    def advance(self, evaluation: Evaluation) -> None:
        with np.errstate(all="ignore"):  # a wild trial may overflow, and is then refused
            gain = evaluation.objective - self.objective
            accepted = self._judge(evaluation, gain)
            direction = self._direction()
            ended, converged = self._stopping(accepted, gain, direction, evaluation.float32)
            if ended.any():
                state = self._state
                memory = self._memory._replace(position=state.point[:, POSITION])
                fits = Fits(state.params, self.objective, converged, state.log_likelihood, memory)
                going = self._retire(ended, fits)
                self._state, self._memory, direction = take((state, memory, direction), going)
            if not self.done:
                self._propose(direction)

    def _judge(self, evaluation: Evaluation, gain: Array) -> Array:
        """Accept or refuse each trial. Even a refused one teaches the curvature."""
        assert evaluation.stats is not None
        check_possible(evaluation, self._trace)
        old, image = self._state, _flat(self._vectors(evaluation.stats))
        point = self._point(evaluation.stats, image)
        accepted = self._plain | (gain >= 0)
        remember(old.point, point, self._lengths, *self._memory[1:])
        outlook = np.column_stack([old.outlook[:, 1:], np.abs(gain)])
        new = _State(
            self.trial,
            evaluation.log_likelihood,
            point,
            image,
            old.n_steps + 1,
            0 * old.refusals,
            outlook,
        )
        self._state = where(accepted, new, old._replace(refusals=old.refusals + 1))
        self._memory.n_secants[self._state.refusals > 1] = 0
        self.objective = np.where(accepted, evaluation.objective, self.objective)
        stepped = accepted & (old.n_steps >= 0)
        self._trace.append((self._ids[stepped], self.objective[stepped]))
        return accepted

    def _direction(self) -> Array:
        point, (_, secants, n_secants) = self._state.point, self._memory
        out = point.copy()
        directions(point, secants, n_secants, out, np.empty((2, secants.shape[1])))
        n_secants[~(_dot(out[:, EM_STEP], point[:, GRADIENT]) < np.inf)] = 0
        return where(n_secants > 0, out[:, EM_STEP], point[:, EM_STEP])

    def _stopping(
        self, accepted: Array, gain: Array, direction: Array, float32: bool
    ) -> tuple[Array, Array]:
        state = self._state
        gradient = state.point[:, GRADIENT]
        foreseen = np.abs(_dot(gradient, direction)) / 2
        state.outlook[:, -1] = np.maximum(state.outlook[:, -1], foreseen)
        informed = (state.n_steps == 0) & (self._memory.n_secants >= _STEADY)
        state.outlook[informed] = foreseen[informed, None]  # secants from a sample need no trial
        # A rising estimate means that the run is leaving a saddle, however small it still is.
        falling = state.outlook[:, -1] <= state.outlook[:, -2]
        by_secants = np.where(falling, _MARGIN * state.outlook.max(axis=1), np.inf)
        by_em = np.abs(_dot(gradient, state.point[:, EM_STEP])) / _SLOWEST_RATE
        remaining = np.minimum(by_secants, by_em)
        # A plain step that gains only rounding error has nowhere left to go.
        stuck = (
            self._plain
            & (np.abs(gain) <= 4e-16 * np.abs(self.objective))
            & (self.tol > 0)
            & (not float32)
        )
        converged = accepted & (state.n_steps > 0) & ((remaining < self.tol) | stuck)
        self._float32 &= float32 and not (foreseen < FLOAT32_RESOLUTION / 4)[~converged].any()
        return converged | (state.n_steps >= self.max_iter), converged

    def _propose(self, direction: Array) -> None:
        state = self._state
        position, em_step, gradient = state.point.swapaxes(0, 1)
        # Where the secants promise no more than EM does, EM's own step is the more exact.
        plain_gain, gain = _dot(gradient, em_step), _dot(gradient, direction)
        self._plain = ~(np.abs(gain - plain_gain) > 0.02 * plain_gain)
        direction = where(self._plain, em_step, direction)
        target = state.image
        if not self._plain.all():
            target = target + self._within_bounds(target, direction - em_step)
        self.trial = self.model.maximise(self._stats(target), state.params, self.rows.n_threads)
        self._memory = self._memory._replace(position=target)
        lengths = _dot(gradient, target - position) / _dot(gradient, direction)
        self._lengths = np.where(self._located & (lengths > 0), lengths, 0.0)
        self._located = True

    def _within_bounds(self, plain: Array, beyond: Array) -> Array:
        """Shorten the moves `beyond` the EM step that would all but empty or flatten a
        component."""
        shares, (falls, *vectors) = self._by_family(plain)[0], self._by_family(beyond)
        beyond /= np.maximum(ratio(-falls, 0.55 * shares).max(axis=1), 1)
        for shrink in 0.5, 0.4, 0.25, 0.0:
            wild = np.zeros(len(beyond), bool)
            for family, params, vector in zip(
                self.model.families, self._state.params.parts, vectors
            ):
                wild |= family.overshoots(params, vector, self.rows.n_threads)
            if not wild.any():
                break
            beyond[wild] *= shrink  # `vectors` are views of it
        return beyond


def _flat(vectors: list[Array]) -> Array:
    return np.concatenate(vectors, axis=2).reshape(len(vectors[0]), -1)


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("mp,mp->m", a, b)
