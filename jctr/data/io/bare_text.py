"""Reads delimited text in which no cell needs unquoting, trimming or decoding, as logs are written.

Arrow copies each column out and then passes over it several times. Here cells are read where they
lie, to the same result, several times as fast.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy import uint32, uint64

from jctr._util import buffers
from jctr._util.loops import compiled, inlined, lowest_bit, matches, word_at
from jctr.data.io import cells
from jctr.data.io.block import Block
from jctr.data.io.cells import Column
from jctr.data.io.lines import Lines

_LINE_FEED = 10
_ZERO, _NINE, _MINUS, _POINT, _QUOTE = b'09-."'
_EXACT_DIGITS = 15
_POWERS = 10.0 ** np.arange(_EXACT_DIGITS + 1)
_SIEVE = 4095
_EACH_BYTE = uint64(0x0101010101010101)


@dataclasses.dataclass(frozen=True)
class Cells(Block):
    """Its table has the number of each row's first cell."""

    data: np.ndarray
    starts: np.ndarray
    """Where each cell starts, and then the size of the data. A separator follows every cell."""
    positions: dict[str, int]

    def column(self, name: str) -> pa.Array:
        parts = _copy_out(self.data, self.starts, self.table + uint32(self.positions[name]))
        return pa.Array.from_buffers(
            pa.large_binary(), len(self), [None, *map(pa.py_buffer, parts)]
        )

    def zeros_and_ones(self, name: str) -> np.ndarray | None:
        values = np.empty(len(self), np.float32)
        return values if _read_bits(*self._cells([name]), values) else None

    def numbers(self, columns: Sequence[Column]) -> np.ndarray:
        values = buffers.empty((len(columns), len(self)), np.float64).T
        others = _read_numbers(*self._cells([column.name for column in columns]), values)
        if left := [at for at, column in enumerate(columns) if others[at] or not column.plain]:
            values[:, left] = super().numbers([columns[at] for at in left])
        return values

    def keys(self, columns: Sequence[Column]) -> cells.Keys:
        shape = len(columns), len(self)
        found = cells.Keys(buffers.empty(shape, np.int64).T, buffers.empty(shape, bool).T)
        marks = _keys_of_missing(*(column.missing for column in columns))
        words = _read_keys(*self._cells([column.name for column in columns]), *marks, *found)
        for at, column in enumerate(columns):
            if not column.plain or (words[at] and column.type in cells.NUMERIC):
                exact = self.read(column.name, cells.keys, column)
                found.values[:, at], found.missing[:, at] = exact
        return found

    def _cells(self, names: Sequence[str]) -> tuple[np.ndarray, ...]:
        columns = np.array([self.positions[name] for name in names], uint32)
        return self.data, self.starts, self.table, columns


def parse(
    chunk: Lines, delimiter: str, shape: tuple[int, int], positions: dict[str, int]
) -> Block | None:
    """None unless the chunk is so many rows and columns of bare cells, in lines that end in LF."""
    data, (rows, columns) = np.frombuffer(chunk.buffer, np.uint8), shape
    separator = delimiter.encode()[0]
    if not delimiter.isascii() or _census(data, separator) != (rows, rows * (columns - 1), 0):
        return None
    starts = buffers.empty((rows * columns + 2,), uint32)
    if not _split(data, separator, columns, starts):
        return None
    firsts = np.arange(0, rows * columns, columns, dtype=uint32)
    return Cells(firsts, chunk.locate, data, starts, positions)


