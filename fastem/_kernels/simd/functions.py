"""Vector `exp2`, `log2` and `sqrt`. Kernels keep log densities in bits, which makes `exp2` cheap
and exact in its range reduction."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

from fastem._kernels.simd.vectors import Vec, add, multiply, pack, shuffle, unpack


def _interleaved(emit: Callable[[Any, Any], Any]) -> Any:
    """Apply `emit` to a row of 2**n registers joined into one vector.

    LLVM splits each instruction in turn, which interleaves the registers' long dependency chains.
    """

    @intrinsic
    def function(_: Any, vec: Vec) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
            (parts,) = unpack(builder, args[0], vec)
            while len(parts) > 1:
                both = list(range(2 * parts[0].type.count))
                parts = [shuffle(builder, a, b, both) for a, b in zip(parts[::2], parts[1::2])]
            result, n = emit(builder, parts[0]), vec.lanes
            spans = [list(range(c * n, c * n + n)) for c in range(vec.columns)]
            return pack(builder, [[shuffle(builder, result, result, span) for span in spans]])

        return vec(vec), codegen

    return function


def _format(register: Any) -> tuple[Any, int, int]:
    """The integer type of the same width, the mantissa's bits, and the exponent's bias."""
    double = register.type.element == ir.DoubleType()
    integers = ir.VectorType(ir.IntType(64 if double else 32), register.type.count)
    return (integers, 52, 1023) if double else (integers, 23, 127)


def _horner(builder: Any, x: Any, coefficients: list[Any]) -> Any:
    """The coefficients are numbers or vectors, lowest power first."""
    *lower, result = (x.type(c) if isinstance(c, float) else c for c in coefficients)
    for coefficient in reversed(lower):
        result = add(builder, multiply(builder, result, x), coefficient)
    return result


def _halved(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """Even and odd terms apart: two short chains keep the processor busier than one long one."""
    square = multiply(builder, x, x)
    even, odd = (_horner(builder, square, coefficients[first::2]) for first in (0, 1))
    return _horner(builder, x, [even, odd])


def _exp2_series(degree: int) -> list[float]:
    """Near-minimax on [-1/2, 1/2], and exactly 1 at 0: Taylor's series, economised."""
    slope = Polynomial([math.log(2) ** n / math.factorial(n) for n in range(1, 20)])
    short = slope.convert(kind=Chebyshev, domain=[-0.5, 0.5]).truncate(degree)
    return [1.0, *map(float, short.convert(kind=Polynomial).coef)]


@_interleaved
def exp2(builder: Any, x: Any) -> Any:
    """2**x to 5 ulp, where the result is a normal number; garbage elsewhere."""
    integers, mantissa, _ = _format(x)
    magic = x.type(1.5 * 2.0**mantissa)  # adding it leaves round(x) in the low bits
    rounded = builder.fadd(x, magic)
    fraction = builder.fsub(x, builder.fsub(rounded, magic))
    terms = _exp2_series(10 if mantissa == 52 else 5)
    tail = (_halved if mantissa == 52 else _horner)(builder, fraction, terms[2:])
    series = _horner(builder, fraction, [*terms[:2], tail])  # the largest last, rounded least
    exponent = builder.shl(builder.bitcast(rounded, integers), integers(mantissa))
    return builder.bitcast(builder.add(builder.bitcast(series, integers), exponent), x.type)


@_interleaved
def log2(builder: Any, x: Any) -> Any:
    """log2(x) for x >= 1, which is all that a log-sum-exp needs."""
    integers, mantissa, _ = _format(x)
    bits, one = builder.bitcast(x, integers), x.type(1.0)
    above = builder.sub(bits, builder.bitcast(x.type(math.sqrt(0.5)), integers))
    exponent = builder.lshr(above, integers(mantissa))
    m = builder.bitcast(builder.sub(bits, builder.shl(exponent, integers(mantissa))), x.type)
    z = builder.fdiv(builder.fsub(m, one), builder.fadd(m, one))
    terms = [2 / math.log(2) / (2 * n + 1) for n in range(10 if mantissa == 52 else 5)]
    series = _horner(builder, multiply(builder, z, z), terms)
    # AVX2 cannot convert 64-bit integers, so put the exponent in a mantissa instead.
    magic = x.type(2.0**mantissa)
    lifted = builder.bitcast(builder.or_(exponent, builder.bitcast(magic, integers)), x.type)
    return add(builder, multiply(builder, z, series), builder.fsub(lifted, magic))


@_interleaved
def sqrt(builder: Any, x: Any) -> Any:
    name = f"llvm.sqrt.v{x.type.count}{x.type.element.intrinsic_name}"
    kind = ir.FunctionType(x.type, [x.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [x])
