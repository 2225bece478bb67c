"""Checks a Norm file's header, tells the width of its keys, and finds where its chunks lie."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jctr.data.config import NormLayout
from jctr.data.features.config import MAX_COLUMNS
from jctr.data.io import base
from jctr.data.io.hugectr import norm_records
from jctr.data.io.hugectr.norm_records import HEADER, Decoded, Header, Stop
from jctr.data.io.samples import KEY_TYPES
from jctr.errors import Error

FIRST_BYTES = 1 << 16
CHUNK_BYTES = 32 << 20
STEP_BYTES = 1 << 20
_FRAMED_HEADER = HEADER.size.to_bytes(4, "little")
_CHECKS = "None", "Sum"
_WHOLE = "Check that the file is whole."


class Span(NamedTuple):
    offset: int
    size: int
    first_row: int
    rows: int


@dataclasses.dataclass(frozen=True)
class Index:
    path: str
    header: Header
    key_type: str
    spans: tuple[Span, ...]
    lists: np.ndarray
    """Which slots don't always hold one key."""

    @property
    def has_keys(self) -> bool:
        """Without any, the file fits either key type."""
        return any(span.size > span.rows * self.header.record_size(0) for span in self.spans)


class _Fault(NamedTuple):
    progress: tuple[int, bool]
    """The records read, and whether the next one's frame fitted: most with the right key type."""
    error: Error


def looks_like_norm(head: bytes) -> bool:
    """Whether a file starts as a Norm header does, with either check."""
    return head.startswith((_FRAMED_HEADER + (1).to_bytes(8, "little"), bytes(8)))


def index(path: str, layout: NormLayout) -> Index:
    """The file doesn't record the width of its keys, so it is read with each."""
    with base.reading(path), base.open_seekable(path) as file:
        header = _expected(path, _header(path, file), layout)
        tried = {}
        for key_type in sorted(KEY_TYPES, key=lambda name: name != layout.key_type):
            tried[key_type] = found = _walk(path, file, header, key_type)
            if key_type == layout.key_type and isinstance(found, Index):
                return found
    fits = [found for found in tried.values() if isinstance(found, Index)]
    if not fits:
        faults = (found for found in tried.values() if isinstance(found, _Fault))
        raise max(faults, key=lambda fault: fault.progress).error
    if layout.key_type:
        raise Error(
            f"{path}, offset {header.size}: the key type is {fits[0].key_type}, but "
            f"{layout.key_type} was expected. Make all the files agree with each other, and with "
            "data.norm.key_type or a HugeCTR config's solver.input_key_type."
        )
    if len(fits) > 1 and fits[0].has_keys:
        raise Error(f"{path} can be read with I32 keys or with I64. Set data.norm.key_type.")
    return fits[0]


def error(path: str, decoded: Decoded, offset: int, first_row: int) -> Error:
    """Words what stopped the decoding of bytes that start at `offset`."""
    found, expected = decoded.found, decoded.expected
    problem = {
        Stop.DONE: "there are bytes after the last record that the header counts",
        Stop.OUT_OF_BYTES: "the file ends before this record does",
        Stop.BAD_LENGTH: f"the record's length is given as {found:,}, but it takes {expected:,}",
        Stop.BAD_COUNT: f"slot {expected + 1} claims {found:,} keys",
        Stop.BAD_SUM: f"the check byte is {found}, but the record sums to {expected}",
    }[decoded.stop]
    record = first_row + len(decoded.samples) + 1
    return Error(f"{path}, offset {offset + decoded.place}, record {record}: {problem}. {_WHOLE}")


