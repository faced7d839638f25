"""One model's turn in accelerated EM: judge the trial point, stop or aim, and propose the next.

A point is accepted only if the objective does not fall, and two refusals bring back a plain EM
step. A vector has a group of coordinates for each component: the square root of its share of the
rows, and then each family's.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastem._kernels.mixing import LOG_LIKELIHOOD, OBJECTIVE
from fastem._kernels.runtime.jit import leaf, small_step
from fastem._kernels.secants import (
    EM_STEP,
    GRADIENT,
    POSITION,
    blend,
    copy,
    dot,
    find_direction,
    remember,
)
from fastem._types import Array

IMAGE = 3
"""A point's fourth vector is its position after an EM step, which adding the step would round."""

BEST = 4
"""Vectors are the trial point, from here the last accepted one, and then the following."""

DIRECTION, BEYOND, N_VECTORS = range(2 * BEST, 2 * BEST + 3)

_SLOWEST_RATE = 1e-4  # EM is assumed to make at least this share of the remaining gain each step
_STEADY = 3  # steps over which the estimate of the remaining gain must stay small
_MARGIN = 3.0  # secants overlook slow directions, so that estimate runs low

STATUS = np.dtype(
    [
        ("objective", np.float64),  # at the last accepted point
        ("log_likelihood", np.float64),
        ("n_steps", np.int64),  # accepted, after the start
        ("refusals", np.int64),  # since then
        ("n_secants", np.int64),
        ("outlook", np.float64, (_STEADY,)),  # recent estimates of the remaining gain
        ("foreseen", np.float64),  # the gain that the next step promises
        ("length", np.float64),  # of the trial's step, relative to the direction; 0 if unknown
        ("bold", np.bool_),  # whether the trial went beyond the EM step
        ("located", np.bool_),  # whether the accepted point is the M step of a known position
        ("converged", np.bool_),
        ("again", np.bool_),  # whether the trial is the accepted point, under a changed objective
    ],
    align=True,
)
TOL, LAST_TOL, MAX_STEPS, ROUNDING = range(4)


class Ascent(NamedTuple):
    status: Array
    vectors: Array  # (models, N_VECTORS, P)
    secants: Array  # (models, memory, 3, P)
    allowed: Array  # (models, k): the share of the move BEYOND that each component can bear
    work: Array


@leaf
def _accept(s: Any, vectors: Array, objective: float, log_likelihood: float) -> None:
    for row in range(BEST):
        copy(vectors[BEST + row], vectors[row])
    if not s.again:
        for i in range(1, _STEADY):
            s.outlook[i - 1] = s.outlook[i]
        s.outlook[-1] = abs(objective - s.objective)
        s.n_steps += 1
    s.objective, s.log_likelihood, s.refusals = objective, log_likelihood, 0


@leaf
def _remaining(s: Any, by_em: float) -> float:
    """The gain that is still to come, as the secants see it or, if less, as EM's own step does."""
    s.outlook[-1] = np.maximum(s.outlook[-1], s.foreseen)
    largest = 0.0
    for i in range(_STEADY):
        if s.n_steps == 0 and s.n_secants >= _STEADY:
            s.outlook[i] = s.foreseen  # secants from a sample need no trial
        largest = np.maximum(largest, s.outlook[i])
    # A rising estimate means that the run is leaving a saddle, however small it still is.
    by_secants = _MARGIN * largest if s.outlook[-1] <= s.outlook[-2] else np.inf
    return np.minimum(by_secants, abs(by_em) / _SLOWEST_RATE)


