"""Single ids, and crosses of them. A key becomes a row by the rule of its table."""

from collections.abc import Sequence

import numpy as np

from jctr.data import hashing
from jctr.data.batch import NO_ROW
from jctr.data.features.columns import numeric
from jctr.data.features.schema import Field, Number, Schema
from jctr.data.features.vocabulary import RowFinder
from jctr.data.io import cells
from jctr.data.io.block import Block, Distinct

Ids = np.ndarray
"""Along its last axis, each id's row and then, with dynamic tables, the two words of its key."""


def encode(block: Block, keys: Distinct, schema: Schema, finder: RowFinder) -> Ids:
    """The ids of the fields that are plain columns."""
    fields = schema.fields_of("id")
    found = find(keys, fields, schema, finder)
    if finder.may_refuse and found.size and found[..., 0].min() == NO_ROW:
        row, at = np.argwhere(found[..., 0] == NO_ROW)[0]
        raise block.error(row, fields[at].columns[0].name, out_of_range(fields[at], schema))
    return found


def encode_cross(block: Block, field: Field, schema: Schema, finder: RowFinder) -> Ids:
    keys = cross_keys(block, field, schema.numbers)[:, None]
    return find(Distinct(keys, np.zeros(keys.shape, bool)), [field], schema, finder)


def cross_keys(block: Block, field: Field, numbers: Sequence[Number]) -> np.ndarray:
    """A number takes part as its bucket."""

    def keys_of(column: cells.Column) -> cells.Keys:
        for number in (n for n in numbers if n.column == column and n.edges is not None):
            buckets = numeric.buckets(numeric.read(block, [column]), [number])
            return cells.Keys(buckets, buckets > len(number.edges or ()))
        return block.keys([column])

    keys, absent = zip(*map(keys_of, field.columns), strict=True)
    return hashing.cross_keys(np.hstack(keys, dtype=np.int64), np.hstack(absent))


def find(keys: Distinct, fields: Sequence[Field], schema: Schema, finder: RowFinder) -> Ids:
    rows = keys.spread(finder.rows(keys, fields))[..., None]
    if not schema.dynamic:
        return rows
    assert keys.missing is not None
    present = keys.spread(np.where(keys.missing, 0, keys.values))
    words = np.ascontiguousarray(present[..., None], np.int64).view(np.int32)
    return np.concatenate([rows, words], axis=-1)


def of_rows(rows: np.ndarray, schema: Schema) -> Ids:
    """The ids of a table that isn't dynamic, and so needs no keys."""
    return np.stack([rows, *[np.zeros_like(rows)] * 2], -1) if schema.dynamic else rows[..., None]


def empty(schema: Schema, *shape: int) -> Ids:
    return np.full((*shape, 3 if schema.dynamic else 1), NO_ROW, np.int32)


def parted(ids: Ids) -> tuple[np.ndarray, np.ndarray | None]:
    """The rows, and the words of the keys if there are any."""
    words = ids[..., 1:].astype(np.uint32) if ids.shape[-1] > 1 else None
    return np.ascontiguousarray(ids[..., 0]), words


def out_of_range(field: Field, schema: Schema) -> str:
    (table,) = (table for table in schema.tables if table.name == field.table)
    first, last = table.first_id, table.first_id + table.id_rows - 1
    return (
        f"is not an integer from {first:,} to {last:,}, as `ids: identity` needs. "
        "Correct it, or train with more `rows`, or with `ids: vocabulary` or `hash`."
    )
