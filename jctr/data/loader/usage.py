"""Notes which rows of the tables the training data reads, as its chunks are encoded."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jctr._util.loops import compiled, set_bit
from jctr.data.batch import Batch
from jctr.data.features.encoding import slot_ids
from jctr.data.features.schema import Schema

TYPICAL_ROWS = 512
_PIECE = 1 << 15


class Unread(NamedTuple):
    """Rows that no training row reads, and a sample of those that their field does read."""

    table: str
    rows: Callable[[], Iterator[np.ndarray]]
    """In bounded pieces."""
    typical: np.ndarray


class Usage:
    """Threads may add chunks in any order, and again."""

    def __init__(self, schema: Schema, chunks: int) -> None:
        self.schema, self._share = schema, -(-TYPICAL_ROWS // chunks)
        self.typical: dict[int, np.ndarray] = {}
        """By chunk, some rows of each field, or -1."""
        # A vocabulary's ids, and a number's buckets, have rows only because they were seen.
        buckets = {field.table for field in schema.fields_of("bucket")}
        open_ended = [t.name for t in schema.tables if t.ids in ("hash", "identity")]
        self._firsts = {
            t.name: 0 if t.name in open_ended and t.name not in buckets else t.id_rows
            for t in schema.tables
        }
        sizes = [table.rows - self._firsts[table.name] for table in schema.tables]
        self._starts = dict(zip(self._firsts, np.cumsum([0, *sizes]).tolist(), strict=False))
        self._read = np.zeros(-(-sum(sizes) // 8), np.uint8)
        """A bit for each row, since every process notes the rows of all."""
        places = [(self._firsts[field.table], self._starts[field.table]) for field in schema.slots]
        self._places = np.array(places, np.int64).reshape(-1, 2).T.copy()

    def add(self, chunk: int, batch: Batch) -> None:
        singles, rng = batch.keys.shape[1], np.random.default_rng(chunk)
        _mark(batch.keys, *self._places[:, :singles].copy(), self._read)
        typical = batch.keys[rng.integers(len(batch.keys), size=self._share)].T.tolist()
        for slot, ids in enumerate(slot_ids(batch.lists) if batch.lists else (), singles):
            _mark(ids[:, None], *self._places[:, slot : slot + 1].copy(), self._read)
            typical.append(rng.choice(ids, self._share) if len(ids) else [-1] * self._share)
        self.typical[chunk] = np.array(typical, np.int32).reshape(-1, self._share)

    def unread(self) -> Iterator[Unread]:
        """By field. The first of a table answers for the rows of its ids."""
        sample = np.hstack([self.typical[chunk] for chunk in sorted(self.typical)])
        names = np.array([field.name for field in self.schema.slots])
        id_rows = {table.name: table.id_rows for table in self.schema.tables}
        for field in self.schema.fields:
            reserved = [row for row in (field.missing_row, field.rare_row) if row is not None]
            typical, end = sample[names == field.name].T.ravel(), id_rows.pop(field.table, 0)
            if len(typical := typical[typical >= 0]):
                evenly = typical[np.arange(TYPICAL_ROWS) * len(typical) // TYPICAL_ROWS]
                rows = functools.partial(self._unread_among, field.table, reserved, end)
                yield Unread(field.table, rows, evenly)

    def _unread_among(self, table: str, reserved: list[int], end: int) -> Iterator[np.ndarray]:
        first, start = self._firsts[table], self._starts[table]
        ids = (np.arange(at, min(at + _PIECE, end)) for at in range(first, end, _PIECE))
        for rows in itertools.chain([np.array(reserved, int)], ids):
            places = rows - first + start
            if len(rows := rows[self._read[places >> 3] >> (places & 7) & 1 == 0]):
                yield rows


@compiled
def _mark(keys: np.ndarray, firsts: np.ndarray, starts: np.ndarray, read: np.ndarray) -> None:
    """Threads that only read a flag don't take its cache line from each other."""
    for row in range(len(keys)):
        for slot in range(len(firsts)):
            beyond = keys[row, slot] - firsts[slot]
            place = starts[slot] + beyond
            if beyond >= 0 and not read[place >> 3] >> (place & 7) & 1:
                set_bit(read, place)
