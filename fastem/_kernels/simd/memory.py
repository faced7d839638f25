"""Moving grids of registers to and from arrays.

A grid's shape is given by literal integers or by extents (see `target.extent`). Arrays are
C-ordered. Under `NUMBA_BOUNDSCHECK=1`, both ends of every access are checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, errors
from numba.extending import intrinsic

from fastem._kernels.simd.vectors import Vec, add, multiply, pack, shuffle, splat, unpack

_INDEX, _POINTER = types.intp, ir.PointerType()
_shaped = intrinsic(prefer_literal=True)


def _size(extent: Any) -> int:
    if isinstance(extent, types.IntegerLiteral):
        return int(extent.literal_value)
    if isinstance(extent, types.BaseTuple):
        return len(extent)
    raise errors.TypingError("a grid's shape must be known at compile time")


class _View:
    """An array of one or two dimensions, in the code being generated."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._context, self._builder, self._kind = context, builder, kind
        self._array = context.make_array(kind)(context, builder, value)
        self._element = context.get_data_type(kind.dtype)

    def pointer(self, index: Any, offset: tuple[int, ...], count: int) -> Any:
        """Point at `count` consecutive values that start at `index + offset`."""
        builder = self._builder
        if config.BOUNDSCHECK:
            self._check([builder.add(i, i.type(o)) for i, o in zip(index, offset)], count)
        # Offsets are added last, so that their multiplications move out of loops.
        item = cgutils.get_item_pointer(self._context, builder, self._kind, self._array, index)
        steps = cgutils.unpack_tuple(builder, self._array.shape)[1:]
        for step, o in zip([*steps, index[0].type(1)], offset):
            item = builder.gep(item, [builder.mul(step, step.type(o))], source_etype=self._element)
        item.type = _POINTER  # Numba's is typed, and a cast to an opaque one would be dropped
        return item

    def _check(self, index: list[Any], count: int) -> None:
        builder = self._builder
        shape = cgutils.unpack_tuple(builder, self._array.shape)
        last = builder.add(index[-1], index[-1].type(count - 1))
        for i, length in [*zip(index, shape), (last, shape[-1])]:
            with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", i, length)):
                self._context.call_conv.return_user_exc(builder, IndexError, ("vector",))

    def load(self, index: Any, offset: tuple[int, ...], count: int) -> Any:
        kind = ir.VectorType(self._element, count)
        return self._builder.load(self.pointer(index, offset, count), align=1, typ=kind)

    def item(self, index: Any, offset: tuple[int, ...]) -> Any:
        return self._builder.extract_element(self.load(index, offset, 1), ir.IntType(32)(0))


def _convert(builder: Any, register: Any, element: Any) -> Any:
    wanted = ir.VectorType(element, register.type.count)
    if register.type == wanted:
        return register
    return (builder.fpext if element == ir.DoubleType() else builder.fptrunc)(register, wanted)


@_shaped
def zeros(_: Any, like: Any, rows: Any, columns: Any) -> Any:
    """A grid of zeros with the dtype of the array `like`."""
    vec = Vec(like.dtype, _size(rows), _size(columns))
    return vec(like, rows, columns), lambda context, *_: context.get_constant_null(vec)


@_shaped
def load(_: Any, array: Any, i: Any, j: Any, rows: Any, columns: Any) -> Any:
    """The grid whose corner is `array[i, j]`. Registers run along the array's rows."""
    vec = Vec(array.dtype, _size(rows), _size(columns))

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        view, n = _View(context, builder, array, args[0]), vec.lanes
        grid = [
            [view.load(args[1:3], (r, c * n), n) for c in range(vec.columns)]
            for r in range(vec.rows)
        ]
        return pack(builder, grid)

    return vec(array, _INDEX, _INDEX, rows, columns), codegen


