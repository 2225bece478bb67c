"""Columns with structure: lists and maps of ids, vectors, and the fields of structs."""

import contextlib
import csv
import dataclasses
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jctr.data.features.config import MAX_LIST_IDS, MAX_MAGNITUDE
from jctr.data.io.cells import literals
from jctr.data.io.cells.as_keys import keys
from jctr.data.io.cells.as_numbers import numbers
from jctr.data.io.cells.as_text import (
    MIXED,
    NUMBER,
    BadCell,
    decoded,
    is_list,
    is_number,
    matching,
    nulls,
    refuse,
    text,
)
from jctr.data.io.cells.column import Column

WEIGHTED_ID = pa.struct([("id", pa.int64()), ("weight", pa.float32())])
"""The items of a list whose ids carry weights, as libsvm's do."""
BRACKETED = r"[\[({].*[\])}]"
WEIGHT_NAMES = "weight", "value", "score", "count", "w"
_SIMPLE_STRING = r"""(?:'[^'"\\,]*'|"[^'"\\,]*")"""
_OF_NUMBERS = r"\[(?:[-+\d.eE,\s]|nan)*\]"
_OF_STRINGS = rf"\[{_SIMPLE_STRING}(?:, ?{_SIMPLE_STRING})*\]"
_UNWEIGHTED = "+1"
"""A weight of 1 as no list spells it."""
_NO_PAIR = "holds an item that is neither an id, nor an id with its weight. Correct it."
_TOO_LONG = f"holds more than {MAX_LIST_IDS:,} ids. Shorten the list."
_CUT_SHORT = "was cut short when it was printed. Write the column as lists, or as Parquet."


class Items(NamedTuple):
    """The lists of one column, laid end to end."""

    values: pa.Array
    weights: np.ndarray | None
    rows: np.ndarray
    """The row that each is in, ascending."""


class KeyLists(NamedTuple):
    keys: np.ndarray
    weights: np.ndarray
    rows: np.ndarray


class Entries(NamedTuple):
    """Lists whose missing items still hold their places."""

    keys: np.ndarray
    weights: np.ndarray
    rows: np.ndarray
    missing: np.ndarray

    def present(self) -> KeyLists:
        return KeyLists(*(array[~self.missing] for array in self[:3]))


def key_lists(column: pa.Array, rule: Column) -> KeyLists:
    """The keys of a column of lists. Missing items are left out, so a missing list is empty."""
    return entries(column, rule).present()


def entries(column: pa.Array, rule: Column) -> Entries:
    values, weights, rows = items(column, rule)
    with _by_row(rows):
        found, absent = keys(values, dataclasses.replace(rule, fill=None))
        if weights is None:
            weights = np.ones(len(rows), np.float32)
        else:
            refuse(np.abs(weights) > MAX_MAGNITUDE, "has a weight beyond 2^31. Correct it.")
            absent = absent | np.isnan(weights)
    return Entries(found, weights.astype(np.float32), rows, absent)


def vectors(column: pa.Array, rule: Column) -> np.ndarray:
    """A [rows, width] matrix, with NaN for a missing vector or item."""
    values, weights, rows = items(column, rule)
    lengths = np.bincount(rows, minlength=len(column))
    problem = f"is not a vector of {rule.width:,} numbers, as in training. Correct it."
    refuse((lengths > 0) & ((lengths != rule.width) | (weights is not None)), problem)
    matrix = np.full((len(column), rule.width or 0), np.nan)
    with _by_row(rows):
        matrix[lengths > 0] = numbers(values, rule).reshape(-1, matrix.shape[1])
    return matrix


def items(column: pa.Array, rule: Column) -> Items:
    """A single value is a list of one. A map's keys are its items, and its values their weights."""
    if isinstance(column, pa.ExtensionArray) and pa.types.is_nested(column.storage.type):
        column = column.storage
    if column.type == MIXED:
        return _merged([items(part, rule) for part in column.flatten()])
    if pa.types.is_struct(column.type):
        return _of_struct(column)
    if pa.types.is_map(column.type):
        entry = pa.struct([column.type.key_field, column.type.item_field])
        found = _flattened(column.cast(pa.list_(entry)))
    elif is_list(column.type):
        found = _flattened(column)
    elif is_number(column.type):
        present = np.flatnonzero(~column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False))
        found = Items(column.take(present), None, present)
    else:
        found = _of_text(column, rule)
    with _by_row(found.rows):
        return _with_weights(found, rule)


