"""Turns a block of raw columns into a batch, the same way in training and in scoring."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np

from jctr._util import buffers
from jctr.data.batch import NO_ROW, Batch
from jctr.data.features.columns import ids, labels, lists, numeric, vectors
from jctr.data.features.schema import Schema
from jctr.data.features.vocabulary import RowFinder
from jctr.data.io.block import Block


@dataclasses.dataclass(frozen=True, eq=False)
class Encoding:
    """What was fitted to the training data. It is stored with the model."""

    schema: Schema
    vocabularies: Mapping[str, np.ndarray] = dataclasses.field(repr=False)
    """By table, the key of each row."""
    sightings: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict, repr=False)
    """By table, for a warm start: keys above their counts, some that have no row among them."""

    @functools.cached_property
    def finder(self) -> RowFinder:
        return RowFinder.build(self.schema.tables, self.vocabularies)

    @functools.cached_property
    def optional(self) -> set[str]:
        """The columns that rows to be scored may lack."""
        return {column.name for column in self.schema.inputs.values() if column.optional}

    def encode(self, block: Block, *, labelled: bool) -> Batch:
        """Encodes and range-checks every row. Unlabelled rows get label 0 and weight 1."""
        schema, finder = self.schema, self.finder
        targets = labels.encode(block, schema) if labelled else labels.empty(schema, len(block))
        values = numeric.read(block, [number.column for number in schema.numbers])
        dense = numeric.encode(block, values, schema.numbers)
        if schema.vectors:
            dense = np.hstack([dense, *(vectors.encode(block, own) for own in schema.vectors)])
        parts = [ids.encode(block, schema, finder)]
        if schema.fields_of("bucket"):
            parts.append(ids.of_rows(numeric.buckets(values, schema.numbers), schema))
        for field in schema.fields_of("cross", "sequence"):
            encode = ids.encode_cross if field.kind == "cross" else lists.encode_sequence
            parts.append(encode(block, field, schema, finder))
        keys, wide_keys = ids.parted(_side_by_side(parts))
        return Batch(keys, dense, *targets, lists.encode(block, schema, finder), wide_keys)

    def no_rows(self) -> Batch:
        """An empty batch with the widths and types of any other."""
        schema = self.schema
        places = len(schema.slots) - len(schema.fields_of("list"))
        keys, wide_keys = ids.parted(ids.empty(schema, 0, places))
        dense = np.zeros((0, schema.dense_inputs), np.float32)
        return Batch(keys, dense, *labels.empty(schema), lists.empty(schema), wide_keys)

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


def _side_by_side(parts: list[ids.Ids]) -> ids.Ids:
    if len(parts) == 1:
        return parts[0]
    rows, _, depth = parts[0].shape
    joined = buffers.empty((rows, sum(part.shape[1] for part in parts), depth), np.int32)
    return np.concatenate(parts, axis=1, out=joined)
