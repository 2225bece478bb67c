"""Makes and fills large arrays that are soon freed."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """`np.empty` from Arrow's pool, which reuses pages. `malloc` returns them to the system, and
    getting them back costs as much as decoding a binary record does."""
    memory = pa.allocate_buffer(math.prod(shape) * np.dtype(dtype).itemsize)
    return np.ndarray(shape, dtype, memory)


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
