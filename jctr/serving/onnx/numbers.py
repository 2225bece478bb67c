"""Numbers and vectors as dense inputs, and numbers as buckets. Both are worked out in float64."""

from collections.abc import Sequence

import numpy as np

from jctr.data.features.schema import Number, Vector
from jctr.serving.onnx import graph as g
from jctr.serving.onnx.graph import Value


def dense(values: Value, numbers: Sequence[Number]) -> Value:
    """`values` has a column for each of `numbers`."""
    x = values
    if any(number.limits for number in numbers):
        x = g.clip(x, *np.array([number.limits or (-np.inf, np.inf) for number in numbers]).T)
    if any(logged := [number.log for number in numbers]):
        logs = g.apply("Sign", x) * g.log1p(abs(x))
        x = logs if all(logged) else g.where(np.array(logged), logs, x)
    shifts, scales = np.array([(number.shift, number.scale) for number in numbers]).T
    return _zero_if_missing(values, (x - shifts) / scales)


def vector(values: Value, own: Vector) -> Value:
    return _zero_if_missing(values, (values - np.array(own.shift)) / np.array(own.scale))


def buckets(values: Value, numbers: Sequence[Number]) -> Value:
    """The one after the last is for missing values."""
    edges = [number.edges or () for number in numbers]
    x = g.cast(g.cast(values, np.float32), np.float64)
    if any(exact := [number.exact for number in numbers]):
        x = g.where(np.array(exact), values, x)
    return g.where(g.apply("IsNaN", values), [len(own) + 1 for own in edges], g.search(x, edges))


def _zero_if_missing(values: Value, inputs: Value) -> Value:
    return g.cast(g.where(g.apply("IsNaN", values), 0, inputs), np.float32)
