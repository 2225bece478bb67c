"""Makes up raw rows that exercise a model, so that an export can be checked without any data."""

import numpy as np
import pyarrow as pa

from jctr.data.features.encoding import Encoding
from jctr.data.features.schema import Field, Number

ROWS = 200
_ODD_SHARE = 0.1
"""The share of values that are missing, and of ids that are new."""
_RANGES = {"boolean": (0, 2), "time": (10**9, 2 * 10**9)}
_TYPES = {"boolean": pa.int64(), "time": pa.timestamp("s")}


def rows(encoding: Encoding) -> pa.Table:
    """Rows with known, unseen and missing values in every column, and lists from empty to long."""
    schema, rng = encoding.schema, np.random.default_rng(0)
    columns = {name: pa.array(rng.integers(0, 10, ROWS)) for name in schema.columns(labelled=False)}
    for number in schema.numbers:
        columns[number.column.name] = pa.array(_numbers(number, rng), mask=_some(rng, ROWS))
    for vector in schema.vectors:
        values = rng.normal(vector.shift, vector.scale, (ROWS, len(vector.shift)))
        columns[vector.column.name] = pa.array(list(values), mask=_some(rng, ROWS))
    # A column may feed several fields. Single ids suit them all, so those are written last.
    for field in schema.fields_of("list", "sequence") + schema.fields_of("id"):
        columns[field.columns[0].name] = _column(encoding, field, rng)
    for column in (column for column in schema.inputs.values() if not column.listed):
        if column.type in _RANGES:
            counts, kind = rng.integers(*_RANGES[column.type], ROWS), _TYPES[column.type]
            columns[column.name] = pa.array(counts, kind, mask=_some(rng, ROWS))
    return pa.table(columns)


def _column(encoding: Encoding, field: Field, rng: np.random.Generator) -> pa.Array:
    if field.kind == "id":
        return pa.array(_ids(encoding, field, rng, ROWS), mask=_some(rng, ROWS))
    # Lists that are along one another must be as long, whichever fields their columns feed.
    longest = max(other.length for other in encoding.schema.fields)
    offsets = np.append(0, np.cumsum(np.random.default_rng(1).integers(0, longest + 4, ROWS)))
    aligned = field.leader or encoding.schema.along(field)
    missing = _some(rng, offsets[-1]) if aligned else None
    items = pa.array(_ids(encoding, field, rng, offsets[-1]), mask=missing)
    if field.columns[0].weighted and field.kind == "list":
        weights = pa.array(rng.random(len(items), np.float32))
        items = pa.StructArray.from_arrays([items, weights], ["id", "weight"])
    return pa.LargeListArray.from_arrays(offsets, items)


def _numbers(number: Number, rng: np.random.Generator) -> np.ndarray:
    if number.edges:
        return rng.choice([*number.edges, number.edges[0] - 1], ROWS)
    shaped = number.shift + number.scale * rng.uniform(-1, 1, ROWS)
    values = np.sign(shaped) * np.expm1(np.abs(shaped)) if number.log else shaped
    return values.clip(np.finfo(np.float32).min, np.finfo(np.float32).max)


def _ids(encoding: Encoding, field: Field, rng: np.random.Generator, count: int) -> np.ndarray:
    """An integer is its own key, so a vocabulary's keys serve as ids even where those were text."""
    name, kind = field.columns[0].name, field.columns[0].type
    if kind in _RANGES:
        return rng.integers(*_RANGES[kind], count)
    read = {
        other.table
        for other in encoding.schema.fields_of("id", "list", "sequence")
        if other.columns[0].name == name
    }
    if ranges := [t for t in encoding.schema.tables if t.name in read and t.ids == "identity"]:
        first, end = max(t.first_id for t in ranges), min(t.first_id + t.id_rows for t in ranges)
        return rng.integers(first, end, count)
    new, known = rng.integers(0, 2**62, count), encoding.vocabularies.get(field.table, ())
    return np.where(_some(rng, count), new, rng.choice(known, count)) if len(known) else new


def _some(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.random(count) < _ODD_SHARE
