"""What the host's compiled loops are built from."""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import uint64

from jctr._util import _compat

compiled = numba.njit(nogil=True, cache=True)
"""Compiles a loop to machine code that threads can run side by side."""
inlined = numba.njit(
    nogil=True, cache=True, forceinline=True, **_compat.NUMBA_WITHOUT_REFERENCE_COUNTS
)
"""For a function of an array that a loop calls. It can't allocate, and so needn't count references
to the array, which would take longer than hashing an id does."""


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
