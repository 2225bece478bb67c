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

_TEXT = pa.string(), pa.large_string(), pa.binary(), pa.large_binary()
_REMEDY = (
    "Give the rows that it was trained on, and those of any run that it started from, as data= or "
    "--data."
)

Sightings = Iterator[tuple[np.ndarray, Mapping[str, pa.Array]]]
"""Keys, and for each column that could give them, the value that each was made from."""
_Words = dict[str, list[pa.Array]]


class Origin(NamedTuple):
    """Where a model's ids came from."""

    data: Any
    """A `Source`, or what one opens. None if it isn't known."""
    layout: DataConfig
    pretrained: Mapping[str, str]
    """By table, its file."""


class _Search(NamedTuple):
    """For the words behind the keys of one table, or of the counts."""

    title: str
    keys: np.ndarray
    """Ascending."""
    found: np.ndarray
    columns: Sequence[Column]
    sightings: Callable[[Block], Sightings]


def find(encoding: Encoding, inputs: Mapping[str, Input], origin: Origin) -> dict[str, pa.Array]:
    """For each column whose ids are spelt, every word that doesn't score as an unseen one."""
    schema = encoding.schema
    columns = (column for field in schema.fields for column in id_columns(schema, field))
    words = {c.name: [pa.array([], pa.large_string())] for c in columns if is_spelt(c, inputs)}
    searches = {name: own for name, own in _searches(encoding, words) if len(own.keys)}
    if wanted := list(searches.values()):
        _read(_open(origin, encoding, wanted), wanted, words)
    for table, search in searches.items():
        if (path := origin.pretrained.get(table or "")) and not search.found.all():
            rule = dataclasses.replace(search.columns[0], name="id", fill=None, listed=False)
            readers = [column.name for column in search.columns if column.name in words]
            sightings = functools.partial(_of_column, rule, readers)
            in_file = search._replace(columns=[rule], sightings=sightings)
            _read(pretrained.open_file(path), [in_file], words)
        if lacking := np.count_nonzero(~search.found):
            raise Error(
                f"The data lacks {lacking:,} of the {len(search.keys):,} ids of {search.title}. "
                f"ONNX needs their text, and a run keeps only hashes. {_REMEDY}"
            )
    return {name: pa.concat_arrays(own).unique() for name, own in words.items()}


def _searches(encoding: Encoding, words: _Words) -> Iterator[tuple[str | None, _Search]]:
    """By table, with None for the counts."""
    schema = encoding.schema

    def search(title: str, keys: np.ndarray, fields: list[Field], sightings: Any) -> _Search:
        columns = [column for field in fields for column in field.columns]
        return _Search(title, np.sort(keys), np.zeros(len(keys), bool), columns, sightings)

    for table in schema.tables:
        name, fields = table.name, [field for field in schema.fields if field.table == table.name]
        spelt = [c for field in fields for c in id_columns(schema, field) if c.name in words]
        if spelt and table.ids == "hash":
            what = "fractions" if spelt[0].type == "number" else "text"
            raise Error(
                f"Column {spelt[0].name!r} holds {what}, which table {name!r} hashes, and ONNX has "
                "no operator for that. Train with `ids: vocabulary` or `dynamic` there, or on "
                "integers, or export in the jax format."
            )
        if spelt:
            sightings = functools.partial(_of_fields, schema, fields, [c.name for c in spelt])
            yield name, search(f"table {name!r}", encoding.vocabularies[name], fields, sightings)
    singles = schema.fields_of("id")
    names = {field.name: name for field in singles if (name := field.columns[0].name) in words}
    if schema.counted and any(names.keys() & group for group in schema.counted.groups):
        sightings = functools.partial(_of_counts, schema, names)
        yield None, search("its counts", encoding.counts["keys"], singles, sightings)


def _open(origin: Origin, encoding: Encoding, searches: Sequence[_Search]) -> Source:
    problem = f"ONNX needs the text of the ids of {searches[0].title}, and a run keeps only hashes"
    if (source := origin.data) is None:
        raise Error(f"{problem}. This run doesn't name its training files. {_REMEDY}")
    try:
        if not isinstance(source, Source):
            source = Source.open(source, "given", origin.layout, encoding.schema.label)
        source = Source.of(derived.offering(source.files, encoding.optional))
        source.require(_names(searches))
    except Error as error:
        raise Error(f"{problem}. {_REMEDY} The data can't be read: {error}") from None
    return source


def _read(source: Source, searches: Sequence[_Search], words: _Words) -> None:
    """Marks the keys that the source holds, and adds their spellings to `words`."""

    def matches(_: int, block: Block) -> list[tuple[str, pa.Array]]:
        found = []
        for search in searches:
            for keys, values in search.sightings(block):
                places = search.keys.searchsorted(keys).clip(max=len(search.keys) - 1)
                search.found[places[wanted := search.keys[places] == keys]] = True
                found += [(name, _spellings(own.filter(wanted))) for name, own in values.items()]
        return found

    with progress.counting("Reading the text of ids", source.rows) as counted:
        for found in counted(source.map(matches, _names(searches)), source.sizes):
            for name, more in found:
                (own := words[name]).append(more)
                if sum(map(len, own)) > 2 * len(own[0]):  # so that memory follows distinct words
                    own[:] = [pa.concat_arrays(own).unique()]


def _names(searches: Sequence[_Search]) -> list[str]:
    return list({column.name: 0 for search in searches for column in search.columns})


def _of_fields(schema: Schema, fields: list[Field], spelt: list[str], block: Block) -> Sightings:
    for field in fields:
        if field.kind == "cross":
            yield ids.cross_keys(block, field, schema.numbers), {n: block.column(n) for n in spelt}
        else:
            yield from _of_column(field.columns[0], spelt, block)


def _of_column(rule: Column, readers: list[str], block: Block) -> Sightings:
    """An id that one column held may come in any of the `readers` of its table."""

    def read(column: pa.Array) -> tuple[np.ndarray, pa.Array]:
        if rule.listed:
            cells.key_lists(column, rule)  # which names the row of a bad item
            column = cells.items(column, rule).values
        return cells.keys(column, rule).values, column

    keys, values = block.read(rule.name, read)
    yield keys, dict.fromkeys(readers, values)


def _of_counts(schema: Schema, spelt: Mapping[str, str], block: Block) -> Sightings:
    """`spelt` has the column of each such field."""
    assert schema.counted
    found = block.keys([field.columns[0] for field in schema.fields_of("id")])
    keys = counts.group_keys(found, schema, schema.counted.groups)
    for group, own in zip(schema.counted.groups, keys.T, strict=True):
        yield own, {spelt[name]: block.column(spelt[name]) for name in group if name in spelt}


def _spellings(values: pa.Array) -> pa.Array:
    """Each as it was written, as jctr reads it, and if it is a whole number without its `.0`."""
    written = (
        values.unique().cast(pa.large_string()) if values.type in _TEXT else cells.text(values)
    )
    plain = cells.text(written)
    whole = pc.replace_substring_regex(plain, r"^(-?\d+)\.0+$", r"\1")
    return pa.concat_arrays([written, plain, whole]).drop_null().unique()
