"""Which rows make up each batch of an epoch, worked out from the sizes of its chunks alone."""

import bisect
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from jctr.data.batch import Runs


@dataclasses.dataclass(frozen=True)
class EpochPlan:
    starts: Sequence[int]
    """How many rows come before each chunk, and lastly how many there are in all."""
    batch_size: int
    shortfall: int
    """How many rows the first batch lacks. In file order it is the last batch that is short."""

    @classmethod
    def of(cls, sizes: Sequence[int], batch_size: int, *, mixed: bool) -> Self:
        starts = [0, *itertools.accumulate(sizes)]
        # A short batch takes a noisy step, which had better not be the last before an evaluation.
        return cls(starts, batch_size, -starts[-1] % batch_size if mixed else 0)

    def __len__(self) -> int:
        return -(-self.starts[-1] // self.batch_size)

    def groups(self, first_batch: int, size: int) -> Iterator[range]:
        """The batches from `first_batch` on: in the groups of `size` that an epoch's full batches
        make, or else alone."""
        batch, first_full = first_batch, int(self.shortfall > 0)
        while batch < len(self):
            rows = self._first_row(batch + size) - self._first_row(batch)
            starts_a_group = (batch - first_full) % size == 0
            count = size if starts_a_group and rows == size * self.batch_size else 1
            yield range(batch, batch + count)
            batch += count

    def first_chunk(self, batch: int) -> int:
        """No chunk before this one is used by `batch` or any later batch."""
        return self._chunk_at(self._first_row(batch))

    def runs(self, batches: range, share: range) -> Runs:
        """The rows of some batches whose places in them are in `share`."""
        runs = []
        for batch in batches:
            first, end = self._first_row(batch), self._first_row(batch + 1)
            row, end = first + share.start, min(first + share.stop, end)
            while row < end:
                start, stop = self.starts[(chunk := self._chunk_at(row)) : chunk + 2]
                runs.append((chunk, row - start, min(stop, end) - start))
                row = stop
        return np.array(runs, np.int64).reshape(-1, 3)

    def _first_row(self, batch: int) -> int:
        return min(max(batch * self.batch_size - self.shortfall, 0), self.starts[-1])

    def _chunk_at(self, row: int) -> int:
        return bisect.bisect_right(self.starts, row) - 1
