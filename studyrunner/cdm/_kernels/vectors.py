"""Vectors of `LANES` or of `WIDE` floats for kernels, which LLVM maps onto whatever registers the processor has.

The E-step's loops over classes are too short for automatic vectorisation: its set-up costs more than the loop. A vector
has the precision, single or double, of the array or number that it is made from.
"""

import operator
import platform
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_jitable, register_model, type_callable

intrinsic: Any = extending.intrinsic  # its stubs count the typing context among the arguments of a call

LANES, WIDE = 16, 64
FLUSH_TO_ZERO = 0x8040  # the two bits of an x86 processor's control register that treat subnormal floats as 0


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        super().__init__(f"vector({dtype}, {lanes})")
        self.dtype, self.lanes = dtype, lanes

    def in_llvm(self) -> Any:
        return ir.VectorType(ir.FloatType() if self.dtype == types.float32 else ir.DoubleType(), self.lanes)


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, kind.in_llvm())


def _address(context: Any, builder: Any, signature: Any, args: Any, kind: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), kind.as_pointer())


def _makers(lanes: int) -> tuple[Any, Any]:
    @intrinsic
    def load(_: Any, array: Any, place: Any) -> Any:
        """The vector that starts at a flat place in a C-ordered float array."""
        vector = Vector(array.dtype, lanes)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(_address(context, builder, signature, args, vector.in_llvm()), align=4)

        return vector(array, types.intp), emit

    @intrinsic
    def broadcast(_: Any, value: Any) -> Any:
        """One number in every lane."""
        vector = Vector(value if value == types.float32 else types.float64, lanes)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            first = builder.insert_element(vector.in_llvm()(ir.Undefined), args[0], ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))

        return vector(vector.dtype), emit

    return load, broadcast


load, broadcast = _makers(LANES)
load_wide, broadcast_wide = _makers(WIDE)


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
        builder.store(args[2], _address(context, builder, signature, args, args[2].type), align=4)

    return types.void(array, types.intp, Vector(array.dtype, value.lanes)), emit


@intrinsic
def where_equal(_: Any, codes: Any, place: Any, code: Any, chosen: Any, other: Any) -> Any:
    """`chosen` in the lanes where the bytes from a flat place in `codes` equal the constant `code`, else `other`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.IntType(8), chosen.lanes)
        found = builder.load(_address(context, builder, signature, args, kind), align=1)
        return builder.select(builder.icmp_signed("==", found, kind(code.literal_value)), args[3], args[4])

    return (chosen(codes, types.intp, code, chosen, chosen), emit) if isinstance(code, types.Literal) else None


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        number, name = args[0].type.element, f"llvm.vector.reduce.fadd.v{value.lanes}f{value.dtype.bitwidth}"
        reduce = cgutils.get_or_insert_function(builder.module, ir.FunctionType(number, [number, args[0].type]), name)
        return builder.call(reduce, [number(-0.0), args[0]], fastmath=("reassoc",))

    return value.dtype(value), emit


@intrinsic
def swap_float_mode(_: Any, mode: Any) -> Any:
    """Set the thread's bits `FLUSH_TO_ZERO` to `mode`, and return what they were.

    Intel's processors take a hundred times as long over a subnormal product. On other kinds this does nothing.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if platform.machine().lower() not in {"x86_64", "amd64"}:
            return args[0]
        word = cgutils.alloca_once(builder, ir.IntType(32))
        kind = ir.FunctionType(ir.VoidType(), [word.type])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse.stmxcsr"), [word])
        old = builder.load(word)
        builder.store(builder.or_(builder.and_(old, old.type(~FLUSH_TO_ZERO)), args[0]), word)
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse.ldmxcsr"), [word])
        return builder.and_(old, old.type(FLUSH_TO_ZERO))

    return types.int32(types.int32), emit


def _define(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda _: lambda left, right: left if isinstance(left, Vector) and left == right else None)
    lower_builtin(operation, Vector, Vector)(lambda _, builder, __, args: getattr(builder, instruction)(*args))


_define(operator.add, "fadd")
_define(operator.mul, "fmul")


@register_jitable
def whole_vectors(size: int, lanes: int = LANES) -> int:
    """The size rounded up to a multiple of the `lanes`."""
    return (size + lanes - 1) // lanes * lanes


def aligned(size: int, dtype: Any = np.float64) -> np.ndarray:
    """Zeros that start on a cache line: a vector that straddles two costs twice as much."""
    memory = np.zeros(size + 16, dtype)
    skip = -memory.ctypes.data % 64 // memory.itemsize
    return memory[skip : skip + size]
