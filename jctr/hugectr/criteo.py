"""Encodes raw Criteo logs as HugeCTR's preprocessing does: every value becomes its rank.

In each column, missing and rare values first become one token. Only the counts of distinct values
are held in memory; the rows are read once to count, once for crosses, and once to encode.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jctr.data.config import DataConfig
from jctr.data.features.columns import labels
from jctr.data.features.vocabulary_counts import Counts, merged
from jctr.data.io import cells
from jctr.data.io.block import Block
from jctr.data.io.samples import Columns, Samples, slot_offsets
from jctr.data.io.source import Source

COLUMNS = Columns.numbered(1, 13, 26)
LOG = DataConfig(format="text", columns=COLUMNS.names)
CROSSES = ("C1", "C2"), ("C3", "C4")
MIN_COUNT = 6

_FEATURES = *COLUMNS.dense, *COLUMNS.slots
_TOKENS = {
    **dict.fromkeys(COLUMNS.dense, -(2**31)),
    **dict.fromkeys(COLUMNS.slots, int.from_bytes(b"80000000")),
}


@dataclasses.dataclass(frozen=True)
class Ranks:
    """The distinct values of each column, and of each cross, ascending."""

    values: dict[str, np.ndarray]
    crosses: tuple[np.ndarray, ...] = ()

    @classmethod
    def fit(cls, sources: Sequence[Source], *, crosses: bool) -> Self:
        """One encoding for all the sources."""
        counts = _count(sources, _FEATURES, lambda block: [_codes(block, n) for n in _FEATURES])
        values = {}
        for name, (codes, seen) in zip(_FEATURES, counts, strict=True):
            values[name] = np.unique(np.where(seen >= MIN_COUNT, codes, _TOKENS[name]))
        ranks = cls(values)
        if not crosses:
            return ranks
        crossed = [name for pair in CROSSES for name in pair]
        return cls(values, tuple(found.keys for found in _count(sources, crossed, ranks._pairs)))

    @property
    def sizes(self) -> list[int]:
        """How many keys each categorical column has, and then each cross."""
        return [len(self.values[name]) for name in COLUMNS.slots] + list(map(len, self.crosses))

    def samples(self, source: Source, *, normalize: bool, local_keys: bool) -> Iterator[Samples]:
        """The encoded rows. Keys count from 1 across all slots, or from 0 in each."""
        return source.map(lambda _, rows: self._encode(rows, normalize, local_keys), COLUMNS.names)

    def _encode(self, block: Block, normalize: bool, local_keys: bool) -> Samples:
        clicks = block.read(COLUMNS.labels[0], labels.labels, None)[:, None]
        dense = np.stack([self._ranks(block, name) for name in COLUMNS.dense], axis=1)
        highest = np.array([max(len(self.values[name]) - 1, 1) for name in COLUMNS.dense])
        dense = dense / highest if normalize else dense + 1
        ranks = [self._ranks(block, name) for name in COLUMNS.slots]
        if self.crosses:
            ranks += map(np.searchsorted, self.crosses, self._pairs(block))
        keys = np.stack(ranks, axis=1) + (0 if local_keys else 1 + slot_offsets(self.sizes))
        if not self.crosses:
            return Samples(clicks, dense, keys)
        # The crosses share a slot, which comes first.
        counts = np.tile([len(CROSSES)] + [1] * len(COLUMNS.slots), (len(block), 1))
        return Samples(clicks, dense, np.roll(keys, len(CROSSES), axis=1).ravel(), counts)

    def _ranks(self, block: Block, name: str) -> np.ndarray:
        """From 0."""
        values, codes = self.values[name], _codes(block, name)
        at = np.minimum(np.searchsorted(values, codes), len(values) - 1)
        return np.where(values[at] == codes, at, np.searchsorted(values, _TOKENS[name]))

    def _pairs(self, block: Block) -> list[np.ndarray]:
        """For each cross, a number that sorts as its pair of ranks does."""
        return [
            self._ranks(block, left) * len(self.values[right]) + self._ranks(block, right)
            for left, right in CROSSES
        ]


def _count(
    sources: Sequence[Source], names: Sequence[str], read: Callable[[Block], list[np.ndarray]]
) -> list[Counts]:
    parts: dict[int, list[Counts]] = {}
    for source in sources:
        for counts in source.map(lambda _, block: list(map(Counts.of, read(block))), names):
            for at, fresh in enumerate(counts):
                parts[at] = _added(parts.get(at, []), fresh)
    return list(map(merged, parts.values()))


def _codes(block: Block, name: str) -> np.ndarray:
    """A column as integers that sort as its values do."""
    return block.read(name, _integers if name in COLUMNS.dense else _words, _TOKENS[name])


def _integers(column: pa.Array, token: int) -> np.ndarray:
    values = cells.numbers(column)
    values = np.where(np.isnan(values), token, values)
    unfit = (values != np.round(values)) | (np.abs(values) > 2**53)
    cells.refuse(unfit, "is not an integer, as the numbers in a raw Criteo log are.")
    return values.astype(np.int64)


def _words(column: pa.Array, token: int) -> np.ndarray:
    words = cells.text(column).fill_null(token.to_bytes(8).decode())
    fits = pc.and_(pc.string_is_ascii(words), pc.less_equal(pc.binary_length(words), 8))
    cells.refuse(~np.asarray(fits), "is not an id of a raw Criteo log, of up to 8 hex digits.")
    padded = pc.ascii_rpad(words, 8, "\0")
    return np.frombuffer(padded.buffers()[2], ">i8", len(padded)).astype(np.int64)


def _added(parts: list[Counts], fresh: Counts) -> list[Counts]:
    """Adds a chunk's counts, merging only once that would double the first part."""
    parts = [*parts, fresh]
    due = sum(len(part.keys) for part in parts[1:]) > len(parts[0].keys) or len(parts) > 1000
    return [merged(parts)] if due else parts
