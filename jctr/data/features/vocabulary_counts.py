"""Counts ids exactly, in memory that doesn't grow with the rare ids.

Counts that outgrow their memory go to a temporary file as sorted runs. At the end the runs are
added up a range of keys at a time, and only the ids that earn a row are kept.
"""

import itertools
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, NamedTuple, Self

import numpy as np

from jctr._util import buffers, threads
from jctr.data.features import vocabulary
from jctr.data.features.config import IdSettings
from jctr.data.features.vocabulary_choice import NONE, Counts, Vocabulary, choose
from jctr.errors import Error

HELD_IDS = 1 << 22
PAGE_IDS = 1 << 10
_GROUP_IDS = 1 << 22
_PAIR_BYTES = 16
_MOST_BYTES_AN_ID = 96
"""While a table doubles."""


class _Run(NamedTuple):
    """Where some counts lie in the file, as (key, count) pairs in ascending order."""

    offset: int
    size: int
    firsts: np.ndarray
    """The first key of each page."""


class _Counter:
    """The counts of one table's keys, in a hash table that is at most two thirds full."""

    def __init__(self) -> None:
        self.slots, self.size = np.zeros((1, 2), np.int64), 0

    def add(self, keys: np.ndarray, counts: np.ndarray, spans: np.ndarray) -> None:
        if 3 * (most := self.size + int(np.diff(spans).sum())) > 2 * len(self.slots):
            old, self.slots = self.slots, np.zeros((1 << (3 * most // 2).bit_length(), 2), np.int64)
            for start in range(0, len(old), 1 << 20):
                some = old[start : start + (1 << 20)].T.copy()
                vocabulary.add(self.slots, *some, vocabulary.all_of(some[0]))
        self.size += vocabulary.add(self.slots, keys, counts, spans)

    def counts(self) -> Counts:
        return Counts(*self.slots[self.slots[:, 1] > 0].T)


class Chunk(NamedTuple):
    """The keys of all fields end to end, in any order and with repeats, and their counts."""

    keys: np.ndarray
    counts: np.ndarray
    spans: Sequence[tuple[str, int, int]]
    """For each field, its table and where its keys lie."""

    @classmethod
    def of(cls, table: str, keys: np.ndarray) -> Self:
        return cls(*(found := Counts.of(keys)), [(table, 0, len(found.keys))])

    @classmethod
    def joined(cls, chunks: Sequence[Self]) -> Self:
        if len(chunks) == 1:
            return chunks[0]
        starts = np.cumsum([0, *(len(chunk.keys) for chunk in chunks)]).tolist()
        keys, counts = buffers.empty((2, starts.pop()), np.int64)
        np.concatenate([chunk.keys for chunk in chunks], out=keys)
        np.concatenate([chunk.counts for chunk in chunks], out=counts)
        placed = zip(chunks, starts, strict=True)
        return cls(keys, counts, [(t, at + a, at + b) for c, at in placed for t, a, b in c.spans])


def vocabularies(
    chunks: Iterable[Chunk],
    rules: Mapping[str, IdSettings],
    memory: float = 0,
    earlier: Mapping[str, Vocabulary] | None = None,
) -> dict[str, Vocabulary]:
    """Each table's. The counts may take `memory` bytes."""
    try:
        with tempfile.SpooledTemporaryFile(max_size=1) as file:  # made only once it is written to
            held, runs = _gather(chunks, file, max(HELD_IDS, memory / _MOST_BYTES_AN_ID))
            names = list(held)

            def chosen(name: str) -> Vocabulary:
                counts, own = held.pop(name).counts(), runs[name]
                if own:
                    own.append(_write(file, counts))
                past = (earlier or {}).get(name, NONE)
                return choose(lambda: _totals(file, own) if own else [counts], rules[name], past)

            each = map if any(runs.values()) else threads.map_parallel  # the file has one position
            return dict(zip(names, each(chosen, names), strict=True))
    except OSError as error:
        raise Error(
            f"The counts of the ids can't be kept in a temporary file: {error.strerror}. Set "
            "TMPDIR to a folder with more room, or use `ids: hash` with `rows`, which counts none."
        ) from None


def merged(parts: Sequence[Counts]) -> Counts:
    keys = np.concatenate([part.keys for part in parts])
    order = np.argsort(keys, kind="stable")  # a merge, since each part is sorted
    keys, counts = keys[order], np.concatenate([part.counts for part in parts])[order]
    first = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)])
    return Counts(keys[first], np.add.reduceat(counts, first))


def _gather(
    chunks: Iterable[Chunk], file: IO[bytes], most: float
) -> tuple[dict[str, _Counter], dict[str, list[_Run]]]:
    held: dict[str, _Counter] = defaultdict(_Counter)
    runs: dict[str, list[_Run]] = defaultdict(list)
    with ThreadPoolExecutor(threads.cores(), "jctr-count") as pool:
        for keys, counts, spans in _in_groups(chunks, min(most / 4, _GROUP_IDS)):
            by_table = defaultdict(list)
            for name, *span in spans:
                by_table[name].append(span)
            tasks = [
                pool.submit(held[n].add, keys, counts, np.array(s)) for n, s in by_table.items()
            ]
            for task in tasks:
                task.result()
            while sum(counter.size for counter in held.values()) > most:
                largest = max(held, key=lambda table: held[table].size)
                runs[largest].append(_write(file, held[largest].counts()))
                held[largest] = _Counter()
    return held, runs


def _in_groups(chunks: Iterable[Chunk], ids: float) -> Iterator[Chunk]:
    """Several chunks as one, in which a table is enough work to hand to a thread."""
    group: list[Chunk] = []
    for chunk in chunks:
        group.append(chunk)
        if sum(len(each.keys) for each in group) >= ids:
            yield Chunk.joined(group)
            group = []
    if group:
        yield Chunk.joined(group)


def _write(file: IO[bytes], counts: Counts) -> _Run:
    counts = counts.ascending()
    run = _Run(file.seek(0, os.SEEK_END), len(counts.keys), counts.keys[::PAGE_IDS].copy())
    file.write(np.stack(counts, axis=1).data)
    return run


def _totals(file: IO[bytes], runs: list[_Run]) -> Iterator[Counts]:
    """Every key's whole count, in ascending ranges that each take about `HELD_IDS` / 4 pairs."""
    firsts = np.sort(np.concatenate([run.firsts for run in runs]))
    starts = np.unique(firsts[:: HELD_IDS // PAGE_IDS // 4]).tolist()
    for low, high in itertools.pairwise([*starts, 2**63]):
        yield merged([_read(file, run, low, high - 1) for run in runs])


def _read(file: IO[bytes], run: _Run, lowest: int, highest: int) -> Counts:
    first, last = run.firsts.searchsorted([lowest, highest], "right").tolist()
    start, stop = max(first - 1, 0) * PAGE_IDS, min(last * PAGE_IDS, run.size)
    file.seek(run.offset + start * _PAIR_BYTES)
    keys, counts = np.frombuffer(file.read((stop - start) * _PAIR_BYTES), np.int64).reshape(-1, 2).T
    within = (keys >= lowest) & (keys <= highest)
    return Counts(keys[within], counts[within])
