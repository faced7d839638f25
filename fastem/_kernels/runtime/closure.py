"""Compiled functions with their leading arguments bound, callable by address.

Numba optimises a callee again inside each caller, once for each mix of argument types. Calling by
address keeps every step a small unit that compiles once, whatever it is later combined with.

A closure's frame holds the address of a thunk, the address of the function, and the bound values.
The thunk unpacks the frame and the remaining arguments, and calls the function.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.extending import intrinsic

from fastem._kernels.runtime.jit import kernel
from fastem._types import Array

_FRAME_WORDS = 224
_WORD = ir.IntType(64)
_POINTER = ir.PointerType()
_THUNK = ir.FunctionType(ir.IntType(1), [_WORD, _POINTER])
_compiled: dict[tuple[Any, int], int] = {}


class Closure:
    """`function(*bound, *rest)`, for any `rest` with the types of `like`.

    The frame points into the bound arrays, so keep the closure while its address is in use.
    """

    def __init__(self, function: Any, bound: tuple[Any, ...], like: tuple[Any, ...]) -> None:
        self._bound, self._frame = bound, np.empty(_FRAME_WORDS, np.int64)
        self.address, thunk = _bind(self._frame, bound, like)
        # Each mix of types has its own thunk, which spares a slow `typeof` on every call.
        if (key := (function, thunk)) not in _compiled:
            _compiled[key] = _compile(function, (*bound, *like))
        self._frame[1] = _compiled[key]


def _compile(function: Any, arguments: tuple[Any, ...]) -> int:
    signature = tuple(typeof(argument) for argument in arguments)
    function.compile(signature)
    result = function.overloads[signature]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


class _FunctionAt(ir.Value):
    """A callee, from its address. An opaque pointer does not carry the type that a call needs."""

    def __init__(self, builder: Any, address: Any, function_type: Any) -> None:
        self.function_type = function_type
        self.get_reference = builder.inttoptr(address, _POINTER).get_reference


def _frame_at(builder: Any, address: Any) -> list[Any]:
    """Pointers to the three fields of a frame."""
    frame = builder.inttoptr(address, _POINTER)
    return [builder.gep(frame, [_WORD(field)], source_etype=_WORD) for field in range(3)]


def _define_thunk(context: Any, module: Any, bound: Any, rest: Any) -> Any:
    thunk = ir.Function(module, _THUNK, module.get_unique_name("thunk"))
    thunk.linkage = "internal"
    builder = ir.IRBuilder(thunk.append_basic_block())
    _, target, values = _frame_at(builder, thunk.args[0])
    tuples = (
        builder.load(pointer, typ=context.get_value_type(kind))
        for pointer, kind in ((values, bound), (thunk.args[1], rest))
    )
    arguments = [value for items in tuples for value in cgutils.unpack_tuple(builder, items)]
    signature = types.none, (*bound, *rest)
    function_type = context.call_conv.get_function_type(*signature)
    function = _FunctionAt(builder, builder.load(target, typ=_WORD), function_type)
    status, _ = context.call_conv.call_function(builder, function, *signature, arguments)
    builder.ret(status.is_error)
    return thunk


@intrinsic
def _fill(_: Any, address: Any, bound: Any, rest: Any) -> Any:
    def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
        assert context.get_abi_sizeof(args[1].type) <= 8 * (_FRAME_WORDS - 2)
        thunk, _, values = _frame_at(builder, args[0])
        code = _define_thunk(context, builder.module, bound, rest)
        builder.store(builder.ptrtoint(code, _WORD), thunk)
        builder.store(args[1], values)

    return types.none(types.int64, bound, rest), codegen


@kernel
def _bind(frame: Array, bound: Any, like: Any) -> tuple[int, int]:
    address = np.int64(frame.ctypes.data)
    _fill(address, bound, like)
    return address, frame[0]  # type: ignore[return-value]


@intrinsic
def call_function(_: Any, address: Any, integers: Any) -> Any:
    """Call the C function at `address`, which takes these integers and returns nothing."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [_WORD] * len(integers))
        function = _FunctionAt(builder, args[0], function_type)
        builder.call(function, cgutils.unpack_tuple(builder, args[1]))

    return types.none(types.int64, integers), codegen


@intrinsic
def fails(_: Any, address: Any, rest: Any) -> Any:
    """Call the closure at `address` with the tuple `rest`, and say whether it raised."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        thunk = _FunctionAt(
            builder, builder.load(_frame_at(builder, args[0])[0], typ=_WORD), _THUNK
        )
        return builder.call(thunk, [args[0], cgutils.alloca_once_value(builder, args[1])])

    return types.boolean(types.int64, rest), codegen


@intrinsic
def call(_: Any, address: Any, rest: Any) -> Any:
    """Like `fails`, but pass the failure on. Only a bounds check or a callback fails in a step."""
    signature, attempt = fails._defn(_, address, rest)

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
        with cgutils.if_unlikely(builder, attempt(context, builder, signature, args)):
            context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))

    return types.none(*signature.args), codegen
