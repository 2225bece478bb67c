"""Large arrays that are soon freed."""

import math

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """`np.empty` from Arrow's pool, which reuses pages. `malloc` returns them to the system, and
    getting them back costs as much as decoding a binary record does."""
    memory = pa.allocate_buffer(math.prod(shape) * np.dtype(dtype).itemsize)
    return np.ndarray(shape, dtype, memory)