@functools.lru_cache(maxsize=16)
def _keys_of_missing(*missing: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Each column's, padded with the empty word's, and a table of those keys' low bits that rules
    most others out."""
    width = max(map(len, missing), default=0)
    words = [word for own in missing for word in (*own, *[""] * (width - len(own)))]
    keys = cells.keys(pa.array(words, pa.string()), Column(type="verbatim")).values
    padded = keys.view(uint64).reshape(len(missing), width)
    return padded, np.isin(np.arange(_SIEVE + 1), padded & _SIEVE)


@compiled
def _census(data: np.ndarray, separator: int) -> tuple[uint32, uint32, uint32]:
    """Counts line feeds, separators, and quotes, spaces, control codes and bytes beyond ASCII."""
    feeds = separators = others = uint32(0)
    for at in range(len(data)):
        byte = data[at]
        feed, parts = byte == _LINE_FEED, byte == np.uint8(separator)
        odd = (((byte <= 32) | (byte > 127)) & (not feed) & (not parts)) | (byte == _QUOTE)
        feeds, separators = uint32(feeds + feed), uint32(separators + parts)
        others = uint32(others + odd)
    return feeds, separators, others


@compiled
def _split(data: np.ndarray, separator: int, columns: int, starts: np.ndarray) -> bool:
    """Fills `starts`, and says whether every line has that many columns."""
    starts[0], cell, whole = 0, uint64(1), len(data) // 64 * 64
    for at in range(0, whole, 64):
        ends = matches(data, at, separator) | matches(data, at, _LINE_FEED)
        while ends:
            starts[cell] = at + 1 + lowest_bit(ends)
            cell, ends = cell + uint64(1), ends & (ends - uint64(1))
    for at in range(whole, len(data)):
        starts[cell] = at + 1
        cell += uint64((data[at] == separator) | (data[at] == _LINE_FEED))
    even = starts[len(starts) - 2] == len(data)
    for at in range(columns, len(starts) - 1, columns):
        even &= data[starts[at] - 1] == _LINE_FEED
    return even


@compiled
def _copy_out(
    data: np.ndarray, starts: np.ndarray, chosen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Some cells as Arrow holds them: their bounds, and their bytes end to end."""
    bounds = np.zeros(len(chosen) + 1, np.int64)
    for n, cell in enumerate(chosen):
        bounds[n + 1] = bounds[n] + starts[cell + 1] - starts[cell] - 1
    text = np.empty(bounds[-1], np.uint8)
    for n, cell in enumerate(chosen):
        for at in range(bounds[n + 1] - bounds[n]):
            text[bounds[n] + at] = data[starts[cell] + at]
    return bounds, text


@compiled
def _read_bits(
    data: np.ndarray,
    starts: np.ndarray,
    firsts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> bool:
    plain = True
    for row in range(len(firsts)):
        cell = firsts[row] + columns[0]
        values[row] = digit = np.int64(data[starts[cell]]) - _ZERO
        plain &= (starts[cell + uint64(1)] - starts[cell] == 2) & (digit >> 1 == 0)
    return plain


@compiled
def _read_keys(
    data: np.ndarray,
    starts: np.ndarray,
    firsts: np.ndarray,
    columns: np.ndarray,
    marks: np.ndarray,
    sieve: np.ndarray,
    keys: np.ndarray,
    missing: np.ndarray,
) -> np.ndarray:
    """Marks the columns in which some id is a word: not an integer, and not missing."""
    words = np.zeros(len(columns), np.bool_)
    for row in range(len(firsts)):
        for at in range(len(columns)):
            cell = firsts[row] + columns[at]
            start, stop = np.int64(starts[cell]), np.int64(starts[cell + uint64(1)]) - 1
            key, absent = uint64(0), start == stop
            if stop - start < 8 and start + 8 <= len(data):
                is_count, count = _count(data, start, stop)
                if is_count & ((data[uint64(start)] != _ZERO) | (stop - start == 1)):
                    keys[row, at], missing[row, at] = count, absent
                    continue
            if not absent:
                hashed, key = cells.key_of(data, start, stop)
                if hashed and sieve[key & uint64(_SIEVE)]:
                    for mark in range(marks.shape[1]):
                        absent |= key == marks[at, mark]
                words[at] |= hashed and not absent
            keys[row, at], missing[row, at] = key, absent
    return words


@compiled
def _read_numbers(
    data: np.ndarray,
    starts: np.ndarray,
    firsts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> np.ndarray:
    """Reads cells like `-12` and `0.5`, and marks the columns that have any other kind."""
    others = np.zeros(len(columns), np.bool_)
    for row in range(len(firsts)):
        for at in range(len(columns)):
            cell = firsts[row] + columns[at]
            start, stop = np.int64(starts[cell]), np.int64(starts[cell + uint64(1)]) - 1
            if stop - start < 8 and start + 8 <= len(data):
                is_count, count = _count(data, start, stop)
                if is_count:
                    values[row, at] = count if start < stop else np.nan
                    continue
            negative = data[uint64(start)] == _MINUS
            whole, digits, decimals = 0, 0, 0
            for place in range(start + negative, stop):
                byte: Any = np.int64(data[uint64(place)])
                if _ZERO <= byte <= _NINE:
                    whole, digits = 10 * whole + byte - _ZERO, digits + 1
                elif byte == _POINT and digits and not decimals:
                    decimals = int(stop - place - 1)
                else:
                    others[at] = True
            if digits > _EXACT_DIGITS or decimals > digits or (negative and not digits):
                others[at] = True
            else:
                # Both are exact, so their quotient is rounded as a parser would round it.
                value = whole / _POWERS[decimals] if digits else np.nan
                values[row, at] = -value if negative else value
    return others


@inlined
def _count(data: np.ndarray, start: int, stop: int) -> tuple[bool, int]:
    """Whether up to seven bytes are all digits, and their value, with no branch on how many."""
    word = word_at(data, start, 8) ^ (_EACH_BYTE * uint64(_ZERO))
    word = word << uint64(8 * (7 - (stop - start))) << uint64(8)
    above_nine = (word + _EACH_BYTE * uint64(0x80 - 10)) & (_EACH_BYTE * uint64(0x80))
    word = (word * uint64(10) + (word >> uint64(8))) & uint64(0x00FF00FF00FF00FF)
    word = (word * uint64(100) + (word >> uint64(16))) & uint64(0x0000FFFF0000FFFF)
    word = (word * uint64(10_000) + (word >> uint64(32))) & uint64(0xFFFFFFFF)
    return above_nine == 0, int(word)
