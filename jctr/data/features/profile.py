"""What is usual in each column, as shares of the rows, against which scoring checks its input."""

import base64
import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jctr.data import hashing
from jctr.data.batch import NO_ROW, Batch
from jctr.data.features.encoding import Encoding
from jctr.data.features.schema import Profile, Schema
from jctr.data.io import cells
from jctr.data.io.block import Block, Distinct
from jctr.data.io.source import Source

_CHUNKS, _ROWS = 8, 1 << 16
_LONG, _TINY, _YEAR = 3, 1 / 30, 365 * 86_400
_BITS = 1 << 16
"""In the filter of a hashed column's commonest ids, of which a quarter at most are set."""


class Counts(NamedTuple):
    """For each of a meter's checks, how often it held, and how often it could have."""

    hits: np.ndarray
    tries: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Meter:
    schema: Schema
    marks: Mapping[str, tuple[float, float, float]]
    filters: Mapping[str, str]

    @functools.cached_property
    def checks(self) -> list[tuple[str, str]]:
        """The kind and the input of each, in the order of the counts."""
        schema, numbers = self.schema, [number.name for number in self.schema.numbers]
        fields = schema.fields_of("id") + schema.fields_of("sequence") + schema.fields_of("list")
        inputs = [*(f.name for f in fields), *(v.name for v in schema.vectors), *numbers]
        return [
            *(("missing", name) for name in inputs),
            *((kind, name) for kind in ("below", "tiny", "above") for name in numbers),
            *(("long", vector.name) for vector in schema.vectors),
            *(("familiar", name) for name in self.filters),
        ]

    def count(self, block: Block, numbers: Distinct, batch: Batch) -> Counts:
        values, marks = numbers.spread(numbers.values), self._marks
        present = (values == values).sum(axis=0)
        sizes = self._sizes(batch)
        missing = [*self._missing(batch), (sizes == 0).sum(axis=0), len(block) - present]
        beyond = values < marks[0], (values > 0) & (values < marks[1]), values > marks[2]
        familiar = [bits[_places(block, rule)] for rule, bits in self._filters]
        counted = (each.sum(axis=0) for each in (*beyond, sizes > _LONG))
        hits = *missing, *counted, [own.sum() for own in familiar]
        rows = [len(block)] * sum(map(len, missing))
        tries = rows, *[present] * 3, (sizes > 0).sum(axis=0), list(map(len, familiar))
        return Counts(np.concatenate(hits), np.concatenate(tries))

    def _missing(self, batch: Batch) -> list[np.ndarray]:
        found = [(batch.keys[:, self._slots[0]] == self._slots[1]).sum(axis=0)]
        if batch.lists is not None:
            found.append((np.diff(batch.lists.offsets) == 0).sum(axis=0))
        return found

    def _sizes(self, batch: Batch) -> np.ndarray:
        """The mean magnitude in each row's vectors, once standardised."""
        widths = np.array([len(vector.shift) for vector in self.schema.vectors], int)
        if not len(widths):
            return batch.dense[:, :0]
        start = sum(number.dense for number in self.schema.numbers)
        own = np.abs(batch.dense[:, start : start + widths.sum()])
        return np.add.reduceat(own, np.cumsum(widths) - widths, axis=1) / widths

    @functools.cached_property
    def _slots(self) -> np.ndarray:
        """The first slot of each field of ids, above the row that it has if they are missing."""
        names = [field.name for field in self.schema.slots]
        found = [
            (names.index(field.name), field.missing_row if field.kind == "id" else NO_ROW)
            for field in self.schema.fields_of("id", "sequence")
        ]
        return np.array(found, int).reshape(-1, 2).T

    @functools.cached_property
    def _marks(self) -> np.ndarray:
        found = [self.marks.get(number.name, [np.nan] * 3) for number in self.schema.numbers]
        return np.array(found).reshape(-1, 3).T

    @functools.cached_property
    def _filters(self) -> list[tuple[cells.Column, np.ndarray]]:
        return [
            (
                self.schema.inputs[name],
                np.unpackbits(np.frombuffer(base64.b64decode(text), np.uint8)),
            )
            for name, text in self.filters.items()
        ]


def _places(block: Block, rule: cells.Column) -> np.ndarray:
    """That of each id in a filter. It doesn't follow the id's bucket, as all may be in use."""
    if rule.listed:
        keys = block.read(rule.name, cells.key_lists, rule).keys
    else:
        keys, absent = block.keys([rule])
        keys = keys[~absent]
    return hashing.of_keys(keys) % _BITS


def fit(encoding: Encoding, source: Source) -> Profile:
    """Half of a sample sets the marks and the filters, and the other half is measured by them."""
    schema, some = encoding.schema, source.spread(_CHUNKS)
    hashed = {table.name for table in schema.tables if table.ids == "hash"}
    rules = {f.name: f.columns[0] for f in schema.fields if f.table in hashed and f.kind != "cross"}

    def halves(number: int, block: Block) -> list[Block]:
        order = np.random.default_rng(number).permutation(len(block))[: _ROWS // len(some.chunks)]
        return [block.take(order[::2]), block.take(order[len(order) > 1 :: 2])]

    first, second = zip(*some.map(halves, schema.columns(labelled=False)), strict=True)
    values = np.concatenate([b.numbers([n.column for n in schema.numbers]) for b in first])
    marks = {
        number.name: _marks(own, is_time=bool(number.limits))
        for number, each in zip(schema.numbers, values.T, strict=True)
        if len(own := each[np.isfinite(each)])
    }
    filters = {name: _filter([_places(b, rule) for b in first]) for name, rule in rules.items()}
    meter, counts = Meter(schema, marks, filters), list[Counts]()
    for block in second:
        encoding.encode(block, labelled=False, observe=lambda *s: counts.append(meter.count(*s)))
    hits, tries = np.sum(counts, axis=0)
    shares = hits / np.maximum(tries, 1)
    return Profile(marks=marks, filters=filters, shares=shares.tolist(), rows=sum(map(len, second)))


def _marks(values: np.ndarray, *, is_time: bool) -> tuple[float, float, float]:
    low, median, high = np.quantile(values, [0.005, 0.5, 0.995], method="nearest").tolist()
    return (low - _YEAR, 0, high + 20 * _YEAR) if is_time else (low, median * _TINY, high)


def _filter(parts: list[np.ndarray]) -> str:
    counts = np.bincount(np.concatenate(parts), minlength=_BITS)
    counts[np.argsort(-counts, kind="stable")[_BITS // 4 :]] = 0
    return base64.b64encode(np.packbits(counts > 0).tobytes()).decode()
