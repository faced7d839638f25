"""`Vec`: a small grid of vector registers, with arithmetic that broadcasts as NumPy's does.

Numba's auto-vectoriser blocks no registers. With a grid, `y += column * row` is a whole
register-blocked micro-kernel, in any shape and on any instruction set.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastem._kernels.target import REGISTER_BYTES

Grid = list[list[Any]]


class Vec(types.Type):
    def __init__(self, dtype: Any, rows: int, columns: int) -> None:
        self.dtype, self.rows, self.columns = dtype, rows, columns
        self.lanes = REGISTER_BYTES * 8 // dtype.bitwidth
        element = ir.DoubleType() if dtype.bitwidth == 64 else ir.FloatType()
        self.register = ir.VectorType(element, self.lanes)
        super().__init__(f"Vec({dtype}, {rows}, {columns})")


@register_model(Vec)
class _VecModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vec: Vec) -> None:
        super().__init__(manager, vec, ir.ArrayType(vec.register, vec.rows * vec.columns))


def pack(builder: Any, grid: Grid) -> Any:
    return cgutils.pack_array(builder, [register for row in grid for register in row])


def unpack(builder: Any, value: Any, vec: Vec) -> Grid:
    flat = cgutils.unpack_tuple(builder, value)
    return [flat[i : i + vec.columns] for i in range(0, len(flat), vec.columns)]


def shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def splat(builder: Any, scalar: Any, vec: Vec) -> Any:
    one = builder.insert_element(vec.register(ir.Undefined), scalar, ir.IntType(32)(0))
    return shuffle(builder, one, one, [0] * vec.lanes)


def add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b, flags=("contract",))


def multiply(builder: Any, a: Any, b: Any) -> Any:
    return builder.fmul(a, b, flags=("contract",))


def _broadcast(*operands: Any) -> Vec | None:
    vecs = [operand for operand in operands if isinstance(operand, Vec)]
    if not vecs:
        return None
    return Vec(vecs[0].dtype, max(v.rows for v in vecs), max(v.columns for v in vecs))


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def codegen(context: Any, builder: Any, kinds: Any, args: Any) -> Any:
        vec = kinds.return_type
        grids = [
            unpack(builder, value, kind)
            if isinstance(kind, Vec)
            else [[splat(builder, context.cast(builder, value, kind, vec.dtype), vec)]]
            for value, kind in zip(args, kinds.args)
        ]

        def cell(i: int, j: int) -> Any:
            return emit(builder, *(g[i % len(g)][j % len(g[0])] for g in grids))

        return pack(builder, [[cell(i, j) for j in range(vec.columns)] for i in range(vec.rows)])

    return codegen


def _define_operator(symbol: Any, emit: Callable[..., Any]) -> None:
    type_callable(symbol)(lambda _: lambda a, b: _broadcast(a, b))
    for operands in (Vec, Vec), (Vec, types.Number), (types.Number, Vec):
        lower_builtin(symbol, *operands)(_lowering(emit))


_define_operator(operator.add, add)
_define_operator(operator.iadd, add)
_define_operator(operator.mul, multiply)
_define_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=("contract",)))
_define_operator(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))


def _choice(comparison: str) -> Any:
    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, a, b), then, otherwise)

    @intrinsic
    def choose(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        operands = a, b, then, otherwise
        return signature(_broadcast(*operands), *operands), _lowering(emit)

    return choose


if_greater = _choice(">")
"""`if_greater(a, b, then, otherwise)`. NaN is greater than nothing."""

if_equal = _choice("==")
"""`if_equal(a, b, then, otherwise)`. A value differs from itself only if it is NaN."""


@intrinsic
def greater_lanes(_: Any, a: Vec, b: Vec) -> Any:
    """An integer with a bit for each lane in which a > b, for one row of at most 64 lanes."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        bits = ir.IntType(64)(0)
        for c, pair in enumerate(zip(*(cgutils.unpack_tuple(builder, grid) for grid in args))):
            own = builder.bitcast(builder.fcmp_ordered(">", *pair), ir.IntType(a.lanes))
            bits = builder.or_(
                bits, builder.shl(builder.zext(own, bits.type), bits.type(c * a.lanes))
            )
        return bits

    return types.uint64(a, b), codegen


def _regrouping(rearrange: Callable[[Any, Grid], Grid], shape: Callable[[int, int], Any]) -> Any:
    @intrinsic
    def regroup(_: Any, vec: Vec) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return pack(builder, rearrange(builder, unpack(builder, args[0], vec)))

        return Vec(vec.dtype, *shape(vec.rows, vec.columns))(vec), codegen

    return regroup


def _add_rows(builder: Any, grid: Grid) -> Grid:
    total = grid[0]
    for row in grid[1:]:
        total = [add(builder, a, b) for a, b in zip(total, row)]
    return [total]


sum_rows = _regrouping(_add_rows, lambda rows, columns: (1, columns))
"""Add the grid's rows together."""

flip = _regrouping(lambda _, grid: [*map(list, zip(*grid))], lambda rows, columns: (columns, rows))
"""Transpose the grid. Lanes stay where they are, so this costs nothing."""

lower = _regrouping(
    lambda _, grid: [row[: i + 1] for i, row in enumerate(grid)],
    lambda rows, _: (1, rows * (rows + 1) // 2),
)
"""A square grid's lower triangle, row after row. The compiler drops the work on the rest."""


@intrinsic
def width(_: Any, vec: Vec) -> Any:
    """How many values one row of the grid holds."""
    size = vec.columns * vec.lanes
    return types.intp(vec), lambda context, *_: context.get_constant(types.intp, size)