@_shaped
def spread(_: Any, array: Any, i: Any, j: Any, rows: Any) -> Any:
    """A column of registers, each filled with one value of `array[i, j : j + rows]`."""
    vec = Vec(array.dtype, _size(rows), 1)

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        view = _View(context, builder, array, args[0])
        items = [view.item(args[1:3], (0, r)) for r in range(vec.rows)]
        return pack(builder, [[splat(builder, item, vec)] for item in items])

    return vec(array, _INDEX, _INDEX, rows), codegen


def _writer(combine: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def write(_: Any, array: Any, i: Any, j: Any, vec: Vec) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
            view = _View(context, builder, array, args[0])
            for r, row in enumerate(unpack(builder, args[3], vec)):
                for c, register in enumerate(row):
                    pointer = view.pointer(args[1:3], (r, c * vec.lanes), vec.lanes)
                    register = _convert(builder, register, context.get_data_type(array.dtype))
                    builder.store(combine(builder, pointer, register), pointer, align=1)

        return types.none(array, _INDEX, _INDEX, vec), codegen

    return write


store = _writer(lambda builder, pointer, new: new)
"""`store(array, i, j, grid)` is the inverse of `load`."""

accumulate = _writer(
    lambda builder, pointer, new: add(builder, builder.load(pointer, align=1, typ=new.type), new)
)
"""Like `store`, but add to what is there."""


@intrinsic
def add_triangular(_: Any, y: Vec, array: Any, i: Any, z: Vec) -> Any:
    """y[r] + sum over c <= r of array[i + c, r] z[c]: a product that skips a triangle of zeros."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        view, corner = _View(context, builder, array, args[1]), (args[2], args[2].type(0))
        total = unpack(builder, args[0], y)
        for c, row in enumerate(unpack(builder, args[3], z)):
            for r in range(c, y.rows):
                factor = splat(builder, view.item(corner, (c, r)), y)
                terms = [multiply(builder, factor, register) for register in row]
                total[r] = [add(builder, a, b) for a, b in zip(total[r], terms)]
        return pack(builder, total)

    return y(y, array, _INDEX, z), codegen


def _butterfly(builder: Any, a: Any, b: Any, span: int) -> tuple[Any, Any]:
    """Swap the odd runs of `span` lanes in `a` with the even runs in `b`."""
    n = a.type.count
    low = [n + lane - span if lane & span else lane for lane in range(n)]
    return shuffle(builder, a, b, low), shuffle(builder, a, b, [lane + span for lane in low])


def _spans(lanes: int) -> list[int]:
    return [1 << power for power in range(lanes.bit_length() - 1)]


@intrinsic
def picks(_: Any, rows: Any, i: Any, like: Any) -> Any:
    """The tuple `rows[i], rows[i + 1], ...`, with one item for each lane of the dtype of `like`."""
    n = Vec(like.dtype, 1, 1).lanes

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        view = _View(context, builder, rows, args[0])
        return cgutils.pack_array(builder, [view.item(args[1:2], (r,)) for r in range(n)])

    return types.UniTuple(rows.dtype, n)(rows, _INDEX, like), codegen


@intrinsic
def load_down(_: Any, array: Any, rows: Any, j: Any, like: Any) -> Any:
    """One register of column `j`, from the `picks` in `rows`, in the dtype of `like`."""
    vec = Vec(like.dtype, 1, 1)

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        view = _View(context, builder, array, args[0])
        register = ir.VectorType(context.get_data_type(array.dtype), vec.lanes)(ir.Undefined)
        for lane, row in enumerate(cgutils.unpack_tuple(builder, args[1])):
            item = view.item((row, args[2]), (0, 0))
            register = builder.insert_element(register, item, ir.IntType(32)(lane))
        return pack(builder, [[_convert(builder, register, vec.register.element)]])

    return vec(array, rows, _INDEX, like), codegen


def _transposed(builder: Any, square: list[Any]) -> list[Any]:
    n, single = len(square), square[0].type.element == ir.FloatType()
    if single:  # interleaving takes one instruction, where this span's butterfly would take two
        low = [lane // 4 * 4 + lane % 4 // 2 + lane % 2 * n for lane in range(n)]
        orders = low, [lane + 2 for lane in low]
        square = [
            shuffle(builder, a, b, o) for a, b in zip(square[::2], square[1::2]) for o in orders
        ]
    for span in _spans(n)[single:]:
        for r in (r for r in range(n) if not r & span):
            square[r], square[r + span] = _butterfly(builder, square[r], square[r + span], span)
    return [square[r // 4 * 4 + (0, 2, 1, 3)[r % 4]] for r in range(n)] if single else square


def _square_loader(arrange: Callable[[Any, list[Any]], list[Any]]) -> Any:
    @intrinsic
    def load_square(_: Any, array: Any, rows: Any, j: Any, like: Any) -> Any:
        n = Vec(like.dtype, 1, 1).lanes
        vec = Vec(like.dtype, n, 1)

        def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
            view = _View(context, builder, array, args[0])
            if isinstance(rows, types.Integer):
                square = [view.load(args[1:3], (r, 0), n) for r in range(n)]
            else:
                chosen = cgutils.unpack_tuple(builder, args[1])
                square = [view.load((row, args[2]), (0, 0), n) for row in chosen]
            square = [_convert(builder, register, vec.register.element) for register in square]
            return pack(builder, [arrange(builder, square)])

        return vec(array, rows, _INDEX, like), codegen

    return load_square


load_rows = _square_loader(lambda _, square: square)
"""`load_rows(array, rows, j, like)` is a square of values in the dtype of `like`, with a register
for each row. The `rows` are `picks`, or the first of a run. Its columns start at `j`."""

load_turned = _square_loader(_transposed)
"""The same square, transposed."""


def _totals(builder: Any, registers: list[Any]) -> Any:
    """One vector whose lanes are the sums of at most a register's worth of registers."""
    count = len(registers)
    for span in _spans(registers[0].type.count):
        pairs = zip(registers[::2], [*registers[1::2], registers[-1]])
        registers = [builder.fadd(*_butterfly(builder, a, b, span)) for a, b in pairs]
    return shuffle(builder, registers[0], registers[0], list(range(count)))


@intrinsic
def add_totals(_: Any, sums: Any, at: Any, vec: Vec) -> Any:
    """Add each register's sum to the next cell of float64 `sums`; return the cell after the
    last."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        view, flat = _View(context, builder, sums, args[0]), cgutils.unpack_tuple(builder, args[2])
        for first in range(0, len(flat), vec.lanes):
            group = flat[first : first + vec.lanes]
            totals = _convert(builder, _totals(builder, group), ir.DoubleType())
            pointer = view.pointer(args[1:2], (first,), len(group))
            before = builder.load(pointer, align=1, typ=totals.type)
            builder.store(builder.fadd(before, totals), pointer, align=1)
        return builder.add(args[1], args[1].type(len(flat)))

    return _INDEX(sums, _INDEX, vec), codegen


@intrinsic
def row_totals(_: Any, square: Vec) -> Any:
    """One register, whose lanes are the sums of a square's."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return pack(builder, [[_totals(builder, cgutils.unpack_tuple(builder, args[0]))]])

    return Vec(square.dtype, 1, 1)(square), codegen


@intrinsic
def total(_: Any, vec: Vec) -> Any:
    """The sum of one register's lanes."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        (register,) = cgutils.unpack_tuple(builder, args[0])
        return builder.extract_element(_totals(builder, [register]), ir.IntType(32)(0))

    return vec.dtype(vec), codegen


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start bringing a line into the second cache. Any address is safe."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [_POINTER, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        pointer = builder.inttoptr(args[0], _POINTER)
        builder.call(function, [pointer, word(0), word(2), word(1)])

    return types.none(types.int64), codegen
