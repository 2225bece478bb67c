"""Keeps encoded chunks on disk, so that later epochs and runs skip parsing and encoding."""

import contextlib
import dataclasses
import hashlib
import math
import os
import shutil
from pathlib import Path
from typing import Self

import numpy as np

from jctr._util import buffers
from jctr._util.atomic import atomic_file
from jctr._version import __version__
from jctr.data.batch import Batch, Lists
from jctr.data.config import DataConfig
from jctr.data.features.encoding import Encoding
from jctr.data.io.source import Chunk, Source
from jctr.errors import Error

MAX_DISK_SHARE = 0.25
"""How much the cache may take of the space that other files leave on its disk."""


@dataclasses.dataclass(frozen=True, eq=False)
class Cache:
    """The chunks of one split under one encoding. Any other has another folder."""

    folder: Path
    numbers: dict[tuple[int, int], int]
    """Each chunk's number in file order, by its part and its number there."""
    like: Batch
    max_row_bytes: float
    """A row's share of the room."""

    @classmethod
    def open(
        cls, root: Path, source: Source, config: DataConfig, encoding: Encoding
    ) -> Self | None:
        """None for data that isn't in local files, whose changes couldn't be noticed."""
        digest = hashlib.sha256(f"{__version__} {source.fingerprint()}".encode())
        try:
            for file in source.files:
                stat = Path(file.name).stat()
                digest.update(f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}".encode())
            reading = config.model_dump_json(exclude={"train", "valid", "test", "cache"})
            digest.update(f"{reading} {source.rows} {encoding.schema.model_dump_json()}".encode())
            for _, keys in sorted(encoding.vocabularies.items()):
                digest.update(keys.tobytes())
            (folder := root / "encoded" / digest.hexdigest()[:32]).mkdir(
                parents=True, exist_ok=True
            )
            folder.touch()
            like = encoding.no_rows()
            row_bytes = sum(array.itemsize * np.prod(array.shape[1:]) for array in _arrays(like))
            room = _make_room(
                folder, source.rows * (row_bytes + 4 * encoding.schema.list_ids_per_row)
            )
        except OSError:
            return None
        numbers = {(id(chunk.part), chunk.number): at for at, chunk in enumerate(source.chunks)}
        return cls(folder, numbers, like, room / source.rows)

    def read(self, chunk: Chunk) -> Batch:
        path = self._path(chunk)
        try:
            with path.open("rb", buffering=0) as file:
                data = buffers.empty((os.fstat(file.fileno()).st_size,), np.uint8)
                arrays = iter(_unpacked(data[: file.readinto(data.data)], _arrays(self.like)))
        except (OSError, ValueError):
            raise Error(
                f"The cache file {path} is damaged or gone. Remove {self.folder}."
            ) from None

        def filled(record: tuple) -> list:
            return [next(arrays) if isinstance(item, np.ndarray) else None for item in record]

        batch = Batch(*filled(self.like))
        return batch._replace(lists=self.like.lists and Lists(*filled(self.like.lists)))

    def has(self, chunk: Chunk) -> bool:
        return self._path(chunk).exists()

    def write(self, chunk: Chunk, rows: Batch) -> None:
        """Keeps a chunk if there is room. Training never fails for want of it."""
        if sum(array.nbytes for array in _arrays(rows)) > self.max_row_bytes * chunk.rows:
            return
        with (
            contextlib.suppress(Error),
            atomic_file(self._path(chunk)) as path,
            path.open("wb") as file,
        ):
            arrays = _arrays(rows)
            lengths = np.array([len(array) for array in arrays], np.int64)
            file.writelines(np.ascontiguousarray(array).data for array in (lengths, *arrays))

    def _path(self, chunk: Chunk) -> Path:
        return self.folder / f"{self.numbers[id(chunk.part), chunk.number]}.rows"


def _arrays(batch: Batch) -> list[np.ndarray]:
    return [item for item in (*batch, *(batch.lists or ())) if isinstance(item, np.ndarray)]


def _unpacked(data: np.ndarray, likes: list[np.ndarray]) -> list[np.ndarray]:
    """A file has each array's length, and then their items. Anything else is a `ValueError`."""
    lengths = np.frombuffer(data, np.int64, len(likes))
    arrays, offset = [], lengths.nbytes
    for like, length in zip(likes, lengths.tolist(), strict=True):
        shape = length, *like.shape[1:]
        size = like.itemsize * math.prod(shape)
        arrays.append(data[offset : offset + size].view(like.dtype).reshape(shape))
        offset += size
    if offset != len(data):
        raise ValueError
    return arrays


def _make_room(own: Path, wanted: float) -> float:
    """The room for an entry, once those used longest ago have gone to let `wanted` bytes in."""
    entries = sorted(
        own.parent.glob("[0-9a-f]" * len(own.name)), key=lambda entry: entry.stat().st_mtime
    )
    sizes = {entry: sum(file.stat().st_size for file in entry.glob("*.rows")) for entry in entries}
    room = MAX_DISK_SHARE * (shutil.disk_usage(own).free + sum(sizes.values()))
    others = [entry for entry in entries if entry != own]
    while others and wanted <= room < wanted + sum(map(sizes.__getitem__, others)):
        shutil.rmtree(others.pop(0), ignore_errors=True)
    return room - sum(map(sizes.__getitem__, others))
