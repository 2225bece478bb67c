"""The model's inputs, one for each column, and how each is read as keys or as numbers."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jctr.data.features.schema import Field, Schema
from jctr.data.io import cells
from jctr.data.io.cells import Column
from jctr.errors import Error
from jctr.serving.onnx import graph as g
from jctr.serving.onnx import times
from jctr.serving.onnx.graph import LENGTH, ROWS, Value

OUTPUT = "probability"
MISSING = -(2**63)
"""An int64 input's missing value, and the key of any."""
_UNSEEN = MISSING + 1
"""The key of every word that the model has nothing for."""

STRING, INT64, DOUBLE, FLOAT = _TYPES = [np.dtype(code) for code in ("O", "i8", "f8", "f4")]
"""A column that several fields read comes in the first of these that one of them needs."""
_BLANKS = {STRING: "", INT64: MISSING, DOUBLE: np.nan, FLOAT: np.nan}


class Input(NamedTuple):
    name: str
    dtype: np.dtype
    shape: g.Shape
    optional: bool

    @property
    def blank(self) -> np.ndarray:
        """One row that is missing."""
        shape = [1 if g.is_open(size) else size for size in self.shape]
        return np.full(shape, _BLANKS[self.dtype], self.dtype)

    @property
    def value(self) -> Value:
        value = g.node("Input", shape=self.shape, dtype=self.dtype, name=self.name)
        if not self.optional:
            return value
        # It may have one row, so `Identity` keeps other operations from looking through this.
        rows = g.sizes((ROWS, 1)[: len(self.shape)])
        return g.node("Identity", g.node("Expand", value, rows, shape=self.shape), shape=self.shape)


def weights_name(column: Column) -> str:
    return f"{column.name}:weight"


def id_columns(schema: Schema, field: Field) -> list[Column]:
    """Those that a field reads as ids, and not as the buckets of numbers."""
    bucketed = [number.column for number in schema.numbers if number.edges is not None]
    return [c for c in field.columns if field.kind not in ("bucket", "cross") or c not in bucketed]


def declared(schema: Schema) -> dict[str, Input]:
    """By name, with the weights of lists after the columns."""
    readers: dict[str, list[Input]] = defaultdict(list)
    for reader in _readers(schema):
        readers[reader.name].append(reader)
    inputs = {name: _for_all(readers[name]) for name in schema.columns(labelled=False)}
    for column in (f.columns[0] for f in schema.fields_of("list") if f.columns[0].weighted):
        own = Input(weights_name(column), FLOAT, inputs[column.name].shape, optional=False)
        if inputs.setdefault(own.name, own) != own:
            raise _name_taken(own.name, f"the weights of {column.name!r}")
    if OUTPUT in inputs:
        raise _name_taken(OUTPUT, "the output")
    if all(own.optional for own in inputs.values()):  # nothing would say how many rows there are
        return {name: own._replace(optional=False) for name, own in inputs.items()}
    return inputs


def is_spelt(column: Column, inputs: Mapping[str, Input]) -> bool:
    """Whether the key of an id in this column is the hash of its text."""
    return inputs[column.name].dtype != INT64


