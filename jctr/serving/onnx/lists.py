"""Lists and sequences, which come as [rows, length] with missing values anywhere among them."""

from typing import NamedTuple

import numpy as np

from jctr.data.batch import NO_ROW
from jctr.serving.onnx import graph as g
from jctr.serving.onnx.graph import ROWS, Value


class Bag(NamedTuple):
    """A pooled list: the row of each item, and its factor, which is 0 for padding."""

    rows: Value
    factors: Value


def bag(rows: Value, present: Value, weights: Value | None, *, mean: bool) -> Bag:
    ones = g.cast(present, np.float32)
    factors = ones if weights is None else g.where(present, weights, 0)
    if mean:
        factors /= g.unsqueeze(g.apply("Max", g.reduce("ReduceSum", ones, [1]), 1))
    return Bag(rows, factors)


def sequence(rows: Value, present: Value, length: int) -> Value:
    """The last `length` items of each row, in order, and then `NO_ROW`."""
    ones = g.cast(present, np.int64)
    dropped = g.apply("Max", g.reduce("ReduceSum", ones, [1]) - length, 0)
    so_far = g.node("CumSum", ones, np.array(1, np.int64), shape=ones.shape)
    # Places count from 1. All that isn't kept goes to place 0, which is then cut off.
    places = g.apply("Max", so_far - g.unsqueeze(dropped), 0) * ones
    empty = g.expand(np.array(NO_ROW, np.int64), (ROWS, length + 1))
    filled = g.node(
        "ScatterElements", empty, places, rows, shape=empty.shape, axis=1, reduction="max"
    )
    return g.narrow(filled, 1, 1, length + 1)