def field(column: pa.Array, path: Sequence[str]) -> pa.Array:
    """A field of each struct or dict, or of each in a list. Where it is absent, it is null."""
    if not path:
        return decoded(column)
    pairs = is_list(column.type) and is_list(column.type.value_type)  # a map, as pandas has it
    if is_list(column.type) and not pairs:
        values, _, rows = _flattened(column)
        offsets = np.searchsorted(rows, np.arange(len(column) + 1))
        return pa.LargeListArray.from_arrays(offsets, field(values, path))
    if pa.types.is_map(column.type):
        key = pa.scalar(path[0]).cast(column.type.key_type)
        return field(pc.map_lookup(column, key, "first"), path[1:])
    if pa.types.is_struct(column.type) and column.type != MIXED:
        if column.type.get_field_index(path[0]) < 0:
            return pa.nulls(len(column))
        return field(pc.struct_field(column, path[0]), path[1:])

    def inside(row: int, value: Any, path: Sequence[str]) -> Any:
        if value is None or not path:
            return value
        if isinstance(value, list):
            if not all(isinstance(own, list) and len(own) == 2 for own in value):
                return [inside(row, own, path) for own in value]
            value = dict(value)
        if not isinstance(value, dict):
            raise BadCell(row, f"has no fields, so it has no {path[0]!r}. Give a struct or a dict.")
        return inside(row, value.get(path[0]), path[1:])

    found = column.to_pylist() if pairs else map(_object, text(column).to_pylist())
    return pa.array([_word(inside(*each, path)) for each in enumerate(found)], pa.large_string())


def _object(word: str | None) -> Any:
    return word if word is None or (found := literals.parse(word)) is None else found


def _flattened(column: pa.Array) -> Items:
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    refuse(lengths > MAX_LIST_IDS, _TOO_LONG)
    return Items(decoded(pc.list_flatten(column)), None, np.repeat(np.arange(len(column)), lengths))


def _of_text(column: pa.Array, rule: Column) -> Items:
    def split(words: pa.Array) -> Items:
        if rule.separator:
            return _flattened(pc.split_pattern(words, rule.separator))
        return Items(words.drop_null(), None, np.flatnonzero(~nulls(words)))

    def inner(chosen: np.ndarray) -> pa.Array:
        return pc.ascii_trim(pc.if_else(chosen, words, None), "[] \t\r\n")

    words = text(column, rule.missing, verbatim=rule.type == "verbatim")
    if rule.type == "verbatim" or not (bracketed := matching(words, BRACKETED)).any():
        return split(words)
    # Arrow takes the usual lists apart, and Python the others.
    numeric, quoted = matching(words, _OF_NUMBERS), matching(words, _OF_STRINGS)
    refuse(numeric & pc.match_substring(words, "...").fill_null(False).to_numpy(False), _CUT_SHORT)
    spaced = text(pc.replace_substring(inner(numeric), ",", " "))
    digits = _flattened(pc.ascii_split_whitespace(spaced))
    strings = _flattened(pc.split_pattern(inner(quoted), ","))
    parsed = {}
    for row in np.flatnonzero(bracketed & ~numeric & ~quoted).tolist():
        if (found := _parsed(words[row].as_py(), rule)) is None:
            bracketed[row] = False
        else:
            parsed[row] = found
    return _merged(
        [
            digits._replace(values=text(digits.values, ["nan"])),
            strings._replace(values=pc.ascii_trim(strings.values, "'\" ")),
            _of_objects(parsed),
            split(pc.if_else(bracketed, None, words)),
        ]
    )


