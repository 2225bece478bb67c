"""Turns a block of raw columns into a batch, the same way in training and in scoring."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from jctr.data import cells, hashing, labels, numeric
from jctr.data.batch import NO_ROW, Batch, Lists
from jctr.data.block import Block
from jctr.data.schema import Field, Number, Schema
from jctr.data.vocabulary import RowFinder


@dataclasses.dataclass(frozen=True, eq=False)
class Encoding:
    """What was fitted to the training data. It is stored with the model."""

    schema: Schema
    vocabularies: Mapping[str, np.ndarray] = dataclasses.field(repr=False)
    """By table, the key of each row."""

    @functools.cached_property
    def _finder(self) -> RowFinder:
        return RowFinder.build(self.schema.tables, self.vocabularies)

    def encode(self, block: Block, *, labelled: bool) -> Batch:
        """Encodes and range-checks every row. Unlabelled rows get label 0 and weight 1."""
        schema = self.schema
        targets, weights = np.zeros(len(block), np.float32), np.ones(len(block), np.float32)
        if labelled:
            targets = block.read(schema.label, labels.labels, schema.classes)
        if labelled and schema.weight:
            weights = block.read(schema.weight, labels.weights, schema.missing)
        values = numeric.read(block, [number.name for number in schema.numbers], schema.missing)
        dense = numeric.dense(block, values, schema.numbers)
        keys = self._keys(block, values)
        if sequences := [self._sequence(block, field) for field in schema.fields_of("sequence")]:
            keys = np.concatenate([keys, *sequences], axis=1)
        return Batch(keys, dense, targets, weights, self._lists(block))

    def no_rows(self) -> Batch:
        """An empty batch with the widths and types of any other."""
        schema, floats = self.schema, np.zeros(0, np.float32)
        count, lists = len(schema.fields_of("list")), None
        if count:
            weights = floats if schema.weighted_lists else None
            lists = Lists(np.zeros(0, np.int32), weights, np.zeros((0, count + 1), np.int32))
        keys = np.zeros((0, len(schema.slots) - count), np.int32)
        dense = np.zeros((0, sum(number.dense for number in schema.numbers)), np.float32)
        return Batch(keys, dense, floats, floats, lists)

    def count_unseen(self, batch: Batch) -> np.ndarray:
        """For each field, how many of the batch's ids fell back on its rare row."""
        rare = np.array([-2 if f.rare_row is None else f.rare_row for f in self.schema.slots], int)
        singles = batch.keys.shape[1]
        counts = np.zeros(len(rare), int)
        counts[:singles] = (batch.keys == rare[:singles]).sum(axis=0)
        if batch.lists is not None:
            lengths = np.diff(batch.lists.offsets)
            field = singles + np.repeat(np.indices(lengths.shape)[1].ravel(), lengths.ravel())
            ids = batch.lists.ids[batch.lists.ids != NO_ROW]
            counts += np.bincount(field[ids == rare[field]], minlength=len(rare))
        lengths = np.array([field.length for field in self.schema.fields], int)
        return np.add.reduceat(counts, np.cumsum(lengths) - lengths)

    def _keys(self, block: Block, values: np.ndarray) -> np.ndarray:
        schema = self.schema
        ids, derived = schema.fields_of("id"), schema.fields_of("bucket", "cross")
        rows = self._finder.rows(block.keys([field.name for field in ids], schema.missing), ids)
        if rows.size and rows.min() == NO_ROW:
            row, at = np.argwhere(rows == NO_ROW)[0]
            raise block.error(row, ids[at].name, self._out_of_range(ids[at]))
        if not derived:
            return rows
        made = [
            derived_keys(f.columns, block, values, schema.numbers, schema.missing) for f in derived
        ]
        keys = cells.Keys(*(np.stack(arrays).T for arrays in zip(*made, strict=True)))
        return np.concatenate([rows, self._finder.rows(keys, derived)], axis=1)

    def _sequence(self, block: Block, field: Field) -> np.ndarray:
        """The last ids of each row's list, in order, and then padding."""
        found = self._list_column(block, field)
        lengths = np.bincount(found.rows, minlength=len(block))
        first_kept = np.cumsum(lengths) - np.minimum(lengths, field.length)
        places = np.arange(len(found.rows)) - first_kept[found.rows]
        keys, kept = np.full((len(block), field.length), NO_ROW, np.int32), places >= 0
        keys[found.rows[kept], places[kept]] = found.keys[kept]
        return keys

    def _lists(self, block: Block) -> Lists | None:
        if not (fields := self.schema.fields_of("list")):
            return None
        columns = [self._list_column(block, field) for field in fields]
        lengths = np.stack([np.bincount(c.rows, minlength=len(block)) for c in columns], axis=1)
        bounds = np.concatenate([[0], np.cumsum(lengths)])
        offsets = bounds[np.arange(len(block))[:, None] * len(fields) + np.arange(len(fields) + 1)]
        ids, weights = np.empty(bounds[-1], np.int32), np.empty(bounds[-1], np.float32)
        for at, (field, column) in enumerate(zip(fields, columns, strict=True)):
            own = lengths[:, at]
            place = np.arange(own.sum()) + (offsets[:, at] - (np.cumsum(own) - own))[column.rows]
            ids[place] = column.keys
            weights[place] = column.weights / (own[column.rows] if field.pooling == "mean" else 1)
        return Lists(ids, weights if self.schema.weighted_lists else None, offsets.astype(np.int32))

    def _list_column(self, block: Block, field: Field) -> cells.KeyLists:
        """One column's lists, with table rows in place of keys."""
        lists = block.read(field.name, cells.key_lists, field.separator, self.schema.missing)
        ordered = field.kind == "sequence"
        if (ordered or not self.schema.weighted_lists) and (weighted := lists.weights != 1).any():
            reason = f"{field.pooling} pooling can't use" if ordered else "the training data didn't"
            problem = f"has weights, which {reason}. Give the ids alone."
            raise block.error(lists.rows[weighted.argmax()], field.name, problem)
        keys = cells.Keys(lists.keys[:, None], np.zeros((len(lists.keys), 1), bool))
        rows = self._finder.rows(keys, [field])[:, 0]
        if (bad := rows == NO_ROW).any():
            problem = f"holds an id that {self._out_of_range(field)}"
            raise block.error(lists.rows[bad.argmax()], field.name, problem)
        return lists._replace(keys=rows)

    def _out_of_range(self, field: Field) -> str:
        (table,) = (table for table in self.schema.tables if table.name == field.table)
        return (
            f"is not an integer from 0 to {table.id_rows - 1:,}, as `ids: identity` needs. "
            "Correct it, or train with more `rows`, or with `ids: vocabulary` or `hash`."
        )


def derived_keys(
    columns: Sequence[str],
    block: Block,
    values: np.ndarray,
    numbers: Sequence[Number],
    missing: Sequence[str],
) -> cells.Keys:
    """The keys of a bucketed number, or of a cross, in which a number counts as its bucket."""

    def keys_of(name: str) -> cells.Keys:
        for at, number in enumerate(numbers):
            if number.name == name:
                return cells.Keys(numeric.buckets(values[:, at], number), np.isnan(values[:, at]))
        return block.read(name, cells.keys, missing)

    if len(columns) == 1:
        return keys_of(columns[0])
    keys, absent = zip(*map(keys_of, columns), strict=True)
    crossed = hashing.cross_keys(np.stack(keys, axis=1), np.stack(absent, axis=1))
    return cells.Keys(crossed, np.zeros(len(block), bool))
