"""A vector of `LANES` floats for kernels, which LLVM maps onto whatever registers the processor has.

The E-step's loops over classes are too short for automatic vectorisation: its set-up costs more than the loop.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_jitable, register_model, type_callable

from studyrunner.cdm._kernels.compiler import kernel

intrinsic: Any = extending.intrinsic  # its stubs count the typing context among the arguments of a call

LANES = 16
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class Vector(types.Type):
    pass


vector = Vector("vector")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, args: Any, kind: Any = _VECTOR) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), kind.as_pointer())


@intrinsic
def load(_: Any, array: Any, place: Any) -> Any:
    """The vector that starts at a flat place in a C-ordered float array."""
    return vector(array, types.intp), lambda c, builder, s, args: builder.load(_address(c, builder, s, args), align=8)


@intrinsic
def load_word(_: Any, array: Any, place: Any) -> Any:
    """Eight neighbours in an array of bytes as one integer, the first lowest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, ir.IntType(64)), align=1)

    return types.uint64(array, types.intp), emit


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return types.uint64(types.uint64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def store(_: Any, array: Any, place: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=8)

    return types.void(array, types.intp, vector), emit


@intrinsic
def broadcast(_: Any, value: Any) -> Any:
    """One number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), args[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return vector(types.float64), emit


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), _VECTOR])
        reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f64")
        return builder.call(reduce, [ir.DoubleType()(-0.0), args[0]], fastmath=("reassoc",))

    return types.float64(vector), emit


def _define(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda _: lambda left, right: vector if left == right == vector else None)
    lower_builtin(operation, Vector, Vector)(lambda _, builder, __, args: getattr(builder, instruction)(*args))


_define(operator.add, "fadd")
_define(operator.mul, "fmul")


@register_jitable
def whole_vectors(size: int) -> int:
    """The size rounded up to a multiple of `LANES`."""
    return (size + LANES - 1) // LANES * LANES


@kernel
def aligned(size: int) -> np.ndarray:
    """Zeros that start on a cache line: a vector that straddles two costs twice as much."""
    memory = np.zeros(size + 8)
    skip = -np.intp(memory.ctypes.data) % 64 // 8
    return memory[skip : skip + size]
