"""Limited-memory BFGS with the EM step as its preconditioner.

A point is (3, P): its position x, the EM step r from there, and the objective's gradient g. As r is
g preconditioned, differences of r precondition differences of g, and no matrix is ever needed.
A secant is (3, P) too: a move s, and the falls in r and g along it.
"""

from fastem._kernels.runtime.jit import kernel, leaf
from fastem._kernels.simd import load, total, width, zeros
from fastem._types import Array

POSITION, EM_STEP, GRADIENT = range(3)
_LEAST_CURVATURE = 0.2  # as a share of what was expected; it lets steps grow fivefold at a time


@leaf
def _dot(a: Array, i: int, b: Array, j: int) -> float:
    whole, rest = zeros(a, 1, 1), 0.0
    edge = a.shape[1] - a.shape[1] % width(whole)
    for p in range(0, edge, width(whole)):
        whole += load(a, i, p, 1, 1) * load(b, j, p, 1, 1)
    for p in range(edge, a.shape[1]):
        rest += a[i, p] * b[j, p]
    return total(whole) + rest


@leaf
def _combine(target: Array, keep: float, source: Array, add: float) -> None:
    for p in range(len(target)):
        target[p] = keep * target[p] + add * source[p]


@kernel
def remember(old: Array, new: Array, lengths: Array, secants: Array, counts: Array) -> None:
    """Add each model's secant from `old` to `new`, a move of `lengths` times its direction.

    Where the objective is flat or convex the secant is damped by Powell's rule. A length of 0 adds
    nothing. `secants` is a ring of (models, memory, 3, P); `counts` says how many went in.
    """
    for m in range(len(old)):
        if not lengths[m]:
            continue
        secant = secants[m, counts[m] % secants.shape[1]]
        for row in range(3):
            sign = 1.0 if row == POSITION else -1.0
            for p in range(old.shape[2]):
                secant[row, p] = sign * (new[m, row, p] - old[m, row, p])
        expected = lengths[m] * _dot(secant, POSITION, old[m], GRADIENT)
        curvature = _dot(secant, POSITION, secant, GRADIENT)
        if curvature < _LEAST_CURVATURE * expected:
            keep = (1 - _LEAST_CURVATURE) * expected / (expected - curvature)
            for row in range(EM_STEP, GRADIENT + 1):
                _combine(secant[row], keep, old[m, row], (1 - keep) * lengths[m])
        usable = (
            _dot(secant, POSITION, secant, GRADIENT) > 0
            and _dot(secant, EM_STEP, secant, GRADIENT) > 0
        )
        counts[m] = counts[m] + 1 if usable else 0


@kernel
def directions(points: Array, secants: Array, counts: Array, out: Array, work: Array) -> None:
    """Put each model's quasi-Newton step in `out[:, EM_STEP]`, by the two-loop recursion.

    `out` starts as a copy of `points`, and `work` is (2, memory). With no secants, it is the EM
    step.
    """
    memory = secants.shape[1]
    for m in range(len(points)):
        state, used = out[m], min(counts[m], memory)
        for age in range(used):
            secant = secants[m, (counts[m] - 1 - age) % memory]
            work[0, age] = _dot(secant, POSITION, secant, GRADIENT)
            work[1, age] = _dot(secant, POSITION, state, GRADIENT) / work[0, age]
            for row in range(EM_STEP, GRADIENT + 1):
                _combine(state[row], 1.0, secant[row], -work[1, age])
        if used:
            newest = secants[m, (counts[m] - 1) % memory]
            stretch = min(max(work[0, 0] / _dot(newest, EM_STEP, newest, GRADIENT), 1.0), 10.0)
            _combine(state[EM_STEP], stretch, state[EM_STEP], 0.0)
        for age in range(used - 1, -1, -1):
            secant = secants[m, (counts[m] - 1 - age) % memory]
            back = _dot(secant, GRADIENT, state, EM_STEP) / work[0, age]
            _combine(state[EM_STEP], 1.0, secant[POSITION], work[1, age] - back)
