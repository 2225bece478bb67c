"""Keeps chunks as they were parsed, so that counting ids and encoding them take one pass of text.

A column is kept as its distinct values and a small code for each row. That is a third of the size
of its keys, gives their counts for little, and lets an encoder look each value up once a chunk.
"""

import dataclasses
import functools
import pickle
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy import uint32, uint64

from jctr._util import buffers
from jctr._util.loops import compiled
from jctr.data.io import cells
from jctr.data.io.block import Block, Distinct
from jctr.data.io.cells import Column
from jctr.data.spool import Spool

_DISK_SHARE = 0.25
"""A chunk that finds no room is only parsed again, so the encoded rows have more need of it."""


class Wanted(NamedTuple):
    """The columns to keep, by how they will be read."""

    ids: tuple[Column, ...]
    numbers: tuple[Column, ...]
    others: tuple[str, ...]
    flags: tuple[str, ...]
    """Those of the others that will be asked for their `zeros_and_ones` first."""
    numerals: tuple[str, ...]
    """Those of the others that will be read as numbers."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*(c.name for c in (*self.ids, *self.numbers)), *self.others]))


class Coded(NamedTuple):
    """Columns of 64-bit values. The first value of each stands for a missing one."""

    values: np.ndarray
    bounds: np.ndarray
    """Where each column's values start, and lastly where they end."""
    codes: np.ndarray
    """By column and row, a place among that column's values."""


@dataclasses.dataclass(frozen=True)
class Parsed(Block):
    """Its table has the numbers of its rows. For anything not kept, it reads the file again."""

    wanted: Wanted
    ids: Coded
    floats: Coded
    others: dict[str, Any]
    """Arrow columns, or what `zeros_and_ones` made of them."""
    raw: Callable[[], Block]

    def column(self, name: str) -> pa.Array:
        column = self.others.get(name)
        whole = column if isinstance(column, pa.Array) else self.raw().column(name)
        return whole.take(self.table)

    def zeros_and_ones(self, name: str) -> np.ndarray | None:
        if isinstance(column := self.others.get(name), np.ndarray):
            return column.take(self.table).astype(np.float32)
        return None

    def distinct_numbers(self, columns: Sequence[Column]) -> Distinct:
        found = self._distinct(self.floats, self.wanted.numbers, columns)
        return found._replace(values=found.values.view(np.float64), missing=None)

    def distinct_keys(self, columns: Sequence[Column]) -> Distinct:
        return self._distinct(self.ids, self.wanted.ids, columns)

    def numbers(self, columns: Sequence[Column]) -> np.ndarray:
        found = self.distinct_numbers(columns)
        return found.spread(found.values)

    def keys(self, columns: Sequence[Column]) -> cells.Keys:
        values, absent, _, spread = self.distinct_keys(columns)
        assert absent is not None
        return cells.Keys(spread(values), spread(absent))

    def counts(self) -> np.ndarray:
        """For each of `ids.values`, how many of these rows hold it. Missing ones get 0."""
        counts = buffers.empty(self.ids.values.shape, np.int64)
        _count(self.ids.codes, self.ids.bounds, self.table, counts)
        return counts

    def _distinct(
        self, coded: Coded, kept: tuple[Column, ...], wanted: Sequence[Column]
    ) -> Distinct:
        values, bounds, codes = coded
        if tuple(wanted) != kept:
            chosen = np.array([kept.index(column) for column in wanted], int)
            own = [values[bounds[at] : bounds[at + 1]] for at in chosen]
            values, codes = np.concatenate([values[:0], *own]), codes[chosen]
            bounds = np.cumsum([0, *map(len, own)])
        missing, columns = np.empty((len(values), 1), bool), np.empty(len(values), np.uint16)
        _describe(bounds, missing, columns)

        def spread(results: np.ndarray) -> np.ndarray:
            each = buffers.empty((len(self), len(wanted)), results.dtype)
            bits = f"u{results.itemsize}"  # so that one compiled loop serves several types
            _spread(results.ravel().view(bits), bounds, codes, self.table, each.view(bits))
            return each

        return Distinct(values[:, None], missing, columns, spread)


