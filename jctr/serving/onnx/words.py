"""Finds the text behind a model's keys.

A model keeps only the hash of a text id, and ONNX can't hash text. So the graph lists the words,
and they are read again from data. Every key must be accounted for, or its id would score as unseen.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jctr._util import progress
from jctr.data.config import DataConfig
from jctr.data.features import counts, pretrained
from jctr.data.features.columns import ids
from jctr.data.features.encoding import Encoding
from jctr.data.features.schema import Field, Schema
from jctr.data.io import cells, derived
from jctr.data.io.block import Block
from jctr.data.io.cells import Column
from jctr.data.io.source import Source
from jctr.errors import Error
from jctr.serving.onnx.inputs import Input, id_columns, is_spelt

_NONE = pa.array([], pa.large_string())
_REMEDY = (
    "Give the rows that it was trained on, and those of any run that it started from, as data= or "
    "--data."
)

Sightings = Iterator[tuple[np.ndarray, list[pa.Array]]]
"""Keys, each time with the arrays of the words that they were made from, which are as long."""


class Origin(NamedTuple):
    """Where a model's ids came from."""

    data: Any
    """A `Source`, or what one opens. None if it isn't known."""
    layout: DataConfig
    pretrained: Mapping[str, str]
    """By table, its file."""


@dataclasses.dataclass(eq=False)
class _Search:
    """For the words behind the keys of one table, or of the counts."""

    title: str
    keys: np.ndarray
    """Ascending."""
    columns: Sequence[Column]
    sightings: Callable[[Block], Sightings]
    words: list[pa.Array] = dataclasses.field(default_factory=lambda: [_NONE])

    def __post_init__(self) -> None:
        self.found = np.zeros(len(self.keys), bool)

    def matches(self, sightings: Sightings) -> Iterator[tuple[np.ndarray, list[pa.Array]]]:
        """The places of the keys that are wanted, with their distinct words."""
        for keys, words in sightings if len(self.keys) else ():
            places = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
            wanted = self.keys[places] == keys
            yield places[wanted], [_spellings(own.filter(wanted).unique()) for own in words]

    def add(self, places: np.ndarray, words: list[pa.Array]) -> None:
        self.found[places] = True
        self.words += words
        if sum(map(len, self.words)) > 2 * len(self.words[0]):  # memory follows the distinct words
            self.words = [pa.concat_arrays(self.words).unique()]


def find(encoding: Encoding, inputs: Mapping[str, Input], origin: Origin) -> dict[str, pa.Array]:
    """For each column whose ids are spelt, every word that doesn't score as an unseen one."""
    searches = dict(_searches(encoding, inputs))
    if wanting := [search for search in searches.values() if len(search.keys)]:
        _read(wanting, encoding, origin)
    for table, search in searches.items():
        if table in origin.pretrained and not search.found.all():
            _read_pretrained(search, origin.pretrained[table])
        if lacking := np.count_nonzero(~search.found):
            raise Error(
                f"The data lacks {lacking:,} of the {len(search.keys):,} ids of {search.title}. "
                f"ONNX needs their text, and a run keeps only hashes. {_REMEDY}"
            )
    words = {c.name: [_NONE] for s in searches.values() for c in s.columns if is_spelt(c, inputs)}
    for search in searches.values():
        for name in words.keys() & {column.name for column in search.columns}:
            words[name] += search.words
    return {name: pa.concat_arrays(own).unique() for name, own in words.items()}


