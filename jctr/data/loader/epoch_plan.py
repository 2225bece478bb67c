"""Which rows make up each batch of an epoch, worked out from the sizes of the chunks alone.

Chunks are read a window at a time, and every batch draws on all the chunks of its window in
proportion. With each chunk shuffled, that mixes the whole window while copying only runs of rows.
"""

import bisect
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from jctr._util.loops import compiled
from jctr.data.batch import Runs

WINDOW_ROWS = 1 << 20
WINDOW_CHUNKS = 256
_BLOCKS_IN_A_BATCH = 512
_MOST_BLOCK_ROWS = 64


def block_rows(rows: int, batch_size: int) -> int:
    """How many neighbours the shuffle of a split moves as one. Picking single rows out of memory
    takes three times as long as copying runs, which only a long file in large batches notices."""
    wanted = min(batch_size // _BLOCKS_IN_A_BATCH, _MOST_BLOCK_ROWS)
    return max(wanted, 1) if rows > WINDOW_ROWS else 1


@dataclasses.dataclass(frozen=True)
class EpochPlan:
    sizes: Sequence[int]
    batch_size: int
    windows: Sequence[range]
    starts: Sequence[int]
    """How many rows come before each window, and lastly how many there are in all."""
    shortfall: int
    """How many rows the first batch lacks. In file order it is the last batch that is short."""

    @classmethod
    def of(cls, sizes: Sequence[int], batch_size: int, *, mixed: bool) -> Self:
        """Without `mixed`, each chunk is a window, so rows keep their order."""
        windows, starts, first, rows = [], [0], 0, 0
        for stop, size in enumerate(sizes, 1):
            rows += size
            full = rows >= WINDOW_ROWS or stop - first == WINDOW_CHUNKS
            if full or not mixed or stop == len(sizes):
                windows.append(range(first, stop))
                starts.append(starts[-1] + rows)
                first, rows = stop, 0
        # A short batch takes a noisy step, which had better not be the last before an evaluation.
        return cls(sizes, batch_size, windows, starts, -starts[-1] % batch_size if mixed else 0)

    def __len__(self) -> int:
        return -(-self.starts[-1] // self.batch_size)

    def groups(self, first_batch: int, size: int) -> Iterator[range]:
        """The batches from `first_batch` on: in the groups of `size` that an epoch's full batches
        make, or else alone."""
        batch, first_full = first_batch, int(self.shortfall > 0)
        while batch < len(self):
            rows = self._first_row(batch + size) - self._first_row(batch)
            count = (
                size if (batch - first_full) % size == 0 and rows == size * self.batch_size else 1
            )
            yield range(batch, batch + count)
            batch += count

    def first_chunk(self, batch: int) -> int:
        """No chunk before this one is used by `batch` or any later batch."""
        return self.windows[self._window_at(self._first_row(batch))].start

    def runs(self, batches: range, share: range) -> Runs:
        """The rows of some batches whose places in them are in `share`.

        A batch takes chunks in the order of where they lie in their windows. A place in it then
        draws on the same few chunks throughout a window, even in a batch that spans two, so a
        process need only parse the chunks of its own places.
        """
        edges = np.array([self._first_row(batch) for batch in (*batches, batches.stop)])
        windows = range(self._window_at(edges[0]), self._window_at(edges[-1] - 1) + 1)
        places, drawn = zip(*(self._drawn(window, edges) for window in windows), strict=True)
        order = np.argsort(np.concatenate(places), kind="stable")
        taken = np.hstack(drawn)[:, order]
        starts, lengths = taken[:-1], taken[1:] - taken[:-1]
        before = lengths.cumsum(axis=1) - lengths
        runs = np.empty((*starts.shape, 3), np.int64)
        runs[..., 0] = self.windows[windows.start].start + order
        runs[..., 1] = starts + np.maximum(share.start - before, 0)
        runs[..., 2] = starts + np.minimum(share.stop - before, lengths)
        return runs[runs[..., 1] < runs[..., 2]]

    def chunks(self, first_batch: int, share: range) -> Iterator[int]:
        """The chunks, ascending, that `share` of the batches from `first_batch` on draws from."""
        if len(share) >= self.batch_size:
            yield from range(self.first_chunk(first_batch), len(self.sizes))
            return
        pending: set[int] = set()
        for batch in range(first_batch, len(self)):
            first = self.first_chunk(batch)
            settled = {chunk for chunk in pending if chunk < first}
            yield from sorted(settled)
            pending -= settled
            pending.update(self.runs(range(batch, batch + 1), share)[:, 0].tolist())
        yield from sorted(pending)

    def _first_row(self, batch: int) -> int:
        return min(max(batch * self.batch_size - self.shortfall, 0), self.starts[-1])

    def _window_at(self, row: int) -> int:
        return bisect.bisect_right(self.starts, row) - 1

    def _drawn(self, window: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each chunk starts in a window, as a share of it, and how many rows it has given by
        the time the epoch reaches each of `rows`."""
        chunks = self.windows[window]
        sizes = np.array(self.sizes[chunks.start : chunks.stop], np.int64)
        ends = sizes.cumsum()
        return (ends - sizes) / ends[-1], _in_proportion(sizes, rows - self.starts[window])


@compiled
def _in_proportion(sizes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    parts = np.empty((len(totals), len(sizes)), np.int64)
    for at, total in enumerate(totals):
        left = sizes.sum()
        wanted = min(max(total, 0), left)
        for chunk, size in enumerate(sizes):
            parts[at, chunk] = own = wanted * size // left
            wanted, left = wanted - own, left - size
    return parts