class ParsedChunks:
    """The chunks of some files that have been parsed so far, as far as there is room."""

    def __init__(self) -> None:
        self.spool = Spool(0)
        self.keep(None)

    def keep(self, wanted: Wanted | None) -> None:
        """Forgets all chunks, and from now on keeps these columns of each that is read."""
        self.wanted, self._file = wanted, self.spool.file(_DISK_SHARE)
        self._chunks: dict[Hashable, list[Any]] = {}

    def covers(self, names: Sequence[str]) -> bool:
        return self.wanted is not None and set(names) <= set(self.wanted.names)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._chunks

    def add(self, key: Hashable, block: Block, raw: Callable[[], Block]) -> Parsed:
        wanted = self.wanted
        assert wanted is not None
        numbers = block.numbers(wanted.numbers).astype(np.float64, copy=False)
        ids = _coded(*block.keys(wanted.ids))
        floats = _coded(numbers.view(np.int64))
        others = {name: _compact(block, name, wanted) for name in wanted.others}
        # Only this process ever reads the pickle back.
        arrays = *ids, *floats, np.frombuffer(pickle.dumps(others), np.uint8)
        if kept := self.spool.keep(arrays, self._file):
            self._chunks[key] = kept
        return self._block(ids, floats, others, raw)

    def get(self, key: Hashable, raw: Callable[[], Block]) -> Parsed:
        *arrays, others = (array[:] for array in self._chunks[key])
        return self._block(Coded(*arrays[:3]), Coded(*arrays[3:]), pickle.loads(others), raw)

    def forget(self, key: Hashable) -> None:
        self._chunks.pop(key, None)

    def _block(self, ids: Coded, floats: Coded, others: Any, raw: Callable[[], Block]) -> Parsed:
        assert self.wanted is not None
        rows, raw = np.arange(ids.codes.shape[1]), functools.cache(raw)
        return Parsed(rows, lambda row: raw().locate(row), self.wanted, ids, floats, others, raw)


def _compact(block: Block, name: str, wanted: Wanted) -> Any:
    if name in wanted.flags and (bits := block.zeros_and_ones(name)) is not None:
        return bits.astype(np.uint8)
    # Joining copies a column out of the buffers that it shares, which a pickle would take whole.
    return block.read(name, lambda own: pa.concat_arrays([own]), numerals=name in wanted.numerals)


def _coded(matrix: np.ndarray, missing: np.ndarray | None = None) -> Coded:
    rows, columns = matrix.shape
    values = buffers.empty((columns * (rows + 1),), np.int64)
    bounds = np.zeros(columns + 1, np.int64)
    codes = np.empty((columns, rows), np.uint16)
    slots = buffers.empty((2 << rows.bit_length(),), uint32)
    absent = np.zeros((0, 0), bool) if missing is None else np.require(missing.T, None, ["C", "W"])
    by_column = np.require(matrix.T, np.int64, ["C", "W"]), absent
    _code(*by_column, slots, values, bounds, codes)
    if np.diff(bounds).max(initial=0) > 1 << 16:  # too many values for such narrow codes
        _code(*by_column, slots, values, bounds, codes := np.empty(codes.shape, uint32))
    return Coded(values[: bounds[-1]].copy(), bounds, codes)


@compiled
def _code(
    by_column: np.ndarray,
    missing: np.ndarray,
    slots: np.ndarray,
    values: np.ndarray,
    bounds: np.ndarray,
    codes: np.ndarray,
) -> None:
    """`slots` is an open-addressed hash table of the codes that a column has so far."""
    mask = uint64(len(slots) - 1)
    for column in range(len(codes)):
        for at in range(len(slots)):
            slots[at] = 0
        first, count = uint64(bounds[column]), uint32(1)
        values[first] = 0
        for row in range(codes.shape[1]):
            code = uint32(0)
            if not (len(missing) and missing[column, row]):
                value = by_column[column, row]
                bits = uint64(value) ^ (uint64(value) >> uint64(32))
                slot = (bits * uint64(0x9E3779B97F4A7C15) >> uint64(36)) & mask
                while slots[slot] and values[first + slots[slot]] != value:
                    slot = (slot + uint64(1)) & mask
                if not slots[slot]:
                    slots[slot], values[first + count] = count, value
                    count = uint32(count + 1)
                code = slots[slot]
            codes[column, row] = code
        bounds[column + 1] = first + count


@compiled
def _count(codes: np.ndarray, bounds: np.ndarray, rows: np.ndarray, counts: np.ndarray) -> None:
    for column in range(len(codes)):
        first = uint64(bounds[column])
        for at in range(bounds[column], bounds[column + 1]):
            counts[at] = 0
        for at in range(len(rows)):
            counts[first + codes[column, uint64(rows[at])]] += 1
        counts[first] = 0


@compiled
def _spread(
    results: np.ndarray, bounds: np.ndarray, codes: np.ndarray, rows: np.ndarray, each: np.ndarray
) -> None:
    for at in range(len(rows)):
        for column in range(len(codes)):
            each[at, column] = results[uint64(bounds[column]) + codes[column, uint64(rows[at])]]


@compiled
def _describe(bounds: np.ndarray, missing: np.ndarray, columns: np.ndarray) -> None:
    for column in range(len(bounds) - 1):
        for at in range(bounds[column], bounds[column + 1]):
            missing[at, 0], columns[at] = at == bounds[column], column
