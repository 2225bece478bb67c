"""The rows of one split as a list of chunks, whichever files they come from."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, Literal, Self, TypeVar

import numpy as np

from jctr._util import threads
from jctr._util.loops import compiled
from jctr.data.config import DataConfig
from jctr.data.io import base, derived, readers
from jctr.data.io.block import Block
from jctr.data.io.parsed import ParsedChunks
from jctr.data.io.peers import Peers

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Chunk:
    """The unit of reading: one chunk of one part, or some of its rows."""

    part: base.Part
    number: int
    rows: int
    marked: np.ndarray | None = None
    """The held-out rows of the chunk, if it has any."""
    keep: Literal["marked", "unmarked", "marked last"] = "unmarked"

    @property
    def key(self) -> tuple[int, int]:
        return id(self.part), self.number

    def read(self, names: Sequence[str]) -> Block:
        """All its rows, held out or not."""
        (parse,) = self.part.read([self.number], names)
        return parse()

    def select(self, block: Block) -> Block:
        if self.marked is None:
            return block
        if self.keep == "marked":
            return block.take(self.marked)
        order = _marked_last(self.marked, np.empty(len(block), np.int64))
        return block.take(order[: -len(self.marked)] if self.keep == "unmarked" else order)


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """Files that have been indexed, and can be read a chunk at a time."""

    files: tuple[base.File, ...]
    chunks: tuple[Chunk, ...]
    cores: int = dataclasses.field(default_factory=threads.cores)
    """How many threads read it."""
    parsed: ParsedChunks = dataclasses.field(default_factory=ParsedChunks)
    """Shared by all the sources that are cut from the same files."""
    peers: Peers = dataclasses.field(default_factory=Peers)

    @classmethod
    def open(cls, data: Any, name: str, config: DataConfig, label: str) -> Self:
        return cls.of(derived.offering(readers.open_files(data, name, config, label)))

    @classmethod
    def of(cls, files: Sequence[base.File]) -> Self:
        """Every row of the files."""
        parts = [part for file in files for part in file.parts]
        chunks = [Chunk(part, *chunk) for part in parts for chunk in enumerate(part.rows)]
        return cls(tuple(files), tuple(chunks))

    @property
    def sizes(self) -> list[int]:
        return [chunk.rows for chunk in self.chunks]

    @functools.cached_property
    def rows(self) -> int:
        return sum(self.sizes)

    def require(self, names: Sequence[str]) -> None:
        """Raises now, not hours into a run, if any file lacks one of these columns."""
        for file in self.files:
            derived.origins(file, names)

    def first_block(self, names: Sequence[str]) -> Block:
        (block,) = self.map(lambda _, block: block, names, only=[0])
        return block

    def fingerprint(self) -> str:
        return _digest([file.fingerprint for file in self.files])

    def whole_digest(self) -> str:
        return _digest([file.whole_digest for file in self.files])

    def whole(self) -> Self:
        """With the rows that were held out."""
        return dataclasses.replace(self, chunks=self.of(self.files).chunks)

    def with_held_out(self) -> Self:
        """These chunks, in each of which any rows that were held out follow the others."""
        chunks = (dataclasses.replace(chunk, keep="marked last") for chunk in self.chunks)
        return dataclasses.replace(self, chunks=tuple(chunks))

    def spread(self, count: int) -> Self:
        """At most `count` of the chunks, evenly spaced, since the rows may be sorted."""
        every = max(len(self.chunks) / count, 1)
        places = np.arange(every / 2, len(self.chunks), every).astype(int)
        return dataclasses.replace(self, chunks=tuple(self.chunks[at] for at in places))

    def sample(self, rows: int) -> Self:
        """Whole chunks from all over the files, holding about `rows` rows."""
        return self.spread(-(-rows * len(self.chunks) // self.rows)) if self.rows > rows else self

    def split(self, held: np.ndarray) -> tuple[Self, Self]:
        """The other rows, and those with these ascending numbers."""
        train, valid, start = [], [], 0
        for chunk in self.chunks:
            low, high = np.searchsorted(held, [start, start + chunk.rows])
            marked, start = held[low:high] - start, start + chunk.rows
            if len(marked):
                valid.append(Chunk(chunk.part, chunk.number, len(marked), marked, "marked"))
                chunk = Chunk(chunk.part, chunk.number, chunk.rows - len(marked), marked)
            if chunk.rows:
                train.append(chunk)
        return (
            dataclasses.replace(self, chunks=tuple(train)),
            dataclasses.replace(self, chunks=tuple(valid)),
        )

    def map(
        self,
        work: Callable[[int, Block], T],
        names: Sequence[str],
        *,
        only: Iterable[int] | None = None,
        last_use: bool = False,
    ) -> Generator[T, None, None]:
        """`work(number, block)` for each chunk in order, on all cores. `only` picks chunks.

        A chunk that has been kept as it was parsed isn't read again. `last_use` then frees it.
        """
        parsed, keeping = self.parsed, self.parsed.covers(names)
        read = parsed.wanted.names if parsed.wanted and keeping else names

        def run(number: int, parse: base.Parse | None) -> T:
            chunk = self.chunks[number]
            again = functools.partial(chunk.read, read)
            if parse is None:
                block: Block = parsed.get(chunk.key, again)
            elif keeping and not last_use:
                block = parsed.add(chunk.key, parse(), again)
            else:
                block = parse()
            if last_use:
                parsed.forget(chunk.key)
            return work(number, chunk.select(block))

        def tasks() -> Iterator[Callable[[], T]]:
            numbers = range(len(self.chunks)) if only is None else only
            for _, group in itertools.groupby(numbers, lambda n: id(self.chunks[n].part)):
                kept = {n: keeping and self.chunks[n].key in parsed for n in group}
                unread = [self.chunks[n].number for n in kept if not kept[n]]
                parses = self.chunks[min(kept)].part.read(unread, read) if unread else iter(())
                for number in kept:
                    yield functools.partial(run, number, None if kept[number] else next(parses))
                next(parses, None)  # a reader makes its last checks as it ends

        return threads.run_ahead(tasks(), threads=self.cores, ahead=2 * self.cores)

    def map_shared(
        self,
        work: Callable[[int, Block], Any],
        names: Sequence[str],
        then: Callable[[int, Any], T] = lambda _, result: result,
        *,
        only: Sequence[int] | None = None,
        last_use: bool = False,
    ) -> Generator[T, None, None]:
        """As `map`, but each chunk is read and worked on by one of the `peers`, and `then` by all.

        Every process must go through it, on its main thread.
        """
        if self.peers.count == 1:
            return self.map(lambda n, b: then(n, work(n, b)), names, only=only, last_use=last_use)
        numbers = range(len(self.chunks)) if only is None else only
        found = self.peers.shared(
            lambda own: self.map(work, names, only=own, last_use=last_use), numbers
        )
        return (then(*pair) for pair in zip(numbers, found, strict=True))


@compiled
def _marked_last(marked: np.ndarray, order: np.ndarray) -> np.ndarray:
    """NumPy would hand the GIL back and forth ten times, which takes longer than the work."""
    passed = 0
    for row in range(len(order)):
        if passed < len(marked) and marked[passed] == row:
            order[len(order) - len(marked) + passed] = row
            passed += 1
        else:
            order[row - passed] = row
    return order


def _digest(parts: Sequence[Callable[[], str]]) -> str:
    digests = threads.run_ahead(parts, threads=4, ahead=4)
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()
