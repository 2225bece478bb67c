"""`Encoding.encode` as a graph: from the inputs to the arrays of a batch."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jctr.data.batch import NO_ROW
from jctr.data.features.config import MAX_MAGNITUDE
from jctr.data.features.encoding import Encoding
from jctr.data.features.schema import Field, Number, Schema
from jctr.data.io.cells import Column
from jctr.serving.onnx import graph as g
from jctr.serving.onnx import ids, inputs, lists, numbers, times
from jctr.serving.onnx.graph import ROWS, Value
from jctr.serving.onnx.inputs import MISSING, Reader


class Encoded(NamedTuple):
    keys: Value
    dense: Value
    bags: list[lists.Bag]
    refused: list[Value]
    """Masks of the cells that jctr would raise an error for. A graph can't raise one."""


def encode(reader: Reader, encoding: Encoding) -> Encoded:
    schema = encoding.schema
    keys = [g.expand(np.zeros((), np.int64), (ROWS, 0))]
    dense = [g.expand(np.zeros((), np.float32), (ROWS, 0))]
    bags, refused = [], list(_unreadable_times(reader, schema))
    identities = {table.name for table in schema.tables if table.ids == "identity"}

    def rows_of(found: Value, fields: Sequence[Field]) -> Value:
        rows = ids.rows(found, fields, encoding)
        if any(field.table in identities for field in fields):
            refused.append(g.equal(rows, NO_ROW))
        return rows

    if schema.numbers:
        values = reader.numbers([number.column for number in schema.numbers])
        refused.append(abs(values) > np.finfo(np.float32).max)
        dense += _of_some(numbers.dense, values, schema, lambda number: number.dense)
    dense += [numbers.vector(reader.numbers([own.column]), own) for own in schema.vectors]
    if len(dense) > 1:
        refused.append(abs(g.concatenate(dense, 1)) > MAX_MAGNITUDE)
    if singles := schema.fields_of("id"):
        found = reader.keys([field.columns[0] for field in singles])
        keys.append(rows_of(found, singles))
        dense += ids.counted(found, encoding) if schema.counted else []
    if schema.numbers:
        keys += _of_some(numbers.buckets, values, schema, lambda number: number.edges is not None)
    if crosses := schema.fields_of("cross"):
        crossed = [
            ids.cross_keys([_part(reader, schema, column) for column in field.columns])
            for field in crosses
        ]
        keys.append(rows_of(g.concatenate(crossed, 1), crosses))
    listed = {f.name: reader.keys(f.columns) for f in schema.fields_of("sequence", "list")}
    for field in schema.fields_of("sequence"):
        rows = rows_of(listed[field.name], [field])
        present = ~g.equal(listed[field.leader or field.name], MISSING)
        if field.leader and field.columns[0].optional:  # left out, it has one item to broadcast
            rows = g.where(present, rows, NO_ROW)
        keys.append(lists.sequence(rows, present, field.length))
    for field in schema.fields_of("list"):
        found, weights = listed[field.name], None
        rows, present = rows_of(found, [field]), ~g.equal(found, MISSING)
        if field.columns[0].weighted:
            weights = reader.raw([Column(inputs.weights_name(field.columns[0]))])
            present &= ~g.apply("IsNaN", weights)
            refused.append(present & (abs(weights) > MAX_MAGNITUDE))
        bags.append(lists.bag(rows, present, weights, mean=field.pooling == "mean"))
    return Encoded(g.concatenate(keys, 1), g.concatenate(dense, 1), bags, refused)


def _of_some(
    convert: Callable[[Value, Sequence[Number]], Value],
    values: Value,
    schema: Schema,
    wanted: Callable[[Number], bool],
) -> list[Value]:
    if not (places := [at for at, number in enumerate(schema.numbers) if wanted(number)]):
        return []
    return [convert(g.take(values, places, 1), [schema.numbers[at] for at in places])]


def _part(reader: Reader, schema: Schema, column: Column) -> Value:
    """A column's keys in a cross, where a number takes part as its bucket."""
    for number in (n for n in schema.numbers if n.column == column and n.edges is not None):
        values = reader.numbers([column])
        return g.where(g.apply("IsNaN", values), MISSING, numbers.buckets(values, [number]))
    return reader.keys([column])


def _unreadable_times(reader: Reader, schema: Schema) -> Iterator[Value]:
    for column in {c.name: c for c in schema.inputs.values() if times.in_digits(c)}.values():
        yield times.unreadable(g.cast(reader.raw([column]), np.float64), column)