@leaf
def _aim(vectors: Array, allowed: Array, bold: bool) -> None:
    """Set the move BEYOND the EM step, but allow no share of rows to fall by much."""
    blend(vectors[BEYOND], 1.0, vectors[DIRECTION], -1.0, vectors[BEST + EM_STEP])
    excess = 1.0
    for p in range(0, vectors.shape[1], vectors.shape[1] // len(allowed)):
        share = vectors[BEST + IMAGE, p]
        excess = max(excess, -vectors[BEYOND, p] / (0.55 * share if share > 0 else 1.0))
    for k in range(len(allowed)):
        allowed[k] = bold / excess


@small_step
def judge(
    a: Ascent, shares: Array, measures: Array, limits: Array, accepted: Array, live: Array,
    m: int, worker: int,
) -> None:  # fmt: skip
    """Take in the trial's objective, and the families' parts of its IMAGE and GRADIENT.

    `limits[ROUNDING]` is the relative change in the objective that can only be rounding.
    """
    s, vectors, secants = a.status[m], a.vectors[m], a.secants[m]
    for k in range(shares.shape[1]):
        p = k * (vectors.shape[1] // shares.shape[1])
        vectors[IMAGE, p] = math.sqrt(shares[m, k])
        vectors[GRADIENT, p] = 4 * (vectors[IMAGE, p] - vectors[POSITION, p])
    blend(vectors[EM_STEP], 1.0, vectors[IMAGE], -1.0, vectors[POSITION])
    point, gain = vectors[BEST:], measures[OBJECTIVE, m] - s.objective
    if s.length:  # even a refused trial teaches the curvature
        usable = remember(point, vectors, s.length, secants[s.n_secants % len(secants)])
        s.n_secants = s.n_secants + 1 if usable else 0
    accepted[m] = gain >= 0 or not s.bold
    if accepted[m]:
        _accept(s, vectors, measures[OBJECTIVE, m], measures[LOG_LIKELIHOOD, m])
        s.located |= s.n_steps > 0
    else:
        s.refusals += 1
        s.n_secants *= s.refusals < 2
    find_direction(point, secants, s.n_secants, vectors[DIRECTION], vectors[BEYOND], a.work[m])
    by_em, promise = dot(point[GRADIENT], point[EM_STEP]), dot(point[GRADIENT], vectors[DIRECTION])
    if not promise < np.inf:
        s.n_secants, promise = 0, by_em
    s.foreseen = abs(promise) / 2 if s.located else np.inf
    stuck = not (s.bold or s.again) and abs(gain) < limits[ROUNDING] * abs(s.objective)
    tol = limits[TOL if s.n_steps < limits[MAX_STEPS] else LAST_TOL]
    settled = _remaining(s, by_em) < tol or stuck
    s.converged = accepted[m] and s.n_steps > 0 and settled
    live[m] = not s.converged and s.n_steps < limits[MAX_STEPS] and not math.isnan(s.objective)
    s.again = False
    # Where the secants promise no more than EM does, EM's own step is the more exact.
    s.bold = abs(promise - by_em) > 0.02 * by_em and s.n_secants > 0
    if not s.bold:
        copy(vectors[DIRECTION], point[EM_STEP])
    _aim(vectors, a.allowed[m], s.bold)


@small_step
def propose(a: Ascent, count: float, counts: Array, m: int, worker: int) -> None:
    """Move the trial's POSITION as far along the direction as every component allows, and
    share out `count` rows as it says."""
    s, vectors, reach = a.status[m], a.vectors[m], 1.0
    point = vectors[BEST:]
    for allowed in a.allowed[m]:
        reach = min(reach, allowed)
    if reach > 0:
        blend(vectors[POSITION], 1.0, point[IMAGE], reach, vectors[BEYOND])
    else:
        copy(vectors[POSITION], point[IMAGE])
    blend(vectors[BEYOND], 1.0, vectors[POSITION], -1.0, point[POSITION])
    length = dot(point[GRADIENT], vectors[BEYOND]) / dot(point[GRADIENT], vectors[DIRECTION])
    s.length = length if s.located and length > 0 else 0.0
    roots, total = vectors[POSITION, :: vectors.shape[1] // counts.shape[1]], 0.0
    for root in roots:
        total += root * root
    for k in range(len(roots)):
        counts[m, k] = roots[k] * roots[k] * (count / total)