def _searches(encoding: Encoding, inputs: Mapping[str, Input]) -> Iterator[tuple[str, _Search]]:
    schema = encoding.schema
    for table in schema.tables:
        fields = [field for field in schema.fields if field.table == table.name]
        spelt = [c for field in fields for c in id_columns(schema, field) if is_spelt(c, inputs)]
        if spelt and table.ids == "hash":
            what = "fractions" if spelt[0].type == "number" else "text"
            raise Error(
                f"Column {spelt[0].name!r} holds {what}, which table {table.name!r} hashes, and "
                "ONNX has no operator for that. Train with `ids: vocabulary` or `dynamic` there, "
                "or on integers, or export in the jax format."
            )
        if spelt:
            columns = [column for field in fields for column in field.columns]
            sightings = functools.partial(_of_fields, schema, fields, spelt)
            keys = np.sort(encoding.vocabularies[table.name])
            yield table.name, _Search(f"table {table.name!r}", keys, columns, sightings)
    groups = schema.counted.groups if schema.counted else ()
    singles = {field.name: field.columns[0] for field in schema.fields_of("id")}
    if any(is_spelt(singles[name], inputs) for group in groups for name in group):
        sightings = functools.partial(_of_counts, schema, inputs)
        yield "", _Search("its counts", encoding.counts["keys"], [*singles.values()], sightings)


def _read(searches: Sequence[_Search], encoding: Encoding, origin: Origin) -> None:
    names = list({column.name: 0 for search in searches for column in search.columns})
    problem = f"ONNX needs the text of the ids of {searches[0].title}, and a run keeps only hashes"
    if (source := origin.data) is None:
        raise Error(f"{problem}. This run doesn't name its training files. {_REMEDY}")
    try:
        if not isinstance(source, Source):
            source = Source.open(source, "given", origin.layout, encoding.schema.label)
        source = Source.of(derived.offering(source.files, encoding.optional))
        source.require(names)
    except Error as error:
        raise Error(f"{problem}. {_REMEDY} The data can't be read: {error}") from None

    def matches(_: int, block: Block) -> list[tuple[_Search, Any]]:
        return [(own, match) for own in searches for match in own.matches(own.sightings(block))]

    with progress.counting("Reading the text of ids", source.rows) as counted:
        for found in counted(source.map(matches, names), source.sizes):
            for search, match in found:
                search.add(*match)


def _read_pretrained(search: _Search, path: str) -> None:
    rule = dataclasses.replace(search.columns[0], name="id", fill=None, listed=False)

    def matches(_: int, block: Block) -> list[Any]:
        return list(search.matches(_of_column(block, rule)))

    for found in pretrained.open_file(path).map(matches, [rule.name]):
        for match in found:
            search.add(*match)


def _of_fields(
    schema: Schema, fields: Sequence[Field], spelt: Sequence[Column], block: Block
) -> Sightings:
    for field in fields:
        if field.kind == "cross":
            words = [block.column(column.name) for column in field.columns if column in spelt]
            yield ids.cross_keys(block, field, schema.numbers), words
        else:
            yield from _of_column(block, field.columns[0])


def _of_column(block: Block, rule: Column) -> Sightings:
    def read(column: pa.Array) -> tuple[np.ndarray, list[pa.Array]]:
        if not rule.listed:
            return cells.keys(column, rule).values, [column]
        cells.key_lists(column, rule)  # which names the row of a bad item
        items = cells.items(column, rule).values
        return cells.keys(items, rule).values, [items]

    yield block.read(rule.name, read)


def _of_counts(schema: Schema, inputs: Mapping[str, Input], block: Block) -> Sightings:
    assert schema.counted
    columns = {field.name: field.columns[0] for field in schema.fields_of("id")}
    keys = counts._keys(block.keys(list(columns.values())), schema, schema.counted.groups)
    for group, own in zip(schema.counted.groups, keys.T, strict=True):
        spelt = [columns[name] for name in group if is_spelt(columns[name], inputs)]
        yield own, [block.column(column.name) for column in spelt]


def _spellings(values: pa.Array) -> pa.Array:
    """Each as jctr reads it, a whole number without its `.0`, and text as it was written too."""
    plain = cells.text(values)
    found = [plain, pc.replace_substring_regex(plain, r"^(-?\d+)\.0+$", r"\1")]
    if values.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        found.append(values.cast(pa.large_string()))
    return pa.concat_arrays(found).drop_null().unique()
