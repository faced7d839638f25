"""Limited-memory BFGS with the EM step as its preconditioner.

A point is (3, P): its position x, the EM step r from there, and the objective's gradient g. As r is
g preconditioned, differences of r precondition differences of g, and no matrix is ever needed.
A secant is (3, P) too: a move s, and the falls in r and g along it. Secants are kept in a ring.
"""

from fastem._kernels.runtime.jit import leaf, subroutine
from fastem._kernels.simd import load, store, total, width, zeros
from fastem._types import Array

POSITION, EM_STEP, GRADIENT = range(3)
_LEAST_CURVATURE = 0.2  # as a share of what was expected; it lets steps grow fivefold at a time


@subroutine
def dot(a: Array, b: Array) -> float:
    whole, rest = zeros(a, 1, 1), 0.0
    edge = len(a) - len(a) % width(whole)
    for p in range(0, edge, width(whole)):
        whole += load(a[None, :], 0, p, 1, 1) * load(b[None, :], 0, p, 1, 1)
    for p in range(edge, len(a)):
        rest += a[p] * b[p]
    return total(whole) + rest


@subroutine
def blend(out: Array, weight: float, a: Array, other_weight: float, b: Array) -> None:
    """`out` may be `a` or `b`, which would stop the compiler from vectorising a plain loop."""
    span = width(zeros(a, 1, 1))
    edge = len(a) - len(a) % span
    for p in range(0, edge, span):
        mix = load(a[None, :], 0, p, 1, 1) * weight + load(b[None, :], 0, p, 1, 1) * other_weight
        store(out[None, :], 0, p, mix)
    for p in range(edge, len(a)):
        out[p] = weight * a[p] + other_weight * b[p]


@leaf
def copy(out: Array, source: Array) -> None:
    blend(out, 0.5, source, 0.5, source)  # a weight of 0 would turn infinity into NaN


@leaf
def remember(old: Array, new: Array, length: float, secant: Array) -> bool:
    """Fill the `secant` of a move of `length` times the direction, and say whether it is usable.

    Where the objective is flat or convex it is damped by Powell's rule.
    """
    for row in range(3):
        sign = 1.0 if row == POSITION else -1.0
        blend(secant[row], sign, new[row], -sign, old[row])
    expected = length * dot(secant[POSITION], old[GRADIENT])
    curvature = dot(secant[POSITION], secant[GRADIENT])
    if curvature < _LEAST_CURVATURE * expected:
        keep = (1 - _LEAST_CURVATURE) * expected / (expected - curvature)
        for row in range(EM_STEP, GRADIENT + 1):
            blend(secant[row], keep, secant[row], (1 - keep) * length, old[row])
        curvature = dot(secant[POSITION], secant[GRADIENT])
    return curvature > 0 and dot(secant[EM_STEP], secant[GRADIENT]) > 0


@leaf
def find_direction(
    point: Array, secants: Array, count: int, direction: Array, gradient: Array, work: Array
) -> None:
    """The quasi-Newton step after `count` secants, by the two-loop recursion. With none, it is the
    EM step. `gradient` and the (2, memory) `work` are scratch."""
    copy(direction, point[EM_STEP])
    copy(gradient, point[GRADIENT])
    used, curvatures, weights = min(count, len(secants)), work[0], work[1]
    for age in range(used):
        secant = secants[(count - 1 - age) % len(secants)]
        curvatures[age] = dot(secant[POSITION], secant[GRADIENT])
        weights[age] = dot(secant[POSITION], gradient) / curvatures[age]
        blend(direction, 1.0, direction, -weights[age], secant[EM_STEP])
        blend(gradient, 1.0, gradient, -weights[age], secant[GRADIENT])
    if used:
        newest = secants[(count - 1) % len(secants)]
        stretch = min(max(curvatures[0] / dot(newest[EM_STEP], newest[GRADIENT]), 1.0), 10.0)
        blend(direction, stretch, direction, 0.0, direction)
    for age in range(used - 1, -1, -1):
        secant = secants[(count - 1 - age) % len(secants)]
        back = dot(secant[GRADIENT], direction) / curvatures[age]
        blend(direction, 1.0, direction, weights[age] - back, secant[POSITION])