def _parsed(word: str, rule: Column) -> Any:
    if (found := literals.parse(word)) is not None:
        return found
    unquoted = re.fullmatch(r"\[[^[]*\]|\{[^{:]*\}", word)  # as Spark and Postgres print
    if not unquoted or rule.separator not in (None, ","):
        return None
    return next(csv.reader([" ".join(word[1:-1].splitlines())]))


def _of_objects(lists: dict[int, Any]) -> Items:
    triples = []
    for row, found in lists.items():
        if len(found) > MAX_LIST_IDS:
            raise BadCell(row, _TOO_LONG)
        for item in found.items() if isinstance(found, dict) else found:
            if item is ...:
                raise BadCell(row, _CUT_SHORT)
            pair = [item[name] for name in _weight_last(item)] if isinstance(item, dict) else item
            if isinstance(pair, list | tuple) and len(pair) != 2:
                raise BadCell(row, _NO_PAIR)
            value, weight = pair if isinstance(pair, list | tuple) else (item, _UNWEIGHTED)
            triples.append((_word(value), _word(weight), row))
    values, weights, rows = zip(*triples, strict=True) if triples else ((), (), ())
    found = Items(pa.array(values, pa.large_string()), None, np.array(rows, int))
    if set(weights) <= {_UNWEIGHTED}:
        return found
    with _by_row(found.rows):
        return found._replace(weights=numbers(pa.array(weights, pa.large_string())))


def _of_struct(column: pa.StructArray) -> Items:
    """A map as JSON has it, with a field for each key."""
    parts = [Items(pa.array([], pa.string()), np.zeros(0), np.zeros(0, int))]
    for own, values in zip(column.type, column.flatten(), strict=True):
        rows = np.flatnonzero(~np.isnan(weights := numbers(values)))
        parts.append(Items(pa.repeat(own.name, len(rows)), weights[rows], rows))
    return _merged(parts)


def _with_weights(found: Items, rule: Column) -> Items:
    """Takes apart any items that are typed pairs, or that are written as `id:weight`."""
    values, kind = found.values, found.values.type
    if pa.types.is_struct(kind) and kind.num_fields == 2:
        ids, weights = (pc.struct_field(values, name) for name in _weight_last(kind.names))
        return Items(ids, numbers(weights), found.rows)
    if is_list(kind):
        refuse(pc.list_value_length(values).fill_null(2).to_numpy() != 2, _NO_PAIR)
        return Items(pc.list_element(values, 0), numbers(pc.list_element(values, 1)), found.rows)
    if not rule.weight_separator or is_number(kind):
        return found
    pattern = rf"^(?s)(?P<id>.*)\Q{rule.weight_separator}\E\s*(?P<weight>{NUMBER})$"
    parts = pc.extract_regex(words := text(values), pattern)
    given = 1 if found.weights is None else found.weights
    weights = np.where(nulls(parts), given, numbers(pc.struct_field(parts, "weight")))
    return Items(pc.coalesce(pc.struct_field(parts, "id"), words), weights, found.rows)


def _weight_last(names: Iterable[str]) -> list[str]:
    return sorted(names, key=WEIGHT_NAMES.__contains__)


def _merged(parts: Sequence[Items]) -> Items:
    """The items of different rows."""
    if len(parts := [part for part in parts if len(part.rows)] or parts[:1]) == 1:
        return parts[0]
    order = np.argsort(rows := np.concatenate([part.rows for part in parts]), kind="stable")
    values = pa.concat_arrays([part.values.cast(pa.large_binary()) for part in parts]).take(order)
    if all(part.weights is None for part in parts):
        return Items(values, None, rows[order])
    weights = [np.ones(len(p.rows)) if p.weights is None else p.weights for p in parts]
    return Items(values, np.concatenate(weights)[order], rows[order])


def _word(value: Any) -> str | None:
    if value is None or value != value:
        return None
    word = json.dumps(value, default=str) if isinstance(value, list | dict) else str(value)
    return word.encode(errors="replace").decode()


@contextlib.contextmanager
def _by_row(rows: np.ndarray) -> Iterator[None]:
    """Blames a bad item's row."""
    try:
        yield
    except BadCell as bad:
        raise BadCell(int(rows[bad.row]) if len(rows) else 0, str(bad)) from None
