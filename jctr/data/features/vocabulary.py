"""Counts ids, and finds the row of each key."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy import uint64

from jctr._util import buffers
from jctr._util.loops import compiled, inlined
from jctr.data.batch import NO_ROW
from jctr.data.features.schema import Field, IdSpace
from jctr.data.hashing import mix
from jctr.data.io.cells import Keys

_KINDS = _VOCABULARY, _HASH, _IDENTITY, _DYNAMIC = range(4)
_KIND_OF = dict(zip(("vocabulary", "hash", "identity", "dynamic"), _KINDS, strict=True))


class Counts(NamedTuple):
    """Distinct keys, ascending, and how often each was seen."""

    keys: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray) -> Self:
        return cls(*np.unique(keys.astype(np.int64), return_counts=True))


def extended(known: np.ndarray | None, keys: np.ndarray) -> np.ndarray:
    """A vocabulary that starts as `known` does."""
    return keys if known is None else np.concatenate([known, keys[~np.isin(keys, known)]])


def merged(parts: Sequence[Counts]) -> Counts:
    keys = np.concatenate([part.keys for part in parts])
    order = np.argsort(keys, kind="stable")  # a merge, since each part is sorted
    keys, counts = keys[order], np.concatenate([part.counts for part in parts])[order]
    first = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)])
    return Counts(keys[first], np.add.reduceat(counts, first))


def add(parts: list[Counts], fresh: Counts) -> list[Counts]:
    """Adds a chunk's counts, merging only once that would double the first part."""
    parts = [*parts, fresh]
    due = sum(len(part.keys) for part in parts[1:]) > len(parts[0].keys) or len(parts) > 1000
    return [merged(parts)] if due else parts


class RowFinder(NamedTuple):
    """Every table's rule, and every vocabulary as an open-addressed hash table."""

    rules: Mapping[str, tuple[int, int, int, int]]
    """By table: its kind, its rows for ids, its first id or slot, and how many slots it has."""
    slots: np.ndarray
    """A (key, row) in each, side by side so that a probe reads one cache line."""

    @classmethod
    def build(cls, tables: Sequence[IdSpace], vocabularies: Mapping[str, np.ndarray]) -> Self:
        rules, start = {}, 0
        for table in tables:
            size = 1 << (3 * table.id_rows // 2).bit_length() if table.name in vocabularies else 0
            first = start if size else table.first_id
            rules[table.name] = _KIND_OF[table.ids], table.id_rows, first, size
            start += size
        slots = np.full((start, 2), NO_ROW, np.int64)
        for name, keys in vocabularies.items():
            _, _, start, size = rules[name]
            _insert(slots[start : start + size], keys)
        return cls(rules, slots)

    def rows(self, keys: Keys, fields: Sequence[Field]) -> np.ndarray:
        """The row of each key, a field to a column. An identity id out of range gets `NO_ROW`."""
        rules = [(*self.rules[f.table], f.missing_row, f.rare_row or 0) for f in fields]
        table = np.array(rules, np.int64).reshape(-1, 6)
        rows = buffers.empty(keys.values.shape, np.int32)
        if (table[:, 0] == _IDENTITY).all() and not _any(keys.missing):
            _identity_rows(*_flat(keys.values), *table[:, 1:3].T.copy(), rows)
        else:
            _rows(*keys, table, self.slots, rows)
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
    while slots[start + at, 1] != NO_ROW and slots[start + at, 0] != key:
        at = (at + 1) & (size - 1)
    return start + int(at)


@compiled
def _insert(slots: np.ndarray, keys: np.ndarray) -> None:
    for row, key in enumerate(keys):
        at = _probe(slots, 0, len(slots), key)
        slots[at, 0], slots[at, 1] = key, row


@compiled
def _rows(
    keys: np.ndarray, missing: np.ndarray, rules: np.ndarray, slots: np.ndarray, rows: np.ndarray
) -> None:
    for i in range(keys.shape[0]):
        for j in range(keys.shape[1]):
            key, kind, id_rows = np.int64(keys[i, j]), rules[j, 0], rules[j, 1]
            if kind == _IDENTITY:
                row = key - rules[j, 2] if 0 <= key - rules[j, 2] < id_rows else NO_ROW
            elif kind == _DYNAMIC:
                row = rules[j, 5]
            elif kind == _HASH:
                row = np.int64(mix(key) % uint64(id_rows))
            else:
                row = slots[_probe(slots, rules[j, 2], rules[j, 3], key), 1]
                row = rules[j, 5] if row == NO_ROW else row
            # Asking first would save less than the mispredicted branches cost.
            rows[i, j] = rules[j, 4] if missing[i, j] else row
