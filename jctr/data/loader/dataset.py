"""Streams encoded batches. Batch k of an epoch depends only on the data, the seed and k."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import TypeVar

import numpy as np

from jctr._util import threads
from jctr.data.batch import Batch, Runs, Shuffled, concatenated, cut_lists, join, shuffled, stacked
from jctr.data.features.encoding import Encoding
from jctr.data.io.block import Block
from jctr.data.io.source import Source
from jctr.data.loader.cache import Cache
from jctr.data.loader.epoch_plan import WINDOW_ROWS, EpochPlan, block_rows
from jctr.errors import Error, suggest

T = TypeVar("T")
_Rows = Batch | Shuffled


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Dataset:
    """Named splits and their encoding. Only `train` is shuffled."""

    encoding: Encoding
    splits: Mapping[str, Source] = dataclasses.field(repr=False)
    batch_size: int
    seed: int | None = None
    """None keeps the order of the files."""
    labelled: bool = True
    negative_sampling: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """For the splits that have lost some of their negatives, the share that is left."""
    devices: int = 1
    """How many devices share a batch, which is padded to a multiple of this."""
    own_devices: range = range(1)
    """Those of them that this process feeds."""
    cache: Cache | None = dataclasses.field(default=None, repr=False)
    """That of the training split."""
    _kept: dict[str, Batch] = dataclasses.field(default_factory=dict, init=False, repr=False)

    def batches(self, split: str, *, epoch: int = 0, start: int = 0) -> Iterator[Batch]:
        """The batches of one pass over a split, as NumPy arrays, from batch number `start` on."""
        return self.map(lambda batch: batch, split, epoch=epoch, start=start)

    def fullest_batch(self, split: str) -> Batch:
        """Every device's share of the first batch that is full, if any is."""
        start = int(self._mixes(split) and self.steps(split) > 1)
        whole = dataclasses.replace(self, own_devices=range(self.devices))
        with contextlib.closing(whole.map(lambda batch: batch, split, start=start)) as batches:
            return next(batches)

    def rows(self, split: str) -> int:
        """How many rows a split has."""
        return self._source(split).rows

    def steps(self, split: str) -> int:
        """How many batches make one pass over a split."""
        return -(-self.rows(split) // self.batch_size)

    def map(
        self,
        finish: Callable[[Batch], T],
        split: str,
        *,
        epoch: int = 0,
        start: int = 0,
        together: int = 1,
        epochs: int = 1,
    ) -> Generator[T, None, None]:
        """`finish(batch)` for each of `batches`, computed ahead on other threads.

        Full batches without lists come `together` at a time, stacked along a new first axis.
        Each of several `epochs` is opened while the last batches of the one before are waiting.
        """
        self._source(split).require(self._columns)
        workers = min(self.splits[split].cores, 6)
        together = 1 if self.encoding.schema.fields_of("list") else together

        def tasks() -> Iterator[Callable[[], T]]:
            for later in range(epochs):
                yield from self._tasks(
                    finish, split, epoch + later, 0 if later else start, together
                )

        return threads.run_ahead(tasks(), threads=workers, ahead=2 * workers)

    @property
    def _columns(self) -> list[str]:
        return self.encoding.schema.columns(labelled=self.labelled)

    def _mixes(self, split: str) -> bool:
        return split == "train" and self.seed is not None

    def _source(self, split: str) -> Source:
        if split not in self.splits:
            raise Error(f"There is no split {split!r}. {suggest(split, self.splits)}")
        return self.splits[split]

    def _tasks(
        self, finish: Callable[[Batch], T], split: str, epoch: int, start: int, together: int
    ) -> Iterator[Callable[[], T]]:
        if start >= self.steps(split):
            return
        shard_rows, shards = -(-self.batch_size // self.devices), len(self.own_devices)
        share = range(self.own_devices.start * shard_rows, self.own_devices.stop * shard_rows)
        list_ids = math.ceil(self.encoding.schema.list_ids_per_row * shard_rows / 64) or 1
        nothing = self.encoding.no_rows()

        def assemble(sources: dict[int, _Rows], runs: Runs, count: int) -> T:
            batch = join(sources or {0: nothing}, runs, count * len(share))
            if batch.lists is not None:
                batch = batch._replace(lists=cut_lists(batch.lists, shards, 64 * list_ids))
            if batch.wide_keys is not None:
                batch = batch._replace(repeated=np.full(count * len(share), epoch > 0))
            return finish(stacked(batch, count) if count > 1 else batch)

        plan, chunks = self._open(split, epoch, start, share)
        held: dict[int, _Rows] = {}
        with contextlib.closing(chunks):
            for numbers in plan.groups(start, together if len(share) == self.batch_size else 1):
                runs = plan.runs(numbers, share)
                first = plan.first_chunk(numbers.start)
                held = {chunk: rows for chunk, rows in held.items() if chunk >= first}
                wanted = set(runs[:, 0].tolist())
                while not wanted <= held.keys():
                    held.update([next(chunks)])
                sources = {chunk: held[chunk] for chunk in wanted}
                yield functools.partial(assemble, sources, runs, len(numbers))

    def _open(
        self, split: str, epoch: int, start: int, share: range
    ) -> tuple[EpochPlan, Generator[tuple[int, _Rows], None, None]]:
        """An epoch's plan, and the chunks that it needs, numbered, encoded and shuffled."""
        source, mixed = self.splits[split], self._mixes(split)
        block = block_rows(source.rows, self.batch_size)

        def generator(*stream: int) -> np.random.Generator:
            return np.random.default_rng([self.seed or 0, epoch, *stream])

        def ordered(number: int, rows: Batch) -> tuple[int, _Rows]:
            return number, shuffled(rows, generator(1, number), block) if mixed else rows

        if source.rows <= WINDOW_ROWS:
            plan = EpochPlan.of([source.rows], self.batch_size, mixed=mixed)
            return plan, (ordered(0, rows) for rows in [self._whole(split)])
        source = source.shuffled(generator(0)) if mixed else source
        plan = EpochPlan.of([c.rows for c in source.chunks], self.batch_size, mixed=mixed)
        # Beyond the next window, so that its slowest chunk doesn't leave the other cores idle.
        ahead = max(map(len, plan.windows)) + source.cores
        cache = self.cache if split == "train" else None

        def encoded(number: int, block: Block) -> tuple[int, _Rows]:
            rows = self._encode(number, block)
            if cache:
                cache.write(source.chunks[number], rows)
            return ordered(number, rows)

        def cached(number: int) -> Callable[[], tuple[int, _Rows]] | None:
            if cache is None or not cache.has(chunk := source.chunks[number]):
                return None
            return lambda: ordered(number, cache.read(chunk))

        return plan, source.map(
            encoded,
            self._columns,
            only=plan.chunks(start, share),
            ahead=ahead * len(self.own_devices) // self.devices + 1,
            shortcut=cached,
        )

    def _whole(self, split: str) -> Batch:
        """A split that fits in one window. It is encoded once and kept."""
        if split not in self._kept:
            self._kept[split] = concatenated(self.splits[split].map(self._encode, self._columns))
        return self._kept[split]

    def _encode(self, _: int, block: Block) -> Batch:
        return self.encoding.encode(block, labelled=self.labelled)
