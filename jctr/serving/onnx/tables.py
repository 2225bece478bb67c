"""Each stack of tables as one stored array, and the vectors that a batch reads from it."""

from collections.abc import Iterator

import numpy as np

from jctr.checkpoint.rows import read_all
from jctr.checkpoint.storage import Arrays
from jctr.data.batch import NO_ROW
from jctr.embedding.layout import Stack
from jctr.serving.onnx import graph as g
from jctr.serving.onnx.encoding import Encoded
from jctr.serving.onnx.graph import ROWS, Value


def stored(stack: Stack, at: int, arrays: Arrays) -> list[Value]:
    """A stack's rows and then one of zeros for `NO_ROW`: as float32, or as int8 and scales."""
    found = []
    for kind in "weights", "scales":
        paths = [("tables", p.table.role, p.table.name, kind) for p in stack.placed]
        if paths[0] in arrays:
            first, name = arrays[paths[0]], f"jctr/{kind}/{at}"
            shape = sum(len(arrays[path]) for path in paths) + 1, first.shape[1]
            dtype = np.int8 if first.dtype == np.int8 else np.float32
            found.append(g.node("Stored", shape=shape, dtype=dtype, name=name, paths=paths))
    return found


def contents(array: Value, arrays: Arrays) -> Iterator[np.ndarray]:
    """Some rows of a stored array at a time, in order."""
    chunks = [chunk for path in array.attributes["paths"] for chunk in arrays[path].chunks]
    yield from (np.ascontiguousarray(rows, array.dtype) for rows in read_all(chunks))
    yield np.zeros((1, array.shape[1]), array.dtype)


def vectors(stack: Stack, table: list[Value], batch: Encoded, *, padded: bool) -> Value:
    """[rows, fields, dim], for the fields that read a stack. `padded` if keys may be `NO_ROW`."""
    sizes = [placed.table.rows for placed in stack.placed]
    first = dict(zip(stack.placed, np.cumsum([0, *sizes]), strict=False))
    starts = {field: first[placed] for field, placed in stack.readers.items()}

    def read(rows: Value) -> Value:
        values, *scales = (g.take(array, rows, 0) for array in table)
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