def _header(path: str, file: pa.NativeFile) -> Header:
    data, size = file.read_at(HEADER.size + norm_records.FRAME_BYTES, 0), file.size()
    summed = data.startswith(_FRAMED_HEADER)
    start = 4 * summed
    if size < start + HEADER.size + summed:
        raise Error(f"{path}, offset {size}: the file ends within its header. {_WHOLE}")
    check, *sizes = HEADER.unpack_from(data, start)
    if check != summed:
        raise Error(
            f"{path}, offset {start}: error_check is {check}, where a Norm file that starts this "
            f"way has {summed:d}. Check that the file is whole, and that data.format is right."
        )
    if summed and data[-1] != (total := sum(data[start:-1]) % 256):
        raise Error(
            f"{path}, offset {len(data) - 1}: the header's check byte is {data[-1]}, but it sums "
            f"to {total}. {_WHOLE}"
        )
    header = Header(summed, *sizes)
    for at, name in enumerate(("label_dim", "dense_dim", "slot_num"), 2):
        if not (least := int(name == "label_dim")) <= header[at] <= MAX_COLUMNS:
            raise Error(
                f"{path}, offset {start + 8 * at}: {name} is {header[at]:,}, which is not from "
                f"{least} to {MAX_COLUMNS:,}. {_WHOLE}"
            )
    most = (size - header.size) // header.record_size(0)
    if not 0 <= header.rows <= most:
        raise Error(
            f"{path}, offset {start + 8}: number_of_records is {header.rows:,}, but the file ends "
            f"at offset {size}, with room for {most:,} at most. {_WHOLE}"
        )
    return header


def _expected(path: str, header: Header, layout: NormLayout) -> Header:
    """Checks the header against the layout, which as in HugeCTR may re-divide the floats."""
    if layout.labels and layout.dense == header.labels + header.dense - layout.labels:
        header = header._replace(labels=layout.labels, dense=layout.dense)
    fields = [
        (0, "error_check", _CHECKS[header.summed], layout.check),
        (2, "label_dim", header.labels, layout.labels),
        (3, "dense_dim", header.dense, layout.dense),
        (4, "slot_num", header.slots, layout.slots),
    ]
    for at, name, found, expected in fields:
        if expected not in (None, found):
            raise Error(
                f"{path}, offset {4 * header.summed + 8 * at}: {name} is {found}, but {expected} "
                "was expected. Make the config and all its files agree."
            )
    return header


def _walk(path: str, file: pa.NativeFile, header: Header, key_type: str) -> Index | _Fault:
    """Reads through the records, a step at a time so that they stay in the cache."""
    keys, end = KEY_TYPES[key_type], file.size()
    whole = Span(header.size, end - header.size, 0, header.rows)
    # HugeCTR's files are mostly one chunk with one key a slot, and need only a glance.
    plain = whole.size == header.rows * header.record_size(keys.itemsize)
    plain &= 0 < header.rows <= base.CHUNK_ROWS and whole.size <= CHUNK_BYTES
    spans, lists = [], np.zeros(header.slots, bool)
    start = offset = header.size
    first_row = row = 0
    step = FIRST_BYTES
    while True:
        data = np.frombuffer(file.read_at(min(step, end - offset), offset), np.uint8)
        limit = min(header.rows, first_row + base.CHUNK_ROWS) - row
        decoded = norm_records.decode(data, header, keys, limit)
        rows, lists = len(decoded.samples), lists | decoded.lists
        finished = row + rows == header.rows
        if finished:
            sound = offset + decoded.size == end
        else:
            more = decoded.stop == Stop.OUT_OF_BYTES and len(data) == step
            sound = more or decoded.stop == Stop.DONE
        if not sound:
            progress = row + rows, decoded.stop == Stop.BAD_SUM
            return _Fault(progress, error(path, decoded, offset, row))
        if plain and rows and not lists.any():
            return Index(path, header, key_type, (whole,), lists)
        row, offset = row + rows, offset + decoded.size
        if row > first_row and (rows == limit or offset - start >= CHUNK_BYTES):
            spans.append(Span(start, offset - start, first_row, row - first_row))
            start, first_row = offset, row
        if finished:
            return Index(path, header, key_type, tuple(spans), lists)
        step = STEP_BYTES if rows else 2 * step
