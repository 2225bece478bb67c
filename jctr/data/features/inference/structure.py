"""Recognises lists, vectors, maps and structs, typed or written as text."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jctr.data.features.inference.sample import Sample, Words
from jctr.data.io import cells
from jctr.data.io.cells import literals

WRITTEN_NUMBER = r"[-+(\u2212]?[$£¥€₹]?\d+([.,'\s]\d{3})*([.,]\d+)?\s?[-)%$£¥€₹]?"
_PRINTED = r"\[(?:.*,.*|[-+\d.eE\sna]+)\]|\{[^:]*,[^:]*\}"
"""A list as Spark, NumPy or Postgres prints it."""
_ITEMS, _OBJECTS = 1 << 19, 1000
_SEPARATORS, _RARE_IN_TEXT = "|^;, ", "|^"
_PADDING = "0", "-1", "<pad>", "<PAD>", "[PAD]"


class Lists(NamedTuple):
    """What the sample's lists hold."""

    items: Words
    lengths: np.ndarray
    """Of those that aren't empty."""
    weighted: bool
    padding: str | None

    @property
    def even(self) -> bool:
        return len(np.unique(self.lengths)) == 1

    @property
    def fractional(self) -> bool:
        numbers = self.items.without(["nan", "NaN", "inf", "-inf"])
        return numbers.are(cells.NUMBER) and not numbers.are(cells.INTEGER)

    @property
    def are_vectors(self) -> bool:
        flags = self.items.are(r"[01](?:\.0+)?|(?i:true|false)") and not self.padding
        quantised = self.items.are(r"-?\d{1,3}") and self.items.share(r"-[2-9]|-\d\d+") > 0.1
        return self.even and not self.weighted and (self.fractional or flags or quantised)

    @property
    def weight_separator(self) -> str | None:
        """With whole numbers alone, items such as `size:42` are more likely ids."""
        weighted = self.items.share(rf".+:\s*{cells.NUMBER}") > 0.9
        return ":" if weighted and self.items.share(r".+:\s*-?\d*\.\d+.*") else None


def is_listed(sample: Sample, name: str, missing: Sequence[str]) -> bool:
    """Whether a column's type, or its brackets, say that it holds lists."""
    if any(pa.types.is_nested(_storage(part).type) for part in sample.parts(name)):
        return True
    values = sample.words(name)
    if not (values and values.without(missing).share(cells.BRACKETED) > 0.9):
        return False
    common = list(values.some)  # brackets also mark placeholders, such as [none]
    return any(literals.parse(word) or re.fullmatch(_PRINTED, word) for word in common)


def lists(sample: Sample, rule: cells.Column) -> Lists | None:
    """None if the column can't be read by that rule."""
    with contextlib.suppress(cells.BadCell):
        parts = sample.parts(rule.name)
        first = cells.items(parts[0][:100], rule)
        rows = max(_ITEMS * 100 // max(len(first.rows), 1) // len(parts), 1)
        found = [cells.items(part[:rows], rule) for part in parts]
        lengths = np.concatenate([np.bincount(own.rows) for own in found])
        items = Words.of([own.values for own in found])
        weighted = any(own.weights is not None for own in found)
        return Lists(items, lengths[lengths > 0], weighted, _padding(found[0], items))
    return None


def separator(values: Words) -> str | None:
    """That of lists without brackets. Their lengths vary, and their items recur among them."""
    if values.share(WRITTEN_NUMBER) > 0.9:
        return None
    for mark in (mark for mark in _SEPARATORS if values.share(rf".*\{mark}.*") > 0.1):
        split = pc.split_pattern(values.words[:5000], mark)
        items, lengths = Words.of([split.flatten()]), pc.list_value_length(split).to_numpy()
        if items.are(rf"{cells.NUMBER}|.+:{cells.NUMBER}") and lengths.max() > 2:
            return mark
        few = len(items.words) < (0.8 * lengths.sum() if mark in _RARE_IN_TEXT else len(split))
        if few and np.ptp(lengths):
            return mark
    return None


def leaves(sample: Sample, name: str) -> list[str]:
    """The names of a struct's fields, as `geo.city`. A map of weights has none."""
    part, values = _storage(sample.parts(name)[0]), sample.words(name)
    if values:
        words = values.words[:_OBJECTS].to_pylist() if values.share(r"\[?\{.*") > 0.5 else []
        objects = list(map(literals.parse, words))
    elif pa.types.is_nested(part.type) and part.type != cells.MIXED and _has_fields(part.type):
        objects = part[:_OBJECTS].to_pylist(maps_as_pydicts="lossy")
    else:
        objects = []
    weights = pa.types.is_map(part.type) and cells.is_number(part.type.item_type)
    return [] if weights else [leaf for leaf in _leaves(name, objects) if leaf != name]


def _leaves(name: str, objects: list[Any]) -> Iterator[str]:
    listed = [item for each in objects if isinstance(each, list) for item in each]
    dicts = [each for each in (*objects, *listed) if isinstance(each, dict)]
    seen = Counter(key for each in dicts for key, value in each.items() if value is not None)
    values = [value for each in dicts for value in each.values() if value is not None]
    if listed and len(seen) == 2:
        weights = any(key in cells.WEIGHT_NAMES for key in seen)
    else:
        sparse = seen.total() < 0.7 * len(seen) * sum(map(bool, dicts))
        weights = sparse and not listed and all(type(value) in (int, float) for value in values)
    if weights or not seen:
        yield name
        return
    for key in (key for key in seen if "." not in str(key)):
        yield from _leaves(f"{name}.{key}", [each.get(key) for each in dicts])


def _has_fields(kind: pa.DataType) -> bool:
    return _has_fields(kind.value_type) if cells.is_list(kind) else pa.types.is_nested(kind)


def _storage(column: pa.Array) -> pa.Array:
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def _padding(found: cells.Items, items: Words) -> str | None:
    """A value that fills up lists of one length, and lies only at one end of them."""
    lengths = np.unique(np.unique(found.rows, return_counts=True)[1])
    if len(lengths) != 1 or len(items.words) < 3 or found.weights is not None:
        return None
    for word in _PADDING:
        rule = cells.Column(missing=(word,))
        if not cells.keys(items.words, rule).missing.any():
            continue
        pads = cells.keys(found.values, rule).missing.reshape(-1, lengths[0]).astype(int)
        steps, runs = np.diff(pads), pads.sum(axis=1)
        if runs.max() > 1 and np.ptp(runs) and (steps.min() >= 0 or steps.max() <= 0):
            return word
    return None
