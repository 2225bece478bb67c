"""Chunks of rows as plain bytes, end to end in a file for each process, with a checksum each.

Orbax takes an array whole, copies one that lies in host memory, and writes nothing that could be
mapped. These files are written and read a chunk at a time, and an export scores straight from them.
"""

import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from jctr.checkpoint import rows
from jctr.checkpoint.rows import Chunk, Rows
from jctr.errors import Error

_ALIGNMENT = 64

Entry = dict[str, Any]
"""As JSON, an array's `path`, `shape` and `dtype`, and the `numbers` and `values` of its `chunks`.
Values are a `_Block`, and so are numbers, unless they are a range's start, stop and step."""

Damaged = Callable[[str], Error]
"""From what was found to the error that says so."""


class _Block(NamedTuple):
    file: str
    offset: int
    size: int
    checksum: str


def write(path: Path, arrays: Mapping[tuple[str, ...], Rows]) -> list[Entry]:
    """Writes the chunks that this process has, each array's in their order."""
    chunks = [chunk for array in arrays.values() for chunk in array.chunks]
    summed = rows.map_chunks(lambda at: _summed(chunks[at].read()), chunks)
    with path.open("wb") as file:

        def appended(data: np.ndarray, checksum: str) -> _Block:
            file.write(data.data)
            return _Block(path.name, file.tell() - len(data), len(data), checksum)

        def described(numbers: rows.Numbers) -> Any:
            if isinstance(numbers, range):
                return numbers.start, numbers.stop, numbers.step
            return appended(*_summed(numbers.astype("<i8")))

        def entry(name: tuple[str, ...], array: Rows) -> Entry:
            numbers = [described(chunk.numbers) for chunk in array.chunks]
            file.write(bytes(-file.tell() % _ALIGNMENT))
            own = [{"numbers": each, "values": appended(*next(summed))} for each in numbers]
            return {"path": name, "shape": array.shape, "dtype": str(array.dtype), "chunks": own}

        entries = [entry(*item) for item in arrays.items()]
        file.flush()
        os.fsync(file.fileno())
    return entries


def merged(by_process: Sequence[Sequence[Entry]]) -> list[Entry]:
    return [
        alike[0] | {"chunks": [chunk for entry in alike for chunk in entry["chunks"]]}
        for alike in zip(*by_process, strict=True)
    ]


def opened(folder: Path, entry: Entry, damaged: Damaged) -> Rows:
    """An array, each of whose chunks is checked as it is read."""
    (count, width), dtype = entry["shape"], np.dtype(entry["dtype"])

    def read(block: _Block, dtype: np.dtype, *shape: int) -> np.ndarray:
        place = f"the chunk of {'/'.join(entry['path'])} at byte {block.offset:,} of {block.file}"
        try:
            data = np.fromfile(folder / block.file, np.uint8, block.size, offset=block.offset)
        except OSError as error:
            raise damaged(f"{place} can't be read ({error.strerror})") from None
        if _summed(data)[1] != block.checksum:
            raise damaged(f"{place} is not as it was written")
        return data.view(dtype).reshape(shape)

    def chunk(numbers: list[Any], values: list[Any]) -> Chunk:
        own = range(*numbers) if len(numbers) == 3 else read(_Block(*numbers), np.dtype("<i8"), -1)
        return Chunk(own, functools.partial(read, _Block(*values), dtype, len(own), width))

    return Rows((count, width), dtype, [chunk(**each) for each in entry["chunks"]])


def mapped(folder: Path, entries: Sequence[Entry]) -> dict[tuple[str, ...], np.ndarray]:
    """Views of arrays that one process wrote in order. Nothing is checked."""
    firsts = [_Block(*entry["chunks"][0]["values"]) for entry in entries]
    files = {name: np.memmap(folder / name, np.uint8, "r") for name in {b.file for b in firsts}}

    def view(entry: Entry, first: _Block) -> np.ndarray:
        count = math.prod(entry["shape"])
        flat = np.frombuffer(files[first.file], entry["dtype"], count, first.offset)
        return flat.reshape(entry["shape"])

    return {tuple(e["path"]): view(e, first) for e, first in zip(entries, firsts, strict=True)}


def _summed(array: np.ndarray) -> tuple[np.ndarray, str]:
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return data, xxhash.xxh3_64(data.data).hexdigest()
