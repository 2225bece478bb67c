"""A column's vectors by raw id."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jctr.data.batch import NO_ROW
from jctr.data.features.schema import Field, Schema
from jctr.data.features.vocabulary import RowFinder
from jctr.data.io import cells
from jctr.data.io.block import Block, Distinct
from jctr.data.io.source import Source
from jctr.errors import Error, show, suggest
from jctr.training.storage.to_static import Static

_ZERO_FRACTION = r"\.0+$"


def field_of(schema: Schema, column: str) -> Field:
    columns = {field.name: field for field in schema.fields_of("id", "list", "sequence")}
    if column not in columns:
        remedy = suggest(column, columns) if columns else "This model has none."
        raise Error(f"{show(column)} is not a categorical column, so it has no ids. {remedy}")
    return columns[column]


def by_id(model: Static, column: str, source: Source) -> pa.Table:
    """A row for each distinct id that `source` holds in a column. Every process calls this."""
    schema, ids = model.encoding.schema, _counted(pa.nulls(0), cells.Column())
    field = field_of(schema, column)
    source.require(names := [field.columns[0].name])
    waiting: list[pa.Table] = []
    for part in source.map(lambda _, block: _count(block, field.columns[0]), names):
        waiting.append(part)
        if sum(map(len, waiting)) > len(ids):  # so that memory follows the distinct ids
            ids, waiting = _merged([ids, *waiting]), []
    ids = _merged([ids, *waiting]).sort_by([("count", "descending"), ("key", "ascending")])

    keys = ids["key"].to_numpy()
    tables = [table for table in schema.tables if table.name == field.table]
    vocabularies = {n: own for n, own in model.encoding.vocabularies.items() if n == field.table}
    present = Distinct(keys[:, None].copy(), np.zeros((len(keys), 1), bool))
    rows = RowFinder.build(tables, vocabularies).rows(present, [field])[:, 0]
    if (outside := rows == NO_ROW).any():
        first, last = tables[0].first_id, tables[0].first_id + tables[0].id_rows - 1
        raise Error(
            f"Column {field.name!r} holds {show(ids['id'][outside.argmax()].as_py())}, but its ids "
            f"are the integers from {first:,} to {last:,}. Leave that id out."
        )
    vectors = model.weights["embedding", field.table][rows]
    return pa.table(
        {
            "id": _integers_if_all_are(ids["id"], keys),
            "count": ids["count"],
            "rare": rows == field.rare_row,
            "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]),
        }
    )


def _count(block: Block, rule: cells.Column) -> pa.Table:
    def read(column: pa.Array) -> pa.Table:
        if rule.listed:
            cells.key_lists(column, rule)  # which names the row of a bad item
        return _counted(cells.items(column, rule).values if rule.listed else column, rule)

    return _merged([block.read(rule.name, read)])


def _counted(ids: pa.Array, rule: cells.Column) -> pa.Table:
    """The key, text and count of each."""
    keys, absent = cells.keys(ids, dataclasses.replace(rule, fill=None))
    words = cells.text(pa.array(keys[~absent]) if rule.part else ids.filter(~absent))
    return pa.table({"key": keys[~absent], "id": words, "count": np.ones(len(words), int)})


def _merged(parts: Sequence[pa.Table]) -> pa.Table:
    grouped = pa.concat_tables(parts).group_by("key", use_threads=False)
    merged = grouped.aggregate([("id", "first"), ("count", "sum")])
    return merged.select(["key", "id_first", "count_sum"]).rename_columns(["key", "id", "count"])


def _integers_if_all_are(words: pa.ChunkedArray, keys: np.ndarray) -> pa.Array | pa.ChunkedArray:
    """A CSV's integers come out as a DataFrame's do."""
    whole = pc.replace_substring_regex(words, _ZERO_FRACTION, "")
    same = pc.equal(whole, pa.array(keys).cast(words.type))
    return pa.array(keys) if pc.all(same).as_py() else words
