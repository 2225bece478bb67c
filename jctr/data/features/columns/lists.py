"""Lists of ids: pooled ones lie end to end, and a sequence has a fixed number of places."""

from collections.abc import Sequence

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


def fit(drafts: Sequence[Field], columns: Sequence[Categorical], longest: list[int]) -> list[Field]:
    """`longest` has each one's most ids in a row of the sample. Weighted lists sum, and others
    average."""
    found: dict[str, dict[str, object]] = {draft.name: {} for draft in drafts}
    for draft, column, most in zip(drafts, columns, longest, strict=True):
        usual = "sum" if draft.columns[0].weighted else "mean"
        own = found[draft.name]
        own["pooling"] = column.pooling or usual
        if column.ordered:
            length = column.max_length or min(max(most, 1), DEFAULT_MAX_LENGTH)
            own |= {"kind": "sequence", "candidate": column.candidate}
            own |= {"length": length, "longest": most}
    for leader, column in ((a, b) for a in columns for b in columns if b.name in a.along):
        own = {"pooling": column.pooling, "candidate": column.candidate, "leader": leader.name}
        found[column.name] = found[leader.name] | own
    return [draft.model_copy(update=found[draft.name]) for draft in drafts]


def empty(schema: Schema) -> Lists | None:
    if not (count := len(schema.fields_of("list"))):
        return None
    rows, wide_ids = ids.parted(ids.empty(schema, 0))
    weights = np.zeros(0, np.float32) if schema.weighted_lists else None
    return Lists(rows, weights, np.zeros((0, count + 1), np.int32), wide_ids)


def encode_sequences(block: Block, schema: Schema, finder: RowFinder) -> list[ids.Ids]:
    """For each sequence: the last ids of each row's list, in order, and then padding.

    A missing item is left out, and so is all that is along it. What is missing along an item that
    is there reads its column's missing row.
    """
    fields, found = schema.fields_of("sequence"), {}
    for leader in (field for field in fields if field.leader is None):
        items = _entries(block, leader)
        present = np.flatnonzero(~items.missing)
        lengths = np.bincount(rows := items.rows[present], minlength=len(block))
        first_kept = np.cumsum(lengths) - np.minimum(lengths, leader.length)
        places = np.arange(len(rows)) - first_kept[rows]
        kept, places = present[places >= 0], places[places >= 0]
        for field in leader, *schema.along(leader):
            own = items if field is leader else _aligned(block, field, leader, items)
            keys = found[field.name] = ids.empty(schema, len(block), leader.length)
            keys[items.rows[kept], places] = _ids(block, field, own, schema, finder)[kept]
    return [found[field.name] for field in fields]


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
    lists = _entries(block, field)
    return lists._replace(keys=_ids(block, field, lists, schema, finder)).present()


def _entries(block: Block, field: Field) -> cells.Entries:
    (column,) = field.columns
    found, ordered = block.read(column.name, cells.entries, column), field.kind == "sequence"
    if (ordered or not column.weighted) and (bad := (found.weights != 1) & ~found.missing).any():
        pooling = f"{field.pooling} pooling" if field.pooling else "a sequence"
        reason = f"{pooling} can't use" if ordered else "the training data didn't"
        problem = f"has weights, which {reason}. Give the ids alone."
        raise block.error(found.rows[bad.argmax()], column.name, problem)
    return found


def _aligned(block: Block, field: Field, leader: Field, items: cells.Entries) -> cells.Entries:
    """A column's entries, one for each of `items`."""
    own = _entries(block, field)
    wanted, found = (np.bincount(each.rows, minlength=len(block)) for each in (items, own))
    # Between separators, one missing item is written as none are.
    least = int(bool(leader.columns[0].separator or field.columns[0].separator))
    if (bad := wanted.clip(least) != found.clip(least)).any():
        row = int(bad.argmax())
        problem = (
            f"has a length of {found[row]:,}, but is along {leader.columns[0].name!r}, which has "
            f"{wanted[row]:,}. Give both an entry for each item, empty if it is unknown."
        )
        raise block.error(row, field.columns[0].name, problem)
    keys, missing = np.zeros(len(items.rows), own.keys.dtype), np.ones(len(items.rows), bool)
    into, out_of = (found > 0)[items.rows], (wanted > 0)[own.rows]
    keys[into], missing[into] = own.keys[out_of], own.missing[out_of]
    return items._replace(keys=keys, missing=missing)


def _ids(
    block: Block, field: Field, lists: cells.Entries, schema: Schema, finder: RowFinder
) -> ids.Ids:
    keys = Distinct(lists.keys[:, None], lists.missing[:, None])
    found = ids.find(keys, [field], schema, finder)[:, 0]
    if (bad := found[:, 0] == NO_ROW).any():
        problem = f"holds an id that {ids.out_of_range(field, schema)}"
        raise block.error(lists.rows[bad.argmax()], field.columns[0].name, problem)
    return found
