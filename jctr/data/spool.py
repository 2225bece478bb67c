"""Keeps arrays for later: in host memory up to a bound, and then in temporary files."""

import contextlib
import dataclasses
import math
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jctr.errors import Error


class Spool:
    """An array's room comes free when nothing refers to it any more. Threads may share a spool."""

    def __init__(self, memory: float = math.inf, folder: Path | None = None) -> None:
        self.memory, self.folder = memory, folder
        self._used, self._lock = 0, threading.RLock()

    def file(self, share: float) -> "SpoolFile | None":
        """A file that may take that share of the disk's free space. It is made when first used."""
        return None if self.folder is None else SpoolFile(self.folder, share)

    def keep(self, arrays: Sequence[np.ndarray], file: "SpoolFile | None") -> list[Any] | None:
        """The arrays, or stand-ins whose slices are read from `file`. None if there is no room."""
        with self._lock:
            if self._used + sum(array.nbytes for array in arrays) <= self.memory:
                for array in arrays:
                    self._take(array.nbytes)
                    weakref.finalize(array, self._take, -array.nbytes)
                return list(arrays)
        return file.write(arrays) if file else None

    def _take(self, size: int) -> None:
        with self._lock:
            self._used += size


class SpoolFile:
    """It has no name, so no one else can read it, and it goes when the process does."""

    def __init__(self, folder: Path, share: float) -> None:
        self._folder, self._share, self._lock = folder, share, threading.Lock()
        self._file: Any = None
        self._size = self._room = 0

    def write(self, arrays: Sequence[np.ndarray]) -> list[Any] | None:
        with self._lock, contextlib.suppress(OSError):
            if self._file is None:
                self._folder.mkdir(parents=True, exist_ok=True)
                self._room = int(self._share * shutil.disk_usage(self._folder).free)
                self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            if self._size + sum(array.nbytes for array in arrays) <= self._room:
                self._file.seek(self._size)
                return [self._append(np.ascontiguousarray(array)) for array in arrays]
        return None

    def read(self, offset: int, array: np.ndarray) -> np.ndarray:
        try:
            if array.size and os.preadv(self._file.fileno(), [array.data], offset) < array.nbytes:
                raise OSError("the file is cut short")
        except OSError as error:
            raise Error(f"Rows kept in {self._folder} can't be read: {error}.") from None
        return array

    def _append(self, array: np.ndarray) -> "Spooled":
        self._file.write(array.reshape(-1).data)
        self._file.flush()
        self._size += array.nbytes
        return Spooled(self, self._size - array.nbytes, array.shape, array.dtype)


@dataclasses.dataclass(frozen=True)
class Spooled:
    """An array in a file. A slice of its first axis is an ordinary array."""

    file: SpoolFile
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        offset = self.offset + start * math.prod(self.shape[1:]) * self.dtype.itemsize
        return self.file.read(offset, np.empty((stop - start, *self.shape[1:]), self.dtype))
