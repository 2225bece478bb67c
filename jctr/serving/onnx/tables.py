"""Each stack of tables as one stored array, and the vectors that a batch reads from it."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jctr.checkpoint.rows import read_all
from jctr.data.batch import NO_ROW
from jctr.embedding.layout import Stack
from jctr.serving import quantize
from jctr.serving.onnx import graph as g
from jctr.serving.onnx.encoding import Encoded
from jctr.serving.onnx.graph import ROWS, Value
from jctr.training.storage.to_static import Static


class Stored(NamedTuple):
    """A stack's rows and then one of zeros for `NO_ROW`: as float32, or as int8 and scales."""

    arrays: tuple[Value, ...]
    chunks: Callable[[], Iterator[Sequence[np.ndarray]]]
    """Some rows of each array at a time, in order. Every process must go through them."""


def stored(model: Static, at: int, *, int8: bool) -> Stored:
    stack = model.spec.layout.stacks[at]
    rows, dim = sum(placed.table.rows for placed in stack.placed) + 1, stack.like.dim
    int8 &= quantize.shrinks(dim)

    def chunks() -> Iterator[Sequence[np.ndarray]]:
        for table in (placed.table for placed in stack.placed):
            yield from map(packed, read_all(model.weights[table.role, table.name].chunks))
        yield packed(np.zeros((1, dim)))

    def packed(chunk: np.ndarray) -> Sequence[np.ndarray]:
        return quantize.to_int8(chunk) if int8 else [chunk.astype(np.float32, copy=False)]

    array = functools.partial(g.node, "Stored")
    values = array(
        shape=(rows, dim), dtype=np.int8 if int8 else np.float32, name=f"jctr/table/{at}"
    )
    scales = array(shape=(rows, 1), dtype=np.float32, name=f"jctr/scales/{at}")
    return Stored((values, scales) if int8 else (values,), chunks)


def vectors(stack: Stack, table: Stored, batch: Encoded, *, padded: bool) -> Value:
    """[rows, fields, dim], for the fields that read a stack. `padded` if keys may be `NO_ROW`."""
    sizes = [placed.table.rows for placed in stack.placed]
    first = dict(zip(stack.placed, np.cumsum([0, *sizes]), strict=False))
    starts = {field: first[placed] for field, placed in stack.readers.items()}

    def read(rows: Value) -> Value:
        values, *scales = (g.take(array, rows, 0) for array in table.arrays)
        return g.cast(values, np.float32) * scales[0] if scales else values

    parts = []
    if singles := [field for field in starts if field < stack.first_list]:
        keys = g.take(batch.keys, singles, 1)
        rows = keys + [starts[field] for field in singles]
        parts.append(read(g.where(keys < 0, NO_ROW, rows) if padded else rows))
    for at in stack.lists:
        rows, factors = batch.bags[at]
        items = read(rows + starts[stack.first_list + at]) * g.unsqueeze(factors)
        parts.append(g.reshape(g.reduce("ReduceSum", items, [1]), (ROWS, 1, stack.like.dim)))
    return g.concatenate(parts, 1)
