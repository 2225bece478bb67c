"""The bytes of a HugeCTR Norm file, read and written.

A file is a header, then records: float32 labels and dense values, and for each slot an int32 count
and that many keys. With the Sum check, the header and each record are framed by their length, as
int32, and the low byte of the sum of their bytes.
"""

import enum
import functools
import struct
from typing import Any, NamedTuple

import numpy as np
from numpy import int64, uint64

from jctr._util.loops import compiled, inlined, word_at
from jctr.data.io.samples import Samples

HEADER = struct.Struct("<5q24x")
"""error_check, number_of_records, label_dim, dense_dim, slot_num and three reserved words."""
FRAME_BYTES = 5
MAX_RECORD_BYTES = 16 << 20
_NEEDS_COUNTS = -1


class Header(NamedTuple):
    summed: bool
    rows: int
    labels: int
    dense: int
    slots: int

    @property
    def size(self) -> int:
        return HEADER.size + FRAME_BYTES * self.summed

    def record_size(self, slot_bytes: int) -> int:
        """The size of a record whose slots each have this many bytes of keys."""
        floats = self.labels + self.dense
        return FRAME_BYTES * self.summed + 4 * floats + (4 + slot_bytes) * self.slots

    def encode(self) -> bytes:
        payload = HEADER.pack(*self)
        if not self.summed:
            return payload
        return struct.pack("<i", len(payload)) + payload + bytes([sum(payload) % 256])


class Stop(enum.IntEnum):
    """Why decoding ended."""

    DONE = 0
    OUT_OF_BYTES = 1
    BAD_LENGTH = 2
    BAD_COUNT = 3
    BAD_SUM = 4


class Decoded(NamedTuple):
    samples: Samples
    """The records before the stop."""
    size: int
    """How many bytes those took."""
    lists: np.ndarray
    """Which slots didn't always hold one key."""
    stop: Stop
    place: int
    """The offset of what was wrong."""
    found: int
    expected: int


def decode(data: np.ndarray, header: Header, key_type: np.dtype, limit: int) -> Decoded:
    """Up to `limit` records from the start of `data`, which may hold any bytes at all."""
    room = min(limit, len(data) // header.record_size(0) + 1)
    labels, dense = (np.empty((room, width), np.uint32) for width in (header.labels, header.dense))
    fill = functools.partial(_decode, data, header.summed, labels, dense)
    # Most data has one key a slot, and fresh memory for more would cost as much as decoding does.
    keys, counts = np.empty(room * header.slots, key_type), np.ones((0, header.slots), np.int32)
    rows, size, filled, stop, *fault = fill(keys, counts)
    if listed := stop == _NEEDS_COUNTS:
        keys = np.empty(len(data) // key_type.itemsize, key_type)
        counts = np.ones((room, header.slots), np.int32)
        rows, size, filled, stop, *fault = fill(keys, counts)
    floats = labels[:rows].view(np.float32), dense[:rows].view(np.float32)
    if listed:
        samples = Samples(*floats, keys[:filled], counts[:rows])
    else:
        samples = Samples(*floats, keys[:filled].reshape(rows, header.slots))
    return Decoded(samples, size, (counts[:rows] != 1).any(axis=0), Stop(stop), *fault)


def encode(samples: Samples, *, summed: bool) -> np.ndarray:
    """The records of samples whose keys are of one of the two key types."""
    floats = np.concatenate([samples.labels, samples.dense], axis=1).astype("<f4", order="C")
    keys = np.ascontiguousarray(samples.keys).reshape(-1)
    counts = np.ascontiguousarray(samples.lengths, "<i4")
    size = floats.nbytes + counts.nbytes + keys.nbytes + FRAME_BYTES * summed * len(samples)
    data = np.empty(size, np.uint8)
    _encode(floats.view(np.uint8), counts, keys.view(np.uint8), keys.itemsize, summed, data)
    return data


@inlined
def _sum(data: np.ndarray, start: int, stop: int) -> int64:
    total = np.uint8(0)
    for at in range(uint64(start), uint64(stop)):
        total = np.uint8(total + data[at])
    return int64(total)


@compiled
def _decode(
    data: np.ndarray,
    summed: bool,
    labels: np.ndarray,
    dense: np.ndarray,
    keys: np.ndarray,
    counts: np.ndarray,
) -> tuple[Any, ...]:
    """Fills the arrays, and returns the rows, bytes and keys done, then why and where it stopped.

    `end` is where the record would end if its remaining slots were empty. Nothing is read until
    `end` is known to lie within the data.
    """
    width, head, tail = keys.itemsize, 4 if summed else 0, 1 if summed else 0
    shortest = head + 4 * (labels.shape[1] + dense.shape[1] + counts.shape[1]) + tail
    start = done = 0
    for row in range(len(labels)):
        at, end, filled = start + head, start + shortest, done
        if end > len(data):
            return row, start, done, Stop.OUT_OF_BYTES.value, start, 0, 0
        for column in range(labels.shape[1]):
            labels[row, column], at = word_at(data, at, 4), at + 4
        for column in range(dense.shape[1]):
            dense[row, column], at = word_at(data, at, 4), at + 4
        for slot in range(counts.shape[1]):
            count: Any = int64(np.int32(word_at(data, at, 4)))
            if count == 1 and end + width <= len(data):  # predicted, so loads needn't wait on it
                keys[uint64(filled)] = _key(data, at + 4, width)
                at, end, filled = at + 4 + width, end + width, filled + 1
                continue
            end += count * width
            if count < 0 or end - start > MAX_RECORD_BYTES:
                return row, start, done, Stop.BAD_COUNT.value, at, count, slot
            if end > len(data):
                return row, start, done, Stop.OUT_OF_BYTES.value, start, 0, 0
            if len(counts) == 0:
                return row, start, done, _NEEDS_COUNTS, at, 0, 0
            for item in range(count):
                keys[uint64(filled + item)] = _key(data, at + 4 + item * width, width)
            counts[row, slot] = count
            at, filled = at + 4 + count * width, filled + count
        if summed:
            stated, length = int64(np.int32(word_at(data, start, 4))), at - start - head
            if stated != length:
                return row, start, done, Stop.BAD_LENGTH.value, start, stated, length
            check, total = int64(data[at]), _sum(data, start + head, at)
            if check != total:
                return row, start, done, Stop.BAD_SUM.value, at, check, total
        start, done = end, filled
    return len(labels), start, done, Stop.DONE.value, start, 0, 0


@inlined
def _key(data: np.ndarray, at: int, width: int) -> uint64:
    return word_at(data, at, 8) if width == 8 else word_at(data, at, 4)


@compiled
def _put_word(data: np.ndarray, at: int, word: int) -> None:
    for byte in range(4):
        data[at + byte] = (word >> 8 * byte) & 255


@compiled
def _encode(
    floats: np.ndarray,
    counts: np.ndarray,
    keys: np.ndarray,
    width: int,
    summed: bool,
    data: np.ndarray,
) -> None:
    at = taken = 0
    for row in range(len(floats)):
        at = start = at + 4 if summed else at
        for byte in floats[row]:
            data[at], at = byte, at + 1
        for count in counts[row]:
            _put_word(data, at, count)
            for byte in range(count * width):
                data[at + 4 + byte] = keys[taken + byte]
            at, taken = at + 4 + count * width, taken + count * width
        if summed:
            _put_word(data, start - 4, at - start)
            data[at], at = _sum(data, start, at), at + 1
