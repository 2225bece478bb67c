"""Finds the row of each key."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy import uint64

from jctr._util import buffers, threads
from jctr._util.loops import compiled, inlined, prefetch
from jctr.data.batch import NO_ROW
from jctr.data.features.schema import Field, IdSpace
from jctr.data.hashing import mix
from jctr.data.io.block import Distinct

_AHEAD = 8
"""How many keys early a slot is fetched, since most of a large table isn't in any cache."""
_VOCABULARY, _HASH, _IDENTITY, _DYNAMIC = range(4)
_KIND_OF = {"vocabulary": _VOCABULARY, "hash": _HASH, "identity": _IDENTITY, "dynamic": _DYNAMIC}


def all_of(keys: np.ndarray) -> np.ndarray:
    """The `spans` that take every key."""
    return np.array([[0, len(keys)]])


class RowFinder(NamedTuple):
    """Every table's rule, and every vocabulary as an open-addressed hash table."""

    rules: Mapping[str, tuple[int, int, int, int]]
    """By table: its kind, its rows for ids, its first id or slot, and how many slots it has."""
    slots: np.ndarray
    """A (key, row + 1) in each, side by side so that a probe reads one cache line."""

    @classmethod
    def build(cls, tables: Sequence[IdSpace], vocabularies: Mapping[str, np.ndarray]) -> Self:
        rules, start = {}, 0
        for table in tables:
            size = 1 << (3 * table.id_rows // 2).bit_length() if table.name in vocabularies else 0
            first = start if size else table.first_id
            rules[table.name] = _KIND_OF[table.ids], table.id_rows, first, size
            start += size
        slots = np.zeros((start, 2), np.int64)

        def fill(name: str) -> None:
            *_, start, size = rules[name]
            keys = np.array(vocabularies[name], np.int64)
            add(slots[start : start + size], keys, np.arange(1, len(keys) + 1), all_of(keys))

        list(threads.map_parallel(fill, list(vocabularies)))
        return cls(rules, slots)

    @property
    def may_refuse(self) -> bool:
        return any(kind == _IDENTITY for kind, *_ in self.rules.values())

    def rows(self, keys: Distinct, fields: Sequence[Field]) -> np.ndarray:
        """The row of each key, a field to a column. An identity id out of range gets `NO_ROW`."""
        rules = [(*self.rules[f.table], f.missing_row, f.rare_row or 0) for f in fields]
        table = np.array(rules, np.int64).reshape(-1, 6)
        rows = buffers.empty(keys.values.shape, np.int32)
        assert keys.missing is not None
        if (table[:, 0] == _IDENTITY).all() and not len(keys.columns) and not _any(keys.missing):
            _identity_rows(*_flat(keys.values), *table[:, 1:3].T.copy(), rows)
        else:
            _rows(keys.values, keys.missing, keys.columns, table, self.slots, rows)
        return rows


def _any(flags: np.ndarray) -> bool:
    """Binary formats give one False for all their keys, which NumPy would read once for each."""
    return bool((flags if any(flags.strides) else flags[:1, :1]).any())


def _flat(matrix: np.ndarray) -> tuple[np.ndarray, int]:
    """A matrix's items along one axis, and the step from row to row. Some columns of wider records
    aren't copied, and yet a loop over them is vectorised."""
    step, odd = divmod(matrix.strides[0], matrix.itemsize)
    if matrix.strides[1] != matrix.itemsize or odd or step < 0 or not matrix.size:
        return matrix.ravel(), matrix.shape[1]
    span = (len(matrix) - 1) * step + matrix.shape[1]
    return np.lib.stride_tricks.as_strided(matrix, (span,), (matrix.itemsize,)), step


@compiled
def _identity_rows(
    keys: np.ndarray, step: int, counts: np.ndarray, firsts: np.ndarray, rows: np.ndarray
) -> None:
    """`_rows` without its branches, for ids that need no more than a range check."""
    for i in range(len(rows)):
        for j in range(len(counts)):
            row = np.int64(keys[uint64(i * step + j)]) - firsts[j]
            rows[i, j] = row if uint64(row) < uint64(counts[j]) else NO_ROW


@inlined
def _probe(slots: np.ndarray, start: int, size: int, key: int) -> int:
    """The slot that holds `key`, or the empty one where it would go."""
    at = np.int64(mix(key) & uint64(size - 1))
    while slots[start + at, 1] and slots[start + at, 0] != key:
        at = (at + 1) & (size - 1)
    return start + int(at)


@compiled
def add(slots: np.ndarray, keys: np.ndarray, amounts: np.ndarray, spans: np.ndarray) -> int:
    """Adds to each key's amount in a table of (key, amount), and gives how many keys are new.

    `spans` are the starts and stops of the keys to take. There must be a power of two of slots, and
    room to spare. An amount of 0 marks an empty one.
    """
    new = 0
    for span in range(len(spans)):
        for i in range(spans[span, 0], spans[span, 1]):
            if i + _AHEAD < len(keys):
                prefetch(slots, mix(keys[i + _AHEAD]) & uint64(len(slots) - 1))
            if amounts[i]:
                at = _probe(slots, np.int64(0), len(slots), keys[i])
                new += slots[at, 1] == 0
                slots[at, 0], slots[at, 1] = keys[i], slots[at, 1] + amounts[i]
    return new


@compiled
def _rows(
    keys: np.ndarray,
    missing: np.ndarray,
    columns: np.ndarray,
    rules: np.ndarray,
    slots: np.ndarray,
    rows: np.ndarray,
) -> None:
    for i in range(keys.shape[0]):
        for at in range(keys.shape[1]):
            j = columns[i] if len(columns) else at
            key, kind, id_rows = np.int64(keys[i, at]), rules[j, 0], rules[j, 1]
            if kind == _IDENTITY:
                row = key - rules[j, 2] if 0 <= key - rules[j, 2] < id_rows else NO_ROW
            elif kind == _DYNAMIC:
                row = rules[j, 5]
            elif kind == _HASH:
                row = np.int64(mix(key) % uint64(id_rows))
            else:
                if i + _AHEAD < len(keys):
                    later = mix(keys[i + _AHEAD, at]) & uint64(rules[j, 3] - 1)
                    prefetch(slots, uint64(rules[j, 2]) + later)
                row = slots[_probe(slots, rules[j, 2], rules[j, 3], key), 1] - 1
                row = rules[j, 5] if row == NO_ROW else row
            # Asking first would save less than the mispredicted branches cost.
            rows[i, at] = rules[j, 4] if missing[i, at] else row
