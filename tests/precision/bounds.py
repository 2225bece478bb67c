"""By level, the errors that a product may have against float64."""

from typing import NamedTuple

import numpy as np


class Bounds(NamedTuple):
    elementwise: float
    """As a share of |A| |B|, on top of what summing in float32 may lose."""
    most: float
    least: float
    """Of the relative Frobenius error. Below this, the reduced arithmetic can't have run."""


BOUNDS = {
    "highest": Bounds(0, 2e-6, 0),
    "BF16_BF16_F32_X6": Bounds(2**-19, 2e-6, 0),
    "TF32_TF32_F32_X3": Bounds(2**-18, 5e-6, 0),
    "BF16_BF16_F32_X3": Bounds(2**-13, 5e-5, 1e-6),
    "high": Bounds(2**-9, 1e-3, 1e-4),
    "medium": Bounds(2**-7, 4e-3, 1e-3),
}


def check(got, want, magnitudes, terms, level):
    """`magnitudes` is the same product of absolute values, and `terms` how many each sum has."""
    bounds, error = BOUNDS[level], np.asarray(got, float) - want
    assert (np.abs(error) <= (bounds.elementwise + (terms + 2) * 2**-23) * magnitudes).all()
    assert bounds.least <= np.linalg.norm(error) / np.linalg.norm(want) <= bounds.most
