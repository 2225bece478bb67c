"""Reads Norm records that have one key in each slot, as most do, at twice the general speed.

Record types give the loops fixed lengths, and each piece of the file is checked and taken apart
while it is still in the processor's cache.
"""

from typing import Any

import numpy as np
from numpy import uint64

from jctr._util import buffers
from jctr._util.loops import compiled
from jctr.data.io import base
from jctr.data.io.hugectr.norm_index import Span
from jctr.data.io.hugectr.norm_records import FRAME_BYTES, Header
from jctr.data.io.samples import Samples

_MANY = 8192
"""So many records are worth a loop that is compiled for their very layout."""
_PIECE_BYTES = 2 << 20


def read(path: str, span: Span, header: Header, key_type: np.dtype) -> Samples | None:
    """None unless the span is many sound records of that kind."""
    size, rows = header.record_size(key_type.itemsize), span.rows
    if rows < _MANY or rows * size != span.size or not header.slots:
        return None
    frame, parts = _record_types(header, key_type)
    labels, dense = (buffers.empty((rows, n), np.uint32) for n in (header.labels, header.dense))
    keys = buffers.empty((rows, header.slots * key_type.itemsize // 4), np.uint32)
    done = 0
    for piece in base.pieces(path, span.offset, span.size, max(_PIECE_BYTES // size, 1) * size):
        if header.summed and not _frames_hold(piece.view(frame)):
            return None
        if not _unpack(piece.view(parts), labels[done:], dense[done:], keys[done:].ravel()):
            return None
        done += len(piece) // size
    return Samples(labels.view(np.float32), dense.view(np.float32), keys.view(key_type))


def _record_types(header: Header, key_type: np.dtype) -> tuple[np.dtype, np.dtype]:
    """A record as the Sum check sees it, and as its values."""
    size, head = header.record_size(key_type.itemsize), 4 * header.summed
    floats = header.labels + header.dense

    def record(**fields: tuple[Any, int]) -> np.dtype:
        formats, offsets = zip(*fields.values(), strict=True)
        layout = {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size}
        return np.dtype(layout)  # type: ignore[call-overload]

    body, slots = ("u1", (size - FRAME_BYTES,)), ("<u4", (header.slots, 1 + key_type.itemsize // 4))
    return (
        record(length=("<i4", 0), body=(body, 4), check=("u1", size - 1)),
        record(floats=(("<u4", (floats,)), head), slots=(slots, head + 4 * floats)),
    )


@compiled
def _frames_hold(records: np.ndarray) -> bool:
    hold = True
    for record in records:
        total = np.uint8(0)
        for at in range(len(record.body)):
            total = np.uint8(total + record.body[at])
        hold &= (total == record.check) & (record.length == len(record.body))
    return hold


@compiled
def _unpack(records: np.ndarray, labels: np.ndarray, dense: np.ndarray, keys: np.ndarray) -> bool:
    """Fills the arrays, and says whether each slot did hold one key."""
    others = np.uint32(0)
    for row in range(len(records)):
        floats, slots = records[row].floats, records[row].slots
        for at in range(len(floats)):
            if at < labels.shape[1]:
                labels[row, at] = floats[at]
            else:
                dense[row, uint64(at - labels.shape[1])] = floats[at]
        words = slots.shape[1] - 1
        for slot in range(len(slots)):
            others |= slots[slot, 0] ^ np.uint32(1)
            for word in range(words):
                keys[uint64((row * len(slots) + slot) * words + word)] = slots[slot, 1 + word]
    return not others
