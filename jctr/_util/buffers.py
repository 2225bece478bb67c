"""Large arrays that are soon freed.

Allocators give such memory back to the system, and getting it again costs as much as parsing does,
above all in a virtual machine. So freed blocks are kept here, up to a bound, and used again.
"""

import collections
import math
import weakref

import numpy as np
from numpy.typing import DTypeLike

from jctr._util import threads

_LEAST_BYTES = 1 << 16
_SPARE_BYTES = threads.cores() * (128 << 20)
_spare: dict[int, list[np.ndarray]] = collections.defaultdict(list)


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    if (size := math.prod(shape) * np.dtype(dtype).itemsize) < _LEAST_BYTES:
        return np.empty(shape, dtype)
    step = 1 << size.bit_length() - 3
    size = -(-size // step) * step
    try:
        block = _spare[size].pop()
    except IndexError:
        block = np.empty(size + 64, np.uint8)
    # Every view of the result refers to `lease`, so that outlives them all.
    lease = np.frombuffer(block.data, np.uint8, size, -block.ctypes.data % 64)
    weakref.finalize(lease, _give_back, size, block).atexit = False
    return np.ndarray(shape, dtype, lease)


def release() -> None:
    """Frees the spare blocks, once a pass over the data has ended."""
    _spare.clear()


def _give_back(size: int, block: np.ndarray) -> None:
    if sum(each * len(blocks) for each, blocks in list(_spare.items())) < _SPARE_BYTES:
        _spare[size].append(block)
