"""HugeCTR's view of a row: labels, dense values, and some keys in each of a number of slots."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from jctr.data.features.config import Categorical, Dense
from jctr.data.io import cells
from jctr.data.io.block import Block
from jctr.data.io.cells import Column

KEY_TYPES: dict[str, np.dtype] = {"I32": np.dtype("<u4"), "I64": np.dtype("<i8")}
"""HugeCTR's names for the two widths of a key."""


class Columns(NamedTuple):
    """The names that jctr gives to the parts of a sample, whichever format holds it."""

    labels: tuple[str, ...]
    dense: tuple[str, ...]
    slots: tuple[str, ...]

    @classmethod
    def numbered(cls, labels: int, dense: int, slots: int, label: str = "label") -> Self:
        """`label`, `label_2`, ..., then `I1`, ... and `C1`, ..., as Criteo's columns are known."""
        return cls(
            (label, *(f"{label}_{n + 1}" for n in range(1, labels))),
            tuple(f"I{n + 1}" for n in range(dense)),
            tuple(f"C{n + 1}" for n in range(slots)),
        )

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.labels, *self.dense, *self.slots)

    def features(
        self, *, log: bool = False, lists: Iterable[str] = ()
    ) -> tuple[tuple[Dense, ...], tuple[Categorical, ...]]:
        """The roles of the columns. `lists` are the slots that don't always hold one key."""
        pooled = set(lists)
        return (
            tuple(Dense(name=name, transform="log" if log else "none") for name in self.dense),
            tuple(Categorical(name=n, pooling="sum" if n in pooled else None) for n in self.slots),
        )


@dataclasses.dataclass(frozen=True)
class Samples:
    """A run of samples. Every array has one row a sample, but for keys that come with `counts`."""

    labels: np.ndarray
    dense: np.ndarray
    keys: np.ndarray
    """A [rows, slots] matrix, or else every key end to end, sample by sample and slot by slot."""
    counts: np.ndarray | None = None
    """How many keys each slot of each sample has. None if all have one."""

    @classmethod
    def read(cls, block: Block, columns: Columns) -> Self:
        """The samples in a block of any format. A missing id leaves its slot empty."""
        labels, dense = (block.numbers(list(map(Column, names))) for names in columns[:2])
        lists = [block.read(name, cells.key_lists, Column()) for name in columns.slots]
        counts = np.empty((len(block), len(lists)), np.int32)
        for slot, found in enumerate(lists):
            counts[:, slot] = np.bincount(found.rows, minlength=len(block))
        samples = cls(labels, dense, np.empty(counts.sum(), np.int64), counts)
        for slot, found in enumerate(lists):
            samples.keys[_runs(samples.starts[:, slot], counts[:, slot])] = found.keys
        if (counts == 1).all():
            return cls(labels, dense, samples.keys.reshape(counts.shape))
        return samples

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """How many labels, dense values and slots a sample has."""
        slots = self.keys if self.counts is None else self.counts
        return self.labels.shape[1], self.dense.shape[1], slots.shape[1]

    @property
    def lengths(self) -> np.ndarray:
        """`counts`, even if all are 1."""
        return np.ones(self.keys.shape, np.int32) if self.counts is None else self.counts

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """Where each slot of each sample starts, among the keys laid end to end."""
        lengths = self.lengths
        return np.cumsum(lengths).reshape(lengths.shape) - lengths

    def take(self, rows: np.ndarray) -> Self:
        labels, dense = self.labels[rows], self.dense[rows]
        if self.counts is None:
            return type(self)(labels, dense, self.keys[rows])
        counts = self.counts[rows]
        keys = self.keys[_runs(self.starts[rows, 0], counts.sum(axis=1))]
        return type(self)(labels, dense, keys, counts)

    def slot(self, at: int, *, as_list: bool) -> pa.Array:
        """One slot as a column. Without `as_list`, it must hold one key in every sample."""
        if self.counts is None:
            keys, counts = self.keys[:, at].copy(), np.ones(len(self), np.int32)
        else:
            counts = self.counts[:, at]
            keys = self.keys[_runs(self.starts[:, at], counts)]
        if not as_list:
            return pa.array(keys)
        return pa.LargeListArray.from_arrays(np.append(0, np.cumsum(counts)), keys)


def in_groups(chunks: Iterable[Samples], rows: int) -> Iterator[tuple[int, Samples]]:
    """Cuts chunks wherever a group of `rows` samples ends, and gives each its group's number."""
    done = 0
    for chunk in chunks:
        cuts = range(-done % rows or rows, len(chunk), rows)
        for start, stop in zip([0, *cuts], [*cuts, len(chunk)], strict=True):
            yield (done + start) // rows, chunk.take(np.arange(start, stop)) if cuts else chunk
        done += len(chunk)


def slot_offsets(sizes: Sequence[int]) -> np.ndarray:
    """The first key of each slot, when slots of these sizes share one key space."""
    return np.cumsum([0, *sizes], dtype=np.int64)[:-1]


def _runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The indices `start`, `start + 1`, ... of each run, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
