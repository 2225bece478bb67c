"""Decides, on the host, which rows of a table have a slot in its cache on the devices."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jctr._util import buffers
from jctr._util.loops import compiled, copy, prefetch, read_only
from jctr.data.batch import NO_ROW, Batch, list_columns

_CANDIDATES = 8
"""A newcomer takes the least recently used of this many neighbouring slots."""
_AHEAD = 64
"""Most ids are frequent ones, so only a long look ahead keeps several slow reads under way."""

Fields = Mapping[str, tuple[int, ...]]
"""By table, those that read it."""


class Moves(NamedTuple):
    """What must happen before the devices can read some ids. Each has an item for each newcomer."""

    rows: np.ndarray
    slots: np.ndarray
    evicted: np.ndarray
    """The row that leaves the slot, or -1 if the host has all that it holds."""
    left_in: np.ndarray
    """The turn in which the newcomer was last evicted so, or 0."""


class SlotMap:
    """It works in turns, counted from 1, and may be several ahead of the devices."""

    def __init__(self, rows: int, slots: int, *, filled: bool) -> None:
        """If `filled`, the cache starts with the table's first rows."""
        self._places = np.zeros(rows, np.int32)
        """For each row, its slot plus 1, or else minus the turn that it `left_in`."""
        self._rows = np.arange(slots, dtype=np.int32) if filled else np.full(slots, -1, np.int32)
        self._places[: slots * filled] = self._rows[: slots * filled] + 1
        self._hand = np.zeros(1, np.int64)
        self.used = np.zeros(slots, np.int32)
        """For each slot, the last turn that reads it."""

    def assign(self, ids: np.ndarray, turn: int) -> tuple[np.ndarray, Moves] | None:
        """The slot of each id, or -1 for padding. None if there are more ids than slots."""
        slots, moves = np.empty(len(ids), np.int32), np.empty((len(ids), 4), np.int32)
        count = _assign(ids, turn, self._places, self._rows, self.used, self._hand, slots, moves)
        return None if count < 0 else (slots, Moves(*moves[:count].T))


def ids_by_table(batch: Batch, fields: Fields) -> dict[str, np.ndarray]:
    """All that each table's fields hold, in a batch or a stack of them."""
    keys, columns, found, start = *_singles(batch, fields), {}, 0
    _move_columns(keys, columns, ids := buffers.empty((len(columns), len(keys)), np.int32), False)
    for name, own in fields.items():
        count = sum(field < keys.shape[1] for field in own)
        found[name], start = ids[start : start + count].ravel(), start + count
        if batch.lists and count < len(own):
            found[name] = np.append(found[name], batch.lists.ids[_listed(batch, own)])
    return found


def replace_ids(batch: Batch, fields: Fields, ids: Mapping[str, np.ndarray]) -> None:
    """The reverse of `ids_by_table`."""
    keys, columns, parts = *_singles(batch, fields), [np.zeros(0, np.int32)]
    for name, own in fields.items():
        singles, listed = np.split(ids[name], [len(keys) * sum(f < keys.shape[1] for f in own)])
        parts.append(singles)
        if batch.lists and len(listed):
            batch.lists.ids[_listed(batch, own)] = listed
    _move_columns(keys, columns, np.concatenate(parts).reshape(len(columns), len(keys)), True)


def gather(array: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    """Some rows of an array, then anything up to `size` rows. NumPy would wait for each in turn."""
    found = buffers.empty((size, array.shape[1]), array.dtype)
    _gather(read_only(array.view(np.uint8)), rows, array[0].nbytes, found.view(np.uint8).ravel())
    return found


def _singles(batch: Batch, fields: Fields) -> tuple[np.ndarray, np.ndarray]:
    keys = batch.keys.reshape(batch.weights.size, -1)
    return keys, np.array([f for own in fields.values() for f in own if f < keys.shape[1]], int)


def _listed(batch: Batch, fields: tuple[int, ...]) -> np.ndarray:
    """Where the ids of those fields are among the lists'."""
    assert batch.lists is not None
    owners = list_columns(batch.lists) + batch.keys.shape[1]
    return np.flatnonzero(batch.lists.ids != NO_ROW)[np.isin(owners, fields)]


@compiled
def _move_columns(keys: np.ndarray, columns: np.ndarray, ids: np.ndarray, back: bool) -> None:
    """In one pass over the keys, where NumPy would make one for each column."""
    for row in range(len(keys)):
        for at in range(len(columns)):
            if back:
                keys[row, columns[at]] = ids[at, row]
            else:
                ids[at, row] = keys[row, columns[at]]


@compiled
def _gather(source: np.ndarray, rows: np.ndarray, width: int, target: np.ndarray) -> None:
    for at in range(len(rows)):
        later = rows[min(at + 8, len(rows) - 1)] * width
        for line in range(later, later + width, 64):
            prefetch(source, line)
        copy(target, at * width, source, rows[at] * width, width)


@compiled
def _assign(
    ids: np.ndarray,
    turn: int,
    places: np.ndarray,
    rows: np.ndarray,
    used: np.ndarray,
    hand: np.ndarray,
    slots: np.ndarray,
    moves: np.ndarray,
) -> int:
    last, count = len(ids) - 1, 0
    for at in range(len(ids)):
        prefetch(places, np.int64(ids[min(at + _AHEAD, last)]))
        slots[at] = max(places[ids[at]], 0) - 1 if ids[at] >= 0 else -1
    for at in range(len(ids)):  # all hits come first, so that none is evicted
        prefetch(used, np.int64(slots[min(at + _AHEAD, last)]))
        if slots[at] >= 0:
            used[slots[at]] = turn
    for at in range(len(ids)):
        prefetch(places, np.int64(ids[min(at + _AHEAD, last)]))
        row = ids[at]
        if slots[at] >= 0 or row < 0:
            continue
        if places[row] <= 0:
            slot, oldest, looked = -1, turn, 0
            while slot < 0 or looked < _CANDIDATES:
                if looked > len(used) + _CANDIDATES:
                    return -1
                if used[hand[0]] < oldest:
                    slot, oldest = hand[0], used[hand[0]]
                hand[0], looked = hand[0] + 1 if hand[0] + 1 < len(used) else 0, looked + 1
            moves[count, 0], moves[count, 1], moves[count, 3] = row, slot, -places[row]
            moves[count, 2] = rows[slot] if oldest else -1
            if rows[slot] >= 0:
                places[rows[slot]] = -turn if oldest else 0
            places[row], rows[slot], used[slot], count = slot + 1, row, turn, count + 1
        slots[at] = places[row] - 1
    return count
