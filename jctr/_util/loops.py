"""What the host's compiled loops are built from."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import uint64

from jctr._util import _compat


def compiled(function: Callable[..., Any]) -> Any:
    """Compiles a loop to machine code that threads can run side by side."""
    loop = numba.njit(nogil=True)(function)
    with contextlib.suppress(RuntimeError):  # there is no folder that this user may write to
        loop.enable_caching()
    return loop


def inlined(function: Callable[..., Any]) -> Any:
    """For a function that loops call, and which is cached as part of them. It can't allocate, and
    so needn't count references to an array, which would take longer than hashing an id does."""
    return numba.njit(forceinline=True, **_compat.NUMBA_WITHOUT_REFERENCE_COUNTS)(function)


@inlined
def word_at(data: np.ndarray, at: int, size: int) -> uint64:
    """Little-endian bytes at any alignment. With unsigned indices, LLVM makes this one load."""
    word = uint64(0)
    for i in range(size):
        word |= uint64(data[uint64(at) + uint64(i)]) << uint64(8 * i)
    return word


@intrinsic
def copy(_: Any, target: Any, to: Any, source: Any, start: Any, size: Any) -> Any:
    """In a compiled loop, `target[to:to + size] = source[start:start + size]` for arrays of bytes,
    unchecked. Numba's own slices take longer to set up than a row takes to copy."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def address(at: int) -> Any:
            array = context.make_array(signature.args[at])(context, builder, values[at])
            return builder.gep(array.data, [values[at + 1]])

        cgutils.raw_memcpy(builder, address(0), address(2), values[4], 1)

    return types.void(target, to, source, start, size), generate


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any) -> Any:
    """In a compiled loop, starts to bring a row of a matrix into the cache."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array = context.make_array(signature.args[0])(context, builder, values[0])
        offset = builder.mul(values[1], builder.extract_value(array.strides, 0))
        address = cgutils.pointer_add(builder, array.data, offset, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # a read, of data

    return types.void(matrix, row), generate


@intrinsic
def set_bit(_: Any, data: Any, place: Any) -> Any:
    """In a compiled loop, sets a bit of some bytes, and loses none that another thread sets."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array, at = context.make_array(signature.args[0])(context, builder, values[0]), values[1]
        bit = builder.trunc(builder.shl(at.type(1), builder.and_(at, at.type(7))), cgutils.int8_t)
        byte = builder.gep(array.data, [builder.lshr(at, at.type(3))])
        builder.atomic_rmw("or", byte, bit, "monotonic")

    return types.void(data, types.intp), generate


def read_only(data: Any) -> np.ndarray:
    """Bytes as an array. Numba would compile a loop again for one that can be written to."""
    return np.frombuffer(memoryview(data).toreadonly(), np.uint8)


@intrinsic
def matches(_: Any, data: Any, start: Any, byte: Any) -> Any:
    """In a compiled loop, a bit for each of 64 bytes that says whether it is `byte`, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(cgutils.int8_t, 64)
        array = context.make_array(signature.args[0])(context, builder, values[0])
        address = builder.bitcast(builder.gep(array.data, [values[1]]), vector.as_pointer())
        one = builder.insert_element(vector(None), values[2], cgutils.int32_t(0))
        every = builder.shuffle_vector(one, one, ir.VectorType(cgutils.int32_t, 64)(None))
        equal = builder.icmp_unsigned("==", builder.load(address, align=1), every)
        return builder.bitcast(equal, ir.IntType(64))

    return types.uint64(data, types.intp, types.uint8), generate


@intrinsic
def rotated(_: Any, word: Any, bits: Any) -> Any:
    """In a compiled loop, a word rotated left. A function would be compiled for each constant."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        back = builder.sub(values[1].type(64), values[1])
        return builder.or_(builder.shl(*values), builder.lshr(values[0], back))

    return types.uint64(types.uint64, types.uint64), generate


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """In a compiled loop, the place of the lowest bit that is set."""
    return types.int64(types.uint64), lambda _, builder, __, values: builder.cttz(
        values[0], cgutils.true_bit
    )