@dataclasses.dataclass(frozen=True)
class Reader:
    """Reads single values as [rows, columns], and one column of lists as [rows, length]."""

    inputs: Mapping[str, Input]
    words: Mapping[str, pa.Array]
    """For each column whose ids are spelt, those that the model has something for."""

    def keys(self, columns: Sequence[Column]) -> Value:
        def read(places: list[int]) -> Value:
            alike = [columns[at] for at in places]
            return self._keys(self.raw(alike), alike)

        return g.by_group(columns, self._kind, read)

    def numbers(self, columns: Sequence[Column]) -> Value:
        """In float64, with NaN for a missing one."""

        def read(places: list[int]) -> Value:
            alike = [columns[at] for at in places]
            return _numbers(self.raw(alike), alike[0])

        return g.by_group(columns, self._kind, read)

    def raw(self, columns: Sequence[Column]) -> Value:
        values = [self.inputs[column.name].value for column in columns]
        if len(values) == 1:
            return values[0] if len(values[0].shape) == 2 else g.unsqueeze(values[0])
        # End to end, they need no node of their own. Stating the rows checks their lengths.
        shape = len(values), ROWS
        joined = g.node(
            "Reshape", g.concatenate(values, 0), g.sizes(shape), shape=shape, allowzero=1
        )
        return g.transpose(joined, [1, 0])

    def _kind(self, column: Column) -> tuple[Column, np.dtype]:
        return column.rule, self.inputs[column.name].dtype

    def _keys(self, raw: Value, columns: Sequence[Column]) -> Value:
        rule = dataclasses.replace(columns[0], fill=None) if columns[0].listed else columns[0]
        if rule.type == "time":
            found = _numbers(raw, rule)
            return g.where(g.apply("IsNaN", found), MISSING, g.cast(found, INT64))
        (blank,) = _keys_of(pa.nulls(1), rule)
        if raw.dtype == INT64:
            marks = _keys_of(pa.array(list(rule.sentinels), pa.string()), Column(type="number"))
            if not len(marks) and blank == MISSING:
                return raw
            return g.where(g.among(raw, [MISSING, *marks]), blank, raw)
        stated = pa.array(["", *rule.missing], pa.large_string())
        words = pa.concat_arrays([stated, *(self.words[c.name] for c in columns)]).unique()
        if raw.dtype == STRING:
            return g.lookup(raw, words, _keys_of(words, rule), _UNSEEN)
        numbers = cells.numbers(words.filter(cells.matching(words, cells.NUMBER)))
        numbers = np.unique([numbers, numbers.astype(np.float32)])
        found = g.lookup(raw, numbers, _keys_of(pa.array(numbers).cast("str"), rule), _UNSEEN)
        return g.where(g.apply("IsNaN", raw), blank, found)


def _keys_of(words: pa.Array, rule: Column) -> np.ndarray:
    keys, absent = cells.keys(words, rule)
    return np.where(absent, MISSING, keys)


def _numbers(raw: Value, rule: Column) -> Value:
    values, marks = g.cast(raw, DOUBLE), np.array(list(rule.sentinels.values()))
    if rule.type == "time" and not (rule.part or rule.format):
        marks = marks[:0]  # such an id may be the time of day 00:00:00
    with np.errstate(over="ignore"):
        narrow = marks[(marks % 1 != 0) | (raw.dtype == FLOAT)].astype(FLOAT)
    marks = np.unique([*marks, *narrow, *[float(MISSING)] * (raw.dtype == INT64)])
    if len(marks):
        values = g.where(g.among(values, marks.tolist()), np.nan, values)
    if rule.type == "time":
        values = times.read(values, rule)
    if rule.fill is None:
        return values
    return g.where(g.apply("IsNaN", values), cells.numbers(pa.nulls(1), rule)[0], values)


def _readers(schema: Schema) -> Iterator[Input]:
    """The input that each number, vector and field would have by itself."""

    def reader(column: Column, dtype: np.dtype) -> Input:
        width = [column.width] if column.width else [LENGTH] * column.listed
        dtype = INT64 if column.type == "time" else dtype
        return Input(column.name, dtype, (ROWS, *width), column.optional)

    yield from (reader(n.column, DOUBLE if n.exact else FLOAT) for n in schema.numbers)
    yield from (reader(vector.column, FLOAT) for vector in schema.vectors)
    identities = {table.name for table in schema.tables if table.ids == "identity"}
    numbered = [field for field in schema.fields if field.table in identities]
    integers = {column.name for field in numbered for column in id_columns(schema, field)}
    spelt = {"text": STRING, "verbatim": STRING, "number": DOUBLE}
    for column in (column for field in schema.fields for column in id_columns(schema, field)):
        yield reader(column, INT64 if column.name in integers else spelt.get(column.type, INT64))


def _for_all(readers: Sequence[Input]) -> Input:
    """A single value is also a list of one."""
    name, types = readers[0].name, {own.dtype for own in readers}
    shapes = {own.shape for own in readers}
    shapes -= {(ROWS, LENGTH)} if (ROWS,) in shapes else set()
    if (STRING in types and len(types) > 1) or len(shapes) > 1:
        raise Error(
            f"Column {name!r} is read in ways that no one ONNX input can hold, such as text and "
            "numbers. Train with a copy of the column for each, or export in the jax format."
        )
    optional = all(own.optional for own in readers)
    return Input(name, min(types, key=_TYPES.index), shapes.pop(), optional)


def _name_taken(name: str, owner: str) -> Error:
    return Error(
        f"An ONNX model needs the name {name!r} for {owner}, and a column has it. Rename that "
        "column and train again, or export in the jax format."
    )
