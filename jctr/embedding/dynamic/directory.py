"""Where the keys of dynamic tables lie.

A dynamic table is an ordinary table with a row for each slot of a hash index, after its missing and
rare rows. Tables that evict alike share one index, whose buckets are dealt in turn to the devices.
"""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np

from jctr.kv.index import WIDTH

DEFAULT_MAX_ROWS = 1 << 24
MAX_LOAD = 0.5
"""A table grows once it is fuller than this. Buckets begin to overflow at about 0.65."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class KeySpace:
    """The keys of one dynamic table, which its embeddings and its first-order weights share."""

    name: str
    rare_rows: tuple[tuple[int, int], ...]
    """Each field that reads it, in the config's order, and that field's rare row."""
    reserved: int
    """How many rows come before those of its slots."""
    min_count: int
    eviction: Literal["lru", "lfu", "never"]
    max_ids: int
    buckets: int = 1

    @property
    def slots(self) -> int:
        return self.buckets * WIDTH

    @property
    def max_buckets(self) -> int:
        # A table that must hold every id has spare room, since no bucket may overflow.
        wanted = 2 * self.max_ids + 4 * WIDTH if self.eviction == "never" else self.max_ids
        return max(wanted // WIDTH, 1)

    @property
    def can_grow(self) -> bool:
        return 2 * self.buckets <= self.max_buckets

    def with_room(self, slots: float) -> Self:
        """The smallest size with that many slots, or else the largest.

        Each size is twice the one before, so that growing only ever splits a bucket.
        """
        if self.eviction == "never":
            return dataclasses.replace(self, buckets=self.max_buckets)
        halvings = max(self.max_buckets.bit_length() - 7, 0)
        buckets = self.max_buckets >> halvings
        while buckets * WIDTH < slots and 2 * buckets <= self.max_buckets:
            buckets *= 2
        return dataclasses.replace(self, buckets=buckets)


@dataclasses.dataclass(frozen=True)
class Directory:
    """Key spaces that share an index, each as a range of its buckets."""

    spaces: tuple[KeySpace, ...]
    shards: int
    capacities: tuple[int, int] = (0, 0)
    """The keys for one owner that a device, and then a relay, sends in a round. With zeros, there
    is room for a batch without repeats."""

    @property
    def strategy(self) -> Literal["lru", "lfu"]:
        return "lfu" if self.spaces[0].eviction == "lfu" else "lru"

    @property
    def first_buckets(self) -> list[int]:
        """Where each key space starts, and lastly how many buckets there are."""
        return [0, *itertools.accumulate(space.buckets for space in self.spaces)]

    @property
    def shard_buckets(self) -> int:
        return -(-self.first_buckets[-1] // self.shards)

    def address(self, buckets: Any, places: Any) -> Any:
        """Where slots lie among those of all devices."""
        device, local = buckets % self.shards, buckets // self.shards
        return (device * self.shard_buckets + local) * WIDTH + places

    def by_field(self, fields: int) -> np.ndarray:
        """For each field: its key space or -1, its place among that one's fields, its rare row."""
        facts = np.full((3, fields), -1, np.int32)
        for at, space in enumerate(self.spaces):
            for place, (field, rare_row) in enumerate(space.rare_rows):
                facts[:, field] = at, place, rare_row
        return facts

    def resized(self, spaces: Mapping[str, KeySpace]) -> Self:
        changed = tuple(spaces.get(space.name, space) for space in self.spaces)
        return dataclasses.replace(self, spaces=changed)


def make_directories(spaces: list[KeySpace], shards: int) -> tuple[Directory, ...]:
    groups = ([s for s in spaces if (s.eviction == "lfu") == counted] for counted in (False, True))
    return tuple(Directory(tuple(group), shards) for group in groups if group)
