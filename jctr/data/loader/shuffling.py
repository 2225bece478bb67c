"""Shuffles a split of any size, while reading it only in runs of rows.

The split is cut into shards, and each is shuffled once, before it is kept. An epoch is a series of
windows. A window takes an equal part of every shard, so that it is a fair sample of the split
however that was sorted, and is then shuffled in memory.
"""

import functools
from collections.abc import Generator, Iterable, Iterator, Sequence

import numpy as np

from jctr._util import threads
from jctr.data.batch import Batch, Shuffled, concatenated, join, shuffled, sliced

WINDOW_ROWS = 1 << 20
SHARD_ROWS = 1 << 18


def shards(chunks: Iterable[Batch], cores: int) -> Generator[Batch, None, None]:
    """The rows of the chunks, in shuffled shards. These depend on no seed, so runs share them."""

    def shard(number: int, parts: list[Batch]) -> Batch:
        rows = shuffled(concatenated(parts), np.random.default_rng(number))
        return join({0: rows}, np.array([(0, 0, len(rows.order))]), len(rows.order))

    def groups() -> Iterator[list[Batch]]:
        parts: list[Batch] = []
        for chunk in chunks:
            if sum(len(part.weights) for part in [*parts, chunk]) > SHARD_ROWS and parts:
                yield parts
                parts = []
            parts.append(chunk)
        yield parts

    tasks = (functools.partial(shard, *numbered) for numbered in enumerate(groups()))
    return threads.run_ahead(tasks, threads=cores, ahead=cores)


class Windows:
    """The windows of one epoch. A split that fits in one is a single shard, in any order."""

    def __init__(self, shards: Sequence[Batch], seed: int, epoch: int) -> None:
        self._shards, self._seed = shards, [seed, epoch]
        self._rows = np.array([len(shard.weights) for shard in shards])
        self._count = -(-int(self._rows.sum()) // WINDOW_ROWS)
        # Each epoch pairs other parts of the shards.
        rng = np.random.default_rng([*self._seed, 0])
        self._turns = rng.integers(self._count, size=len(shards))
        self.sizes = [int(np.diff(self._parts(number)).sum()) for number in range(self._count)]

    def read(self, first: int) -> Generator[Shuffled, None, None]:
        tasks = (functools.partial(self._window, number) for number in range(first, self._count))
        count = max(threads.cores() // 4, 2)
        return threads.run_ahead(tasks, threads=count, ahead=count)

    def _parts(self, window: int) -> np.ndarray:
        """For each shard, the start and stop of the rows that a window takes."""
        part = (window + self._turns) % self._count
        return (self._rows * np.stack([part, part + 1]) // self._count).T

    def _window(self, number: int) -> Shuffled:
        rows = concatenated(map(sliced, self._shards, *self._parts(number).T.tolist()))
        return shuffled(rows, np.random.default_rng([*self._seed, 1, number]))
