"""Streams encoded batches. Batch k of an epoch depends only on the data, the seed and k."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from jctr._util import progress, threads
from jctr.data.batch import (
    Batch,
    Runs,
    Shuffled,
    arrays,
    concatenated,
    cut_lists,
    join,
    sliced,
    stacked,
    with_arrays,
)
from jctr.data.features.encoding import Encoding, Observer
from jctr.data.io.block import Block
from jctr.data.io.peers import Peers
from jctr.data.io.source import Source
from jctr.data.loader import shuffling
from jctr.data.loader.epoch_plan import EpochPlan
from jctr.data.loader.usage import Unread, Usage
from jctr.data.spool import Spool
from jctr.errors import Error, suggest

T = TypeVar("T")
_Rows = Batch | Shuffled
_DISK_SHARE = 0.8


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
    spool: Spool = dataclasses.field(default_factory=Spool, repr=False)
    """Where encoded rows are kept on the host."""
    resident: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    """The splits that training has put on the devices."""
    kept: dict[Any, list[Batch]] = dataclasses.field(default_factory=dict, repr=False)
    """Encoded rows, which every view of the same data shares."""
    set_aside: dict[Any, Batch] = dataclasses.field(default_factory=dict, repr=False)
    """By chunk, held-out rows that have been encoded, but not yet asked for."""
    usages: dict[Any, Usage] = dataclasses.field(default_factory=dict, repr=False)
    observe: Observer | None = dataclasses.field(default=None, repr=False)

    def batches(self, split: str, *, epoch: int = 0, start: int = 0) -> Iterator[Batch]:
        """The batches of one pass over a split, as NumPy arrays, from batch number `start` on."""
        return self.map(lambda batch: batch, split, epoch=epoch, start=start)

    def is_large(self, split: str) -> bool:
        return self.rows(split) > shuffling.WINDOW_ROWS

    def keep(self, split: str, *, shared: bool = False) -> None:
        """Encodes a split once and for all, which also meets any bad cell in it.

        One that finds no room is encoded anew for each pass, unless it is to be shuffled. If
        the work is `shared`, every process must call this, on its main thread.
        """
        if (key := self._key(split)) in self.kept:
            return
        if not self.is_large(split):
            self.kept[key] = [concatenated(self._encoded(split, shared=shared))]
            return
        source, file = self._source(split), self.spool.file(_DISK_SHARE)
        shards: list[Batch] | None = []
        with progress.counting(f"Encoding the {split} data", source.rows) as counted:
            encoded = self._encoded(split, last_use=split == "train", shared=shared)
            chunks = counted(encoded, source.sizes)
            for shard in shuffling.shards(chunks, source.cores) if self.mixes(split) else chunks:
                if shards is not None and (held := self.spool.keep(arrays(shard), file)):
                    shards.append(with_arrays(shard, held))
                elif self.mixes(split):
                    raise self._no_room(split)
                else:
                    shards = None
        if shards is not None:
            self.kept[key] = shards

    def unread(self) -> Iterator[Unread]:
        """The rows of the tables that `train` never reads. This may take a pass over it, so nothing
        is said of a format that states its features and is streamed."""
        source = self._source("train")
        if source.files[0].features and self.is_large("train") and not self.mixes("train"):
            return
        if len(self._usage.typical) < len(source.chunks):
            collections.deque(dataclasses.replace(self, set_aside={})._encoded("train"), 0)
        yield from self._usage.unread()

    def encoded_bytes(self, split: str) -> int:
        """About how many a split takes."""
        like = self.encoding.no_rows()
        row = sum(a.itemsize * math.prod(a.shape[1:]) for a in arrays(like._replace(lists=None)))
        return int(self.rows(split) * (row + 8 * self.encoding.schema.list_ids_per_row))

    def fullest_batch(self, split: str) -> Batch:
        """Every device's share of the first batch that is full, if any is, of a sample."""
        some = self._source(split).sample(max(shuffling.WINDOW_ROWS, 2 * self.batch_size))
        whole = dataclasses.replace(self, splits={split: some}, own_devices=range(self.devices))
        whole = dataclasses.replace(whole, kept={}) if self.is_large(split) else whole
        start = int(self.mixes(split) and self.steps(split) > 1)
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
                first = 0 if later else start
                yield from self._tasks(finish, split, epoch + later, first, together)

        return threads.run_ahead(tasks(), threads=workers, ahead=2 * workers)

    @property
    def _columns(self) -> list[str]:
        return self.encoding.schema.columns(labelled=self.labelled)

    @property
    def _usage(self) -> Usage:
        if (key := (source := self.splits["train"], self.encoding)) not in self.usages:
            self.usages[key] = Usage(self.encoding.schema, len(source.chunks))
        return self.usages[key]

    def mixes(self, split: str) -> bool:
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

        def assemble(sources: dict[int, _Rows], runs: Runs, count: int) -> T:
            batch = join(sources or {0: self.encoding.no_rows()}, runs, count * len(share))
            if batch.lists is not None:
                batch = batch._replace(lists=cut_lists(batch.lists, shards, 64 * list_ids))
            if batch.wide_keys is not None:
                batch = batch._replace(repeated=np.full(count * len(share), epoch > 0))
            return finish(stacked(batch, count) if count > 1 else batch)

        plan, chunks = self._open(split, epoch, start)
        held: dict[int, _Rows] = {}
        numbered = enumerate(chunks, plan.first_chunk(start))
        with contextlib.closing(chunks):
            for numbers in plan.groups(start, together if len(share) == self.batch_size else 1):
                runs = plan.runs(numbers, share)
                first = plan.first_chunk(numbers.start)
                held = {chunk: rows for chunk, rows in held.items() if chunk >= first}
                wanted = set(runs[:, 0].tolist())
                while not wanted <= held.keys():
                    held.update([next(numbered)])
                sources = {chunk: held[chunk] for chunk in wanted}
                yield functools.partial(assemble, sources, runs, len(numbers))

    def _open(
        self, split: str, epoch: int, start: int
    ) -> tuple[EpochPlan, Generator[_Rows, None, None]]:
        """An epoch's plan, and its chunks from the first that batch `start` needs."""
        if (mixed := self.mixes(split)) or not self.is_large(split):
            self.keep(split)
        if (shards := self.kept.get(self._key(split))) is None:
            plan = EpochPlan.of(self.splits[split].sizes, self.batch_size, mixed=False)
            return plan, self._encoded(split, plan.first_chunk(start))
        if mixed:
            windows = shuffling.Windows(shards, self.seed or 0, epoch)
            plan = EpochPlan.of(windows.sizes, self.batch_size, mixed=True)
            return plan, windows.read(plan.first_chunk(start))
        plan = EpochPlan.of([len(rows.weights) for rows in shards], self.batch_size, mixed=False)
        left = shards[plan.first_chunk(start) :]
        return plan, (sliced(rows, 0, len(rows.weights)) for rows in left)

    def _key(self, split: str) -> tuple[object, ...]:
        in_shards = self.mixes(split) and self.is_large(split)
        return self._source(split), self.encoding, self.labelled, in_shards

    def _encoded(
        self, split: str, first: int = 0, *, last_use: bool = False, shared: bool = False
    ) -> Generator[Batch, None, None]:
        """Rows that are held out are encoded with their neighbours, and set aside."""
        _ = self.encoding.finder  # built once, not by every thread
        source = self.splits[split]
        numbers, aside = range(first, len(source.chunks)), self.set_aside
        usage = self._usage if split == "train" else None
        peers = source.peers if shared else Peers()

        def encode(number: int, block: Block) -> Batch:
            trained = source.chunks[number].rows if split == "train" else 0
            return self.encoding.encode(
                block, labelled=self.labelled, observe=self.observe, trained=trained
            )

        def noted(number: int, rows: Batch) -> Batch:
            if len(rows.weights) > (chunk := source.chunks[number]).rows:
                held = sliced(rows, chunk.rows, len(rows.weights))
                rows = sliced(rows, 0, chunk.rows)
                aside[chunk.key] = with_arrays(held, map(np.copy, arrays(held)))
            if usage and number not in usage.typical:
                usage.add(number, rows)
            return rows

        def each(read: Source, only: Sequence[int]) -> Generator[Batch, None, None]:
            read = dataclasses.replace(read, peers=peers)
            return read.map_shared(encode, self._columns, noted, only=only, last_use=last_use)

        if split == "train":
            valid = self.splits.get("valid")
            held_out = valid and valid.parsed is source.parsed
            waiting = held_out and self._key("valid") not in self.kept
            yield from each(source.with_held_out() if waiting else source, numbers)
            return
        ready = {n: aside.pop(key) for n in numbers if (key := source.chunks[n].key) in aside}
        others = each(source, [n for n in numbers if n not in ready])
        with contextlib.closing(others):
            yield from (ready.pop(n) if n in ready else next(others) for n in numbers)
            next(others, None)  # so that processes end their pass together

    def _no_room(self, split: str) -> Error:
        folder = self.spool.folder
        disk = f"a disk with more room than {folder}" if folder else "a folder"
        return Error(
            f"To be shuffled, the training data is kept encoded, in about "
            f"{self.encoded_bytes(split) / 2**30:,.1f} GiB, and there is no room for that. Raise "
            f"data.host_gib, or set data.cache to {disk}. If the rows are in a random order "
            "already, train.shuffle=false needs no room."
        )


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class RowNumbers(Dataset):
    """The same batches, but each row has only its number in the split, as its one key."""

    @classmethod
    def of(cls, data: Dataset, kept: dict[Any, list[Batch]]) -> "RowNumbers":
        same = {field.name: getattr(data, field.name) for field in dataclasses.fields(cls)}
        same.update(kept=kept, spool=Spool())
        return cls(**same)

    def _encoded(self, split: str, first: int = 0, **_: bool) -> Generator[Batch, None, None]:
        bounds = np.cumsum([0, *self.splits[split].sizes])
        for start, stop in itertools.pairwise(bounds[first:]):
            nothing = np.empty((stop - start, 0), np.float32)
            yield Batch(np.arange(start, stop, dtype=np.int32)[:, None], nothing, nothing, nothing)
