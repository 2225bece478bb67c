"""Which rows make up each batch of an epoch, worked out from the sizes of the chunks alone.

Chunks are read a window at a time, and every batch draws on all the chunks of its window in
proportion. With each chunk shuffled, that mixes the whole window while copying only runs of rows.
"""

import bisect
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

WINDOW_ROWS = 1 << 20
WINDOW_CHUNKS = 256
_BLOCKS_IN_A_BATCH = 512
_MOST_BLOCK_ROWS = 64


def block_rows(rows: int, batch_size: int) -> int:
    """How many neighbours the shuffle of a split moves as one. Picking single rows out of memory
    takes three times as long as copying runs, which only a long file in large batches notices."""
    wanted = min(batch_size // _BLOCKS_IN_A_BATCH, _MOST_BLOCK_ROWS)
    return max(wanted, 1) if rows > WINDOW_ROWS else 1


class Run(NamedTuple):
    chunk: int
    start: int
    stop: int


@dataclasses.dataclass(frozen=True)
class Schedule:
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
        """The batches from `first_batch` on: `size` full ones from each multiple of it, or one."""
        batch = first_batch
        while batch < len(self):
            rows = self._first_row(batch + size) - self._first_row(batch)
            count = size if batch % size == 0 and rows == size * self.batch_size else 1
            yield range(batch, batch + count)
            batch += count

    def first_chunk(self, batch: int) -> int:
        """No chunk before this one is used by `batch` or any later batch."""
        return self.windows[self._window_at(self._first_row(batch))].start

    def runs(self, batch: int, share: range) -> list[Run]:
        """The rows of `batch` whose places in it are in `share`."""
        if share.start == 0 and share.stop >= self.batch_size:
            return self._all_runs(batch)
        runs, place = [], 0
        for chunk, start, stop in self._all_runs(batch):
            low, high = max(share.start - place, 0), min(share.stop - place, stop - start)
            if low < high:
                runs.append(Run(chunk, start + low, start + high))
            place += stop - start
        return runs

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
            pending = (pending - settled) | {run.chunk for run in self.runs(batch, share)}
        yield from sorted(pending)

    def _first_row(self, batch: int) -> int:
        return min(max(batch * self.batch_size - self.shortfall, 0), self.starts[-1])

    def _window_at(self, row: int) -> int:
        return bisect.bisect_right(self.starts, row) - 1

    def _all_runs(self, batch: int) -> list[Run]:
        """A batch's runs, in the order of where their chunks lie in their windows.

        A place in the batch then draws on the same few chunks throughout a window, even in a batch
        that spans two, so a process need only parse the chunks of its own places.
        """
        low, high = self._first_row(batch), self._first_row(batch + 1)
        placed = []
        for window in range(self._window_at(low), self._window_at(high - 1) + 1):
            rows, earlier = self.starts[window + 1] - self.starts[window], 0
            before, after = self._drawn(window, low), self._drawn(window, high)
            for chunk, start, stop in zip(self.windows[window], before, after, strict=True):
                if start < stop:
                    placed.append((earlier / rows, Run(chunk, start, stop)))
                earlier += self.sizes[chunk]
        return [run for _, run in sorted(placed)]

    def _drawn(self, window: int, row: int) -> Iterator[int]:
        """How many rows each chunk of a window has given by the time the epoch reaches `row`."""
        left = self.starts[window + 1] - self.starts[window]
        drawn = min(max(row - self.starts[window], 0), left)
        for chunk in self.windows[window]:
            own = drawn * self.sizes[chunk] // left
            yield own
            drawn, left = drawn - own, left - self.sizes[chunk]
