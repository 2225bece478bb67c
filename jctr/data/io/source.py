"""The rows of one split as a list of chunks, whichever files they come from."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from jctr._util import threads
from jctr.data.config import DataConfig, Holdout
from jctr.data.io import base, readers
from jctr.data.io.block import Block

T = TypeVar("T")

MAX_HOLDOUT_ROWS = 1_000_000


@dataclasses.dataclass(frozen=True)
class Chunk:
    """The unit of reading: one chunk of one part, or some of its rows."""

    part: base.Part
    number: int
    rows: int
    marked: np.ndarray | None = None
    """The held-out rows of the chunk, if it has any."""
    keep_marked: bool = False

    def select(self, block: Block) -> Block:
        if self.marked is None:
            return block
        rest = functools.partial(np.delete, np.arange(len(block)))
        return block.take(self.marked if self.keep_marked else rest(self.marked))


@dataclasses.dataclass(frozen=True)
class Source:
    """Files that have been indexed, and can be read a chunk at a time."""

    files: tuple[base.File, ...]
    chunks: tuple[Chunk, ...]
    cores: int = dataclasses.field(default_factory=threads.cores)
    """How many threads read it."""

    @classmethod
    def open(cls, data: Any, name: str, config: DataConfig, label: str) -> Self:
        return cls.of(readers.open_files(data, name, config, label))

    @classmethod
    def of(cls, files: Sequence[base.File]) -> Self:
        """Every row of the files."""
        parts = [part for file in files for part in file.parts]
        chunks = [Chunk(part, *chunk) for part in parts for chunk in enumerate(part.rows)]
        return cls(tuple(files), tuple(chunks))

    @property
    def rows(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)

    def require(self, names: Sequence[str]) -> None:
        """Raises now, not hours into a run, if any file lacks one of these columns."""
        for file in self.files:
            base.find_columns(file.name, (*file.columns, *file.empty_columns), names, file.hint)

    def first_block(self, names: Sequence[str]) -> Block:
        (block,) = self.map(lambda _, block: block, names, only=[0])
        return block

    def fingerprint(self) -> str:
        return hashlib.sha256(" ".join(f.fingerprint() for f in self.files).encode()).hexdigest()

    def shuffled(self, rng: np.random.Generator) -> Self:
        """The same chunks with their parts in a random order."""
        parts = [list(chunks) for chunks in _by_part(self.chunks)]
        order = rng.permutation(len(parts))
        return dataclasses.replace(self, chunks=tuple(c for at in order for c in parts[at]))

    def sample(self, rows: int) -> Self:
        """Whole chunks from all over the files, holding about `rows` rows."""
        if self.rows <= rows:
            return self
        chunks = self.shuffled(np.random.default_rng(0)).chunks
        count = np.searchsorted(np.cumsum([chunk.rows for chunk in chunks]), rows) + 1
        return dataclasses.replace(self, chunks=chunks[:count])

    def split(self, holdout: Holdout) -> tuple[Self, Self]:
        """The rows to train on and those held out, which depend only on how many rows there are."""
        count = min(round(self.rows * holdout.share), MAX_HOLDOUT_ROWS, self.rows - 1)
        if holdout.by == "last":
            held = np.arange(self.rows - count, self.rows)
        else:
            held = np.sort(np.random.default_rng(0).choice(self.rows, count, replace=False))
        train, valid, start = [], [], 0
        for chunk in self.chunks:
            low, high = np.searchsorted(held, [start, start + chunk.rows])
            marked, start = held[low:high] - start, start + chunk.rows
            if len(marked):
                valid.append(Chunk(chunk.part, chunk.number, len(marked), marked, True))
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
        ahead: int = 0,
        shortcut: Callable[[int], Callable[[], T] | None] = lambda _: None,
    ) -> Generator[T, None, None]:
        """`work(number, block)` for each chunk in order, on all cores. `only` picks chunks.

        Where `shortcut` has a way to a chunk's result, that chunk isn't read.
        """

        def run(number: int, parse: base.Parse) -> T:
            return work(number, self.chunks[number].select(parse()))

        def tasks() -> Iterator[Callable[[], T]]:
            numbers = range(len(self.chunks)) if only is None else only
            for _, group in itertools.groupby(numbers, lambda n: id(self.chunks[n].part)):
                wanted = {number: shortcut(number) for number in group}
                part = self.chunks[next(iter(wanted))].part
                unknown = [self.chunks[n].number for n, known in wanted.items() if not known]
                parses = part.read(unknown, names) if unknown else iter(())
                for number, known in wanted.items():
                    yield known or functools.partial(run, number, next(parses))
                next(parses, None)  # a reader makes its last checks as it ends

        return threads.run_ahead(tasks(), threads=self.cores, ahead=max(ahead, self.cores + 1))


def _by_part(chunks: Iterable[Chunk]) -> Iterator[Iterator[Chunk]]:
    return (group for _, group in itertools.groupby(chunks, lambda chunk: id(chunk.part)))
