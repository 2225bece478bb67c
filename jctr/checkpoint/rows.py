"""An array of a table's size as chunks of rows, each of which is read only when it is needed.

The rows may lie on devices, in host memory or in files. Whatever copies a table takes it in this
form, and so holds no more than a few chunks at a time.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import jax
import numpy as np

from jctr._util import threads

T = TypeVar("T")

CHUNK_BYTES = 2 << 20
_TIMES_ON_A_GPU = 8
"""Its copies would be over sooner than Python could start the next."""
_LEAST_WIDTH = 16
"""A narrower row still has its number and its address."""
_CHUNKS_A_THREAD = 32
"""So that the chunks under way are a small share of all."""

Numbers = range | np.ndarray


class Chunk(NamedTuple):
    numbers: Numbers
    """Which rows it holds. No other chunk of its array has any of them."""
    read: Callable[[], np.ndarray]
    collective: bool = False
    """Whether every process must read it, and in the same turn."""


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """Its chunks may leave rows out, such as those that other processes hold."""

    shape: tuple[int, int]
    dtype: np.dtype
    chunks: Sequence[Chunk] = ()

    @classmethod
    def of(cls, array: "np.ndarray | Rows") -> "Rows":
        if isinstance(array, Rows):
            return array
        rows = cls((len(array), array.shape[1]), array.dtype)
        return rows.with_rows(range(len(array)), array.__getitem__)

    def with_rows(
        self, numbers: Numbers, read: Callable[[slice], np.ndarray], *, collective: bool = False
    ) -> Self:
        """With more chunks. `read` gives the values of a slice of `numbers`."""
        size = chunk_rows(self.shape[1])
        cuts = (slice(at, min(at + size, len(numbers))) for at in range(0, len(numbers), size))
        return self.with_chunks(
            Chunk(numbers[cut], functools.partial(read, cut), collective) for cut in cuts
        )

    def with_chunks(self, chunks: Iterable[Chunk]) -> Self:
        return dataclasses.replace(self, chunks=(*self.chunks, *chunks))

    def renumbered(self, numbers: np.ndarray, count: int) -> Self:
        """An array of `count` rows, in which row i has become `numbers[i]`, or is gone for -1."""

        def moved(chunk: Chunk) -> Chunk:
            kept = (new := numbers[index(chunk.numbers)]) >= 0
            if kept.all():
                return chunk._replace(numbers=_compact(new))
            return chunk._replace(numbers=new[kept], read=lambda: chunk.read()[kept])

        chunks = [chunk for chunk in map(moved, self.chunks) if len(chunk.numbers)]
        return dataclasses.replace(self, shape=(count, self.shape[1]), chunks=chunks)

    def only(self, chosen: np.ndarray) -> Self:
        """The rows of a mask."""
        return self.renumbered(
            np.where(chosen, np.cumsum(chosen, dtype=np.int32) - 1, -1), int(chosen.sum())
        )

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, numbers: np.ndarray) -> np.ndarray:
        """This reads each chunk that holds any of them."""
        chosen = np.zeros(len(self), bool)
        chosen[numbers] = True
        return np.asarray(self.only(chosen))[np.unique(numbers, return_inverse=True)[1]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if sum(len(chunk.numbers) for chunk in self.chunks) != len(self):
            raise ValueError("Some of these rows lie elsewhere.")
        whole = np.empty(self.shape, dtype or self.dtype)
        for chunk, values in zip(self.chunks, read_all(self.chunks), strict=True):
            whole[index(chunk.numbers)] = values
        return whole


def chunk_rows(width: int) -> int:
    size = CHUNK_BYTES * (_TIMES_ON_A_GPU if jax.default_backend() == "gpu" else 1)
    return max(size // (4 * max(width, _LEAST_WIDTH)), 1)


def index(numbers: Numbers) -> slice | np.ndarray:
    if isinstance(numbers, range):
        return slice(numbers.start, numbers.stop, numbers.step)
    return numbers


def listed(numbers: Numbers) -> np.ndarray:
    return np.r_[index(numbers)]


def map_chunks(work: Callable[[int], T], chunks: Sequence[Chunk]) -> Iterator[T]:
    """`work` for the place of each chunk in order, on several threads unless any is collective."""
    places = range(len(chunks))
    if any(chunk.collective for chunk in chunks):
        return map(work, places)
    count = min(1 + len(chunks) // _CHUNKS_A_THREAD, threads.cores())
    tasks = (functools.partial(work, at) for at in places)
    return threads.run_ahead(tasks, threads=count, ahead=count + 1)


def read_all(chunks: Sequence[Chunk]) -> Iterator[np.ndarray]:
    return map_chunks(lambda at: chunks[at].read(), chunks)


def copied(arrays: Sequence[Rows]) -> list[Rows]:
    """The same rows in host memory, whatever becomes of the place that they were read from."""
    owned = [(rows, chunk) for rows in arrays for chunk in rows.chunks]
    sizes = [len(chunk.numbers) * rows.shape[1] * rows.dtype.itemsize for rows, chunk in owned]
    starts = np.cumsum([0, *(size + -size % 64 for size in sizes)])
    block = np.empty(starts[-1], np.uint8)  # an allocator would keep small ones once they are freed

    def copy(at: int) -> Chunk:
        rows, chunk = owned[at]
        room = np.ndarray((len(chunk.numbers), rows.shape[1]), rows.dtype, block, starts[at])
        room[:] = chunk.read()
        return Chunk(chunk.numbers, room.view)

    copies = map_chunks(copy, [chunk for _, chunk in owned])
    return [dataclasses.replace(r, chunks=[next(copies) for _ in r.chunks]) for r in arrays]


def _compact(numbers: np.ndarray) -> Numbers:
    """As a range, if they rise evenly."""
    steps = np.diff(numbers)
    if len(steps) and steps[0] > 0 and (steps == steps[0]).all():
        return range(numbers[0], numbers[-1] + 1, steps[0])
    return numbers
