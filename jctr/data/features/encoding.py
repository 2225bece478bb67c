"""Turns a block of raw columns into a batch, the same way in training and in scoring."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from jctr.data import hashing
from jctr.data.batch import NO_ROW, Batch, Lists
from jctr.data.features import labels, numeric
from jctr.data.features.schema import Field, Number, Schema
from jctr.data.features.vocabulary import RowFinder
from jctr.data.io import cells
from jctr.data.io.block import Block

_Ids = np.ndarray
"""Along its last axis, each id's row and then, with dynamic tables, the two words of its key."""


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
        targets, weights = self._no_labels(len(block)), np.ones(len(block), np.float32)
        if labelled and schema.soft_labels:
            columns = [block.read(name, labels.soft_labels) for name in schema.soft_labels]
            targets = np.stack(columns, axis=1).reshape(targets.shape)
        elif labelled:
            plain = None if schema.classes else block.zeros_and_ones(schema.label)
            targets = (
                block.read(schema.label, labels.labels, schema.classes) if plain is None else plain
            )
        if labelled and schema.weight:
            weights = block.read(schema.weight, labels.weights, schema.missing)
        values = numeric.read(block, [number.name for number in schema.numbers], schema.missing)
        dense = numeric.dense(block, values, schema.numbers)
        keys = self._keys(block, values)
        if sequences := [self._sequence(block, field) for field in schema.fields_of("sequence")]:
            keys = np.concatenate([keys, *sequences], axis=1)
        rows, wide_keys = _parted(keys)
        return Batch(rows, dense, targets, weights, self._lists(block), wide_keys)

    def no_rows(self) -> Batch:
        """An empty batch with the widths and types of any other."""
        schema, floats = self.schema, np.zeros(0, np.float32)
        count, lists = len(schema.fields_of("list")), None
        if count:
            ids, wide_ids = _parted(self._no_ids(0))
            weights = floats if schema.weighted_lists else None
            lists = Lists(ids, weights, np.zeros((0, count + 1), np.int32), wide_ids)
        keys, wide_keys = _parted(self._no_ids(0, len(schema.slots) - count))
        dense = np.zeros((0, sum(number.dense for number in schema.numbers)), np.float32)
        return Batch(keys, dense, self._no_labels(0), floats, lists, wide_keys)

    def count_unseen(self, batch: Batch) -> np.ndarray:
        """For each field, how many of the batch's ids are at its rare row."""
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

    def _no_labels(self, rows: int) -> np.ndarray:
        count = len(self.schema.soft_labels)
        return np.zeros((rows, count) if count > 1 else rows, np.float32)

    def _no_ids(self, *shape: int) -> _Ids:
        return np.full((*shape, 3 if self.schema.dynamic else 1), NO_ROW, np.int32)

    def _find(self, keys: cells.Keys, fields: Sequence[Field]) -> _Ids:
        rows = self._finder.rows(keys, fields)[..., None]
        if not self.schema.dynamic:
            return rows
        words = np.ascontiguousarray(keys.values[..., None], np.int64).view(np.int32)
        return np.concatenate([rows, words], axis=-1)

    def _keys(self, block: Block, values: np.ndarray) -> _Ids:
        schema = self.schema
        ids, derived = schema.fields_of("id"), schema.fields_of("bucket", "cross")
        found = self._find(block.keys([field.columns[0] for field in ids], schema.missing), ids)
        if found.size and found[..., 0].min() == NO_ROW:
            row, at = np.argwhere(found[..., 0] == NO_ROW)[0]
            raise block.error(row, ids[at].columns[0], self._out_of_range(ids[at]))
        if not derived:
            return found
        made = [
            derived_keys(f.columns, block, values, schema.numbers, schema.missing) for f in derived
        ]
        keys = cells.Keys(*(np.stack(arrays).T for arrays in zip(*made, strict=True)))
        return np.concatenate([found, self._find(keys, derived)], axis=1)

    def _sequence(self, block: Block, field: Field) -> _Ids:
        """The last ids of each row's list, in order, and then padding."""
        found = self._list_column(block, field)
        lengths = np.bincount(found.rows, minlength=len(block))
        first_kept = np.cumsum(lengths) - np.minimum(lengths, field.length)
        places = np.arange(len(found.rows)) - first_kept[found.rows]
        keys, kept = self._no_ids(len(block), field.length), places >= 0
        keys[found.rows[kept], places[kept]] = found.keys[kept]
        return keys

    def _lists(self, block: Block) -> Lists | None:
        if not (fields := self.schema.fields_of("list")):
            return None
        columns = [self._list_column(block, field) for field in fields]
        lengths = np.stack([np.bincount(c.rows, minlength=len(block)) for c in columns], axis=1)
        bounds = np.concatenate([[0], np.cumsum(lengths)])
        offsets = bounds[np.arange(len(block))[:, None] * len(fields) + np.arange(len(fields) + 1)]
        ids, weights = self._no_ids(bounds[-1]), np.empty(bounds[-1], np.float32)
        for at, (field, column) in enumerate(zip(fields, columns, strict=True)):
            own = lengths[:, at]
            place = np.arange(own.sum()) + (offsets[:, at] - (np.cumsum(own) - own))[column.rows]
            ids[place] = column.keys
            weights[place] = column.weights / (own[column.rows] if field.pooling == "mean" else 1)
        rows, wide_ids = _parted(ids)
        factors = weights if self.schema.weighted_lists else None
        return Lists(rows, factors, offsets.astype(np.int32), wide_ids)

    def _list_column(self, block: Block, field: Field) -> cells.KeyLists:
        """One column's lists, with `_Ids` in place of keys."""
        (name,) = field.columns
        lists = block.read(name, cells.key_lists, field.separator, self.schema.missing)
        ordered = field.kind == "sequence"
        if (ordered or not self.schema.weighted_lists) and (weighted := lists.weights != 1).any():
            reason = f"{field.pooling} pooling can't use" if ordered else "the training data didn't"
            problem = f"has weights, which {reason}. Give the ids alone."
            raise block.error(lists.rows[weighted.argmax()], name, problem)
        keys = cells.Keys(lists.keys[:, None], np.zeros((len(lists.keys), 1), bool))
        found = self._find(keys, [field])[:, 0]
        if (bad := found[:, 0] == NO_ROW).any():
            problem = f"holds an id that {self._out_of_range(field)}"
            raise block.error(lists.rows[bad.argmax()], name, problem)
        return lists._replace(keys=found)

    def _out_of_range(self, field: Field) -> str:
        (table,) = (table for table in self.schema.tables if table.name == field.table)
        first, last = table.first_id, table.first_id + table.id_rows - 1
        return (
            f"is not an integer from {first:,} to {last:,}, as `ids: identity` needs. "
            "Correct it, or train with more `rows`, or with `ids: vocabulary` or `hash`."
        )


def _parted(ids: _Ids) -> tuple[np.ndarray, np.ndarray | None]:
    words = ids[..., 1:].astype(np.uint32) if ids.shape[-1] > 1 else None
    return np.ascontiguousarray(ids[..., 0]), words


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
