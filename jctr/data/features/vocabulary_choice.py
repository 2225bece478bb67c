"""Chooses which ids get a row, from their counts in this run and in the runs before it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from jctr.data.features.config import USUAL_MIN_COUNT, IdSettings

WAITING_IDS = 1 << 18
"""Of a table's ids that have no row, the counts of so many are kept."""
_COVERED = 2 / 3
"""The share of the sightings of repeated ids that `min_count: auto` leaves with a row."""


class Counts(NamedTuple):
    """Distinct keys, and how often each was seen."""

    keys: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray) -> Self:
        return cls(*np.unique(keys.astype(np.int64), return_counts=True))

    @classmethod
    def joined(cls, parts: Iterable[Sequence[np.ndarray]]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def only(self, chosen: np.ndarray) -> Self:
        return type(self)(self.keys[chosen], self.counts[chosen])

    def ascending(self) -> Self:
        return self.only(np.argsort(self.keys))


class Vocabulary(NamedTuple):
    keys: np.ndarray
    """Those that have a row, in the order of the rows."""
    sightings: np.ndarray
    """Keys above their counts: first those that have a row, and then some that wait for one."""
    min_count: int = USUAL_MIN_COUNT


NONE = Vocabulary(np.zeros(0, np.int64), np.zeros((2, 0), np.int64))


def choose(
    ranges: Callable[[], Iterable[Counts]], rule: IdSettings, earlier: Vocabulary
) -> Vocabulary:
    """`ranges` gives every key of this run once, in parts of a size that memory holds."""
    past = _Past.of(earlier)
    least = _min_count(past.added_to(ranges())) if rule.min_count == "auto" else rule.min_count
    earned, waiting = [], Counts(*NONE.sightings)
    for seen, had_row in past.added_to(ranges()):
        earns = had_row | (seen.counts >= least)
        earned.append(seen.only(earns))
        if rule.rows and sum(len(part.keys) for part in earned) > 2 * rule.rows:
            earned = [_by_frequency(Counts.joined(earned), earlier.keys, rule.rows)]
        waiting = _likeliest(Counts.joined([waiting, seen.only(~earns)]))
    rowed = _by_frequency(Counts.joined(earned), earlier.keys, rule.rows)
    # The old ids keep their order, and the new follow by frequency, so that hot rows lie together.
    old = earlier.keys[np.isin(earlier.keys, rowed.keys, assume_unique=True)]
    keys = np.concatenate([old, rowed.keys[~np.isin(rowed.keys, old, assume_unique=True)]])
    return Vocabulary(keys, np.stack(Counts.joined([rowed, waiting])), least)


class _Past(NamedTuple):
    """What earlier runs saw, by ascending key."""

    seen: Counts
    had_row: np.ndarray

    @classmethod
    def of(cls, earlier: Vocabulary) -> Self:
        keys, counts = earlier.sightings
        had_row, order = np.arange(len(keys)) < len(earlier.keys), np.argsort(keys)
        # An id's count halves with each run, so that a stale one gives way in a full vocabulary.
        return cls(Counts(keys, counts >> had_row).only(order), had_row[order])

    def added_to(self, ranges: Iterable[Counts]) -> Iterator[tuple[Counts, np.ndarray]]:
        """Each key's count over all runs, and whether it had a row."""
        absent = np.ones(len(self.had_row), bool)
        for keys, counts in ranges:
            if not len(absent):
                yield Counts(keys, counts), np.zeros(len(keys), bool)
                continue
            places = self.seen.keys.searchsorted(keys).clip(max=len(absent) - 1)
            known = self.seen.keys[places] == keys
            absent[places[known]] = False
            counts = counts + known * self.seen.counts[places]
            yield Counts(keys, counts), known & self.had_row[places]
        # One that waits loses a sighting for each run that it misses, or the list would clog.
        left = Counts(self.seen.keys, self.seen.counts - ~self.had_row)
        absent &= self.had_row | (left.counts > 0)
        yield left.only(absent), self.had_row[absent]


def _min_count(parts: Iterable[tuple[Counts, np.ndarray]]) -> int:
    sightings = np.zeros(USUAL_MIN_COUNT + 1)
    for (_, counts), had_row in parts:
        level = np.where(had_row, USUAL_MIN_COUNT, np.minimum(counts, USUAL_MIN_COUNT))
        sightings += np.bincount(level, counts, len(sightings))
    covered = np.cumsum(sightings[::-1])[::-1]
    return int(np.flatnonzero(covered >= _COVERED * covered[2]).max())


def _by_frequency(ids: Counts, earlier: np.ndarray, most: int | None) -> Counts:
    """Ties go to an id that had a row, and then to the lower key."""
    ids = ids.ascending()
    rank = 2 * ids.counts + np.isin(ids.keys, earlier, assume_unique=True)
    return ids.only(np.argsort(-rank, kind="stable")[:most])


def _likeliest(ids: Counts) -> Counts:
    """Ties go by a hash, so that the same ids are followed from run to run."""
    if len(ids.keys) <= WAITING_IDS:
        return ids
    tie = (ids.keys.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(24)).view(np.int64)
    rank = np.minimum(ids.counts, 1 << 20) << 40 | tie
    return ids.only(np.argpartition(rank, -WAITING_IDS)[-WAITING_IDS:])
