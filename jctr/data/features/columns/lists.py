"""Lists of ids: pooled ones lie end to end, and a sequence has a fixed number of places."""

import numpy as np

from jctr.data.batch import NO_ROW, Lists
from jctr.data.features.columns import ids
from jctr.data.features.config import Categorical
from jctr.data.features.schema import Field, Schema
from jctr.data.features.vocabulary import RowFinder
from jctr.data.io import cells
from jctr.data.io.block import Block, Distinct

DEFAULT_MAX_LENGTH = 100


def lengths(block: Block, column: cells.Column) -> np.ndarray:
    return np.bincount(block.read(column.name, cells.key_lists, column).rows, minlength=len(block))


def fit(draft: Field, column: Categorical, longest: int) -> Field:
    """`longest` is the most ids in a row of the sample. Weighted lists sum, and others average."""
    usual = "sum" if draft.columns[0].weighted else "mean"
    own: dict[str, object] = {"pooling": column.pooling or usual}
    if column.ordered:
        length = column.max_length or min(max(longest, 1), DEFAULT_MAX_LENGTH)
        own |= {"kind": "sequence", "candidate": column.candidate}
        own |= {"length": length, "longest": longest}
    return draft.model_copy(update=own)


def empty(schema: Schema) -> Lists | None:
    if not (count := len(schema.fields_of("list"))):
        return None
    rows, wide_ids = ids.parted(ids.empty(schema, 0))
    weights = np.zeros(0, np.float32) if schema.weighted_lists else None
    return Lists(rows, weights, np.zeros((0, count + 1), np.int32), wide_ids)


def encode_sequence(block: Block, field: Field, schema: Schema, finder: RowFinder) -> ids.Ids:
    """The last ids of each row's list, in order, and then padding."""
    found = _column(block, field, schema, finder)
    lengths = np.bincount(found.rows, minlength=len(block))
    first_kept = np.cumsum(lengths) - np.minimum(lengths, field.length)
    places = np.arange(len(found.rows)) - first_kept[found.rows]
    keys, kept = ids.empty(schema, len(block), field.length), places >= 0
    keys[found.rows[kept], places[kept]] = found.keys[kept]
    return keys


def encode(block: Block, schema: Schema, finder: RowFinder) -> Lists | None:
    if not (fields := schema.fields_of("list")):
        return None
    columns = [_column(block, field, schema, finder) for field in fields]
    lengths = np.stack([np.bincount(c.rows, minlength=len(block)) for c in columns], axis=1)
    bounds = np.concatenate([[0], np.cumsum(lengths)])
    offsets = bounds[np.arange(len(block))[:, None] * len(fields) + np.arange(len(fields) + 1)]
    items, weights = ids.empty(schema, bounds[-1]), np.empty(bounds[-1], np.float32)
    for at, (field, column) in enumerate(zip(fields, columns, strict=True)):
        own = lengths[:, at]
        place = np.arange(own.sum()) + (offsets[:, at] - (np.cumsum(own) - own))[column.rows]
        items[place] = column.keys
        weights[place] = column.weights / (own[column.rows] if field.pooling == "mean" else 1)
    rows, wide_ids = ids.parted(items)
    factors = weights if schema.weighted_lists else None
    return Lists(rows, factors, offsets.astype(np.int32), wide_ids)


def _column(block: Block, field: Field, schema: Schema, finder: RowFinder) -> cells.KeyLists:
    """One column's lists, with `Ids` in place of keys."""
    (column,) = field.columns
    lists = block.read(name := column.name, cells.key_lists, column)
    ordered = field.kind == "sequence"
    if (ordered or not column.weighted) and (weighted := lists.weights != 1).any():
        reason = f"{field.pooling} pooling can't use" if ordered else "the training data didn't"
        problem = f"has weights, which {reason}. Give the ids alone."
        raise block.error(lists.rows[weighted.argmax()], name, problem)
    keys = Distinct(lists.keys[:, None], np.zeros((len(lists.keys), 1), bool))
    found = ids.find(keys, [field], schema, finder)[:, 0]
    if (bad := found[:, 0] == NO_ROW).any():
        problem = f"holds an id that {ids.out_of_range(field, schema)}"
        raise block.error(lists.rows[bad.argmax()], name, problem)
    return lists._replace(keys=found)
