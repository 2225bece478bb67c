"""Turns a block of raw columns into a batch, the same way in training and in scoring."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jctr._util import buffers
from jctr.data.batch import NO_ROW, Batch, Lists, list_columns
from jctr.data.features import counts as counting
from jctr.data.features.columns import ids, labels, lists, numeric, vectors
from jctr.data.features.schema import Schema
from jctr.data.features.vocabulary import RowFinder
from jctr.data.io.block import Block, Distinct

Observer = Callable[[Block, Distinct, Batch], object]
"""Is shown each block, the values of its numbers, and its batch."""


@dataclasses.dataclass(frozen=True, eq=False)
class Encoding:
    """What was fitted to the training data. It is stored with the model."""

    schema: Schema
    vocabularies: Mapping[str, np.ndarray] = dataclasses.field(repr=False)
    """By table, the key of each row."""
    sightings: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict, repr=False)
    """By table, for a warm start: keys above their counts, some that have no row among them."""
    counts: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict, repr=False)
    """The sums behind `schema.counted`. Only training needs those by fold."""

    @functools.cached_property
    def finder(self) -> RowFinder:
        return RowFinder.build(self.schema.tables, self.vocabularies)

    @functools.cached_property
    def optional(self) -> set[str]:
        """The columns that rows to be scored may lack."""
        return {column.name for column in self.schema.inputs.values() if column.optional}

    def changed(self, **changes: Any) -> "Encoding":
        """One whose tables are the same, so that their index needn't be built again."""
        new = dataclasses.replace(self, **changes)
        vars(new)["finder"] = self.finder
        return new

    def encode(
        self, block: Block, *, labelled: bool, observe: Observer | None = None, trained: int = 0
    ) -> Batch:
        """Encodes and range-checks every row. Unlabelled rows get label 0 and weight 1.

        The first `trained` rows are among those that the encoding was fitted to.
        """
        schema, finder = self.schema, self.finder
        targets = labels.encode(block, schema) if labelled else labels.empty(schema, len(block))
        values = numeric.read(block, [number.column for number in schema.numbers])
        dense = numeric.encode(block, values, schema.numbers)
        keyed = block.distinct_keys([field.columns[0] for field in schema.fields_of("id")])
        more = [vectors.encode(block, own) for own in schema.vectors]
        if schema.counted:
            more.append(counting.encode(keyed, values, schema, self.counts, trained))
        dense = np.hstack([dense, *more]) if more else dense
        parts = [ids.encode(block, keyed, schema, finder)]
        if schema.fields_of("bucket"):
            parts.append(ids.of_rows(numeric.buckets(values, schema.numbers), schema))
        parts += [ids.encode_cross(block, f, schema, finder) for f in schema.fields_of("cross")]
        parts += lists.encode_sequences(block, schema, finder)
        keys, wide_keys = ids.parted(_side_by_side(parts))
        batch = Batch(keys, dense, *targets, lists.encode(block, schema, finder), wide_keys)
        if observe:
            observe(block, values, batch)
        return batch

    def no_rows(self) -> Batch:
        """An empty batch with the widths and types of any other."""
        schema = self.schema
        places = len(schema.slots) - len(schema.fields_of("list"))
        keys, wide_keys = ids.parted(ids.empty(schema, 0, places))
        dense = np.zeros((0, len(schema.dense_names)), np.float32)
        return Batch(keys, dense, *labels.empty(schema), lists.empty(schema), wide_keys)

    def count_unseen(self, batch: Batch) -> np.ndarray:
        """For each field, how many of the batch's ids are at its rare row."""
        rare = np.array([-2 if f.rare_row is None else f.rare_row for f in self.schema.slots], int)
        singles = batch.keys.shape[1]
        counts = np.zeros(len(rare), int)
        counts[:singles] = (batch.keys == rare[:singles]).sum(axis=0)
        for slot, own in enumerate(slot_ids(batch.lists) if batch.lists else (), singles):
            counts[slot] = (own == rare[slot]).sum()
        lengths = np.array([field.length for field in self.schema.fields], int)
        return np.add.reduceat(counts, np.cumsum(lengths) - lengths)


def slot_ids(pooled: Lists) -> list[np.ndarray]:
    """The ids of each list column, without padding."""
    present, columns = pooled.ids[pooled.ids != NO_ROW], list_columns(pooled)
    return [present[columns == at] for at in range(pooled.offsets.shape[1] - 1)]


def _side_by_side(parts: list[ids.Ids]) -> ids.Ids:
    if len(parts) == 1:
        return parts[0]
    rows, _, depth = parts[0].shape
    joined = buffers.empty((rows, sum(part.shape[1] for part in parts), depth), np.int32)
    return np.concatenate(parts, axis=1, out=joined)
