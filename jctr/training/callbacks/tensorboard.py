"""A run's history as a TensorBoard event file.

The file is TFRecord framing around `Event` protobufs. Scalars need five of their fields, which is
less to write out than a dependency on TensorBoard would be to install.
"""

import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jctr._util import atomic

FILE_NAME = "events.out.tfevents.jctr"

_WALL_TIME = slice(12, 21)
"""Where it lies in a record: after the length and its checksum."""
_CHECKSUM_BYTES = 4


def write_events(folder: Path, history: Sequence[Mapping[str, Any]]) -> None:
    """Makes the event file in `folder` hold exactly `history`, each number a scalar.

    Call it with the whole history, as often as that changes. Records that are already there stay
    as they are and new ones are appended, which is what a running TensorBoard can follow.
    """
    events = [_field(3, b"brain.Event:2"), *map(_event, history)]
    with atomic.writing(path := folder / FILE_NAME):
        folder.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            file.seek(0)
            for event in events:
                start, size = file.tell(), _WALL_TIME.stop + len(event) + _CHECKSUM_BYTES
                stored = file.read(size)
                if len(stored) < size or stored[_WALL_TIME.stop : -_CHECKSUM_BYTES] != event:
                    file.truncate(start)
                    file.write(_record(b"\x09" + struct.pack("<d", time.time()) + event))
                    file.seek(start + size)
            file.truncate(file.tell())


def _event(record: Mapping[str, Any]) -> bytes:
    """An `Event` without its wall time: the step, and a `Summary` of tags and simple values."""
    values = (
        _field(1, _field(1, tag.encode()) + b"\x15" + struct.pack("<f", value))
        for tag, value in _scalars({key: record[key] for key in record if key != "step"})
    )
    return b"\x10" + _varint(record["step"]) + _field(5, b"".join(values))


def _scalars(record: Mapping[str, Any], within: str = "") -> Iterator[tuple[str, float]]:
    """Numbers by path, such as `valid/auc`. Those outside any section belong to `train`."""
    for key, value in record.items():
        if isinstance(value, Mapping):
            yield from _scalars(value, f"{within}{key}/")
        elif isinstance(value, int | float):
            yield f"{within or 'train/'}{key}", value


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    rest = value >> 7
    return bytes([value & 0x7F | 0x80]) + _varint(rest) if rest else bytes([value])


def _record(event: bytes) -> bytes:
    length = struct.pack("<Q", len(event))
    return length + _checksum(length) + event + _checksum(event)


def _checksum(data: bytes) -> bytes:
    """TFRecord's masked CRC-32C."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
