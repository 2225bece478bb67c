"""Table rows as int8, with a float32 scale for each row."""

from typing import Literal, NamedTuple

import numpy as np

Quantize = Literal["int8"]

_LARGEST = 127


class Quantized(NamedTuple):
    """Rows that are read back as `values * scales`."""

    values: np.ndarray
    """In int8, [rows, width]."""
    scales: np.ndarray
    """In float32, [rows, 1]."""


def shrinks(width: int) -> bool:
    """Whether rows get smaller. A first-order weight and its scale would take five bytes."""
    return width > 1


def to_int8(rows: np.ndarray) -> Quantized:
    """Each number comes back within 1/254 of the largest in its row, and 0 comes back as 0."""
    rows = rows.astype(np.float32, copy=False)
    scales = np.abs(rows).max(axis=1, keepdims=True) / np.float32(_LARGEST)
    steps = np.rint(rows / np.where(scales > 0, scales, 1))
    return Quantized(steps.clip(-_LARGEST, _LARGEST).astype(np.int8), scales)
