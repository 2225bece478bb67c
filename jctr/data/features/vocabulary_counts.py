"""Chooses vocabularies from exact counts, in memory that doesn't grow with the rare ids.

Counts that outgrow `HELD_IDS` go to a temporary file as sorted runs. At the end the runs are added
up a range of keys at a time, and only the ids that earn a row are kept.
"""

import itertools
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, NamedTuple

import numpy as np

from jctr.data.features import vocabulary
from jctr.data.features.config import IdSettings
from jctr.data.features.vocabulary import Counts
from jctr.errors import Error

HELD_IDS = 1 << 22
PAGE_IDS = 1 << 10
_PAIR_BYTES = 16


class _Run(NamedTuple):
    """Where some counts lie in the file, as (key, count) pairs in ascending order."""

    offset: int
    size: int
    firsts: np.ndarray
    """The first key of each page."""


def vocabularies(
    chunks: Iterable[tuple[str, Counts]], rules: Mapping[str, IdSettings]
) -> dict[str, np.ndarray]:
    """By table, its ids from the most frequent down. `chunks` name the table of their counts."""
    try:
        with tempfile.SpooledTemporaryFile(max_size=1) as file:  # made only once it is written to
            held, runs = _gather(chunks, file)
            return {
                name: _choose(_totals(file, runs[name], held.pop(name)), rules[name])
                for name in list(held)
            }
    except OSError as error:
        raise Error(
            f"The counts of the ids can't be kept in a temporary file: {error.strerror}. Set "
            "TMPDIR to a folder with more room, or use `ids: hash`, which needs no counts."
        ) from None


def _gather(
    chunks: Iterable[tuple[str, Counts]], file: IO[bytes]
) -> tuple[dict[str, list[Counts]], dict[str, list[_Run]]]:
    held: dict[str, list[Counts]] = defaultdict(list)
    runs: dict[str, list[_Run]] = defaultdict(list)
    total = 0
    for name, fresh in chunks:
        total -= _size(held[name])
        held[name] = vocabulary.add(held[name], fresh)
        total += _size(held[name])
        while total > HELD_IDS:
            largest = max(held, key=lambda table: _size(held[table]))
            total -= _size(held[largest])
            runs[largest].append(_write(file, held[largest]))
            held[largest] = []
    return held, runs


def _size(parts: Sequence[Counts]) -> int:
    return sum(len(part.keys) for part in parts)


def _write(file: IO[bytes], parts: Sequence[Counts]) -> _Run:
    counts = vocabulary.merged(parts)
    run = _Run(file.seek(0, os.SEEK_END), len(counts.keys), counts.keys[::PAGE_IDS].copy())
    file.write(np.stack(counts, axis=1).data)
    return run


def _totals(file: IO[bytes], runs: list[_Run], held: list[Counts]) -> Iterator[Counts]:
    """Every key's whole count, in ascending ranges that each take about `HELD_IDS` / 4 pairs."""
    if not runs:
        yield vocabulary.merged(held)
        return
    runs = [*runs, _write(file, held)] if held else runs
    firsts = np.sort(np.concatenate([run.firsts for run in runs]))
    starts = np.unique(firsts[:: HELD_IDS // PAGE_IDS // 4]).tolist()
    for low, high in itertools.pairwise([*starts, 2**63]):
        yield vocabulary.merged([_read(file, run, low, high - 1) for run in runs])


def _read(file: IO[bytes], run: _Run, lowest: int, highest: int) -> Counts:
    first, last = run.firsts.searchsorted([lowest, highest], "right").tolist()
    start, stop = max(first - 1, 0) * PAGE_IDS, min(last * PAGE_IDS, run.size)
    file.seek(run.offset + start * _PAIR_BYTES)
    keys, counts = np.frombuffer(file.read((stop - start) * _PAIR_BYTES), np.int64).reshape(-1, 2).T
    within = (keys >= lowest) & (keys <= highest)
    return Counts(keys[within], counts[within])


def _choose(ranges: Iterable[Counts], rule: IdSettings) -> np.ndarray:
    kept: list[Counts] = []
    for keys, counts in ranges:
        common = counts >= rule.min_count
        kept.append(Counts(keys[common], counts[common]))
        if rule.rows and _size(kept) > 2 * rule.rows:
            keys, counts = map(np.concatenate, zip(*kept, strict=True))
            best = np.argsort(-counts, kind="stable")[: rule.rows]
            kept = [Counts(keys[best], counts[best])]
    keys, counts = map(np.concatenate, zip(*kept, strict=True))
    # The most frequent come first, so that hot rows lie together. Ties go to the lower key.
    return keys[np.argsort(-counts, kind="stable")[: rule.rows]]
