"""Converts between the indexes of dynamic tables on devices and their keys on the host."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from jctr.embedding.dynamic.admission import Slots
from jctr.embedding.dynamic.directory import Directory, KeySpace
from jctr.embedding.layout import Layout
from jctr.errors import Error
from jctr.kv import index, words
from jctr.kv.index import WIDTH, Index
from jctr.routing.mesh import sharded


class Keyed(NamedTuple):
    """The ids of one dynamic table."""

    keys: np.ndarray
    """As int64, ascending."""
    scores: np.ndarray
    steps: np.ndarray
    origins: np.ndarray

    def only(self, chosen: np.ndarray) -> "Keyed":
        return Keyed._make(array[chosen] for array in self)


Rows = dict[str, np.ndarray]
"""By dynamic table, the rows in use: the reserved ones, and then that of each key."""


def to_host(layout: Layout, directories: tuple[Slots, ...]) -> tuple[dict[str, Keyed], Rows]:
    """Every process must call this, and each gets all the keys."""
    found, rows = {}, {}
    for directory, slots in zip(layout.directories, directories, strict=True):
        (keys, scores, digests), steps, origins = multihost_utils.process_allgather(slots, True)
        steps = scores[:, 0].astype(np.int32) if steps is None else steps
        every = Keyed(words.to_host(keys, np.int64), words.to_host(scores), steps, origins)
        for space, first in zip(directory.spaces, directory.first_buckets, strict=False):
            buckets, places = np.divmod(np.arange(space.slots), WIDTH)
            addresses = directory.address(first + buckets, places)
            used = np.flatnonzero(digests.ravel()[addresses])
            used = used[np.argsort(every.keys[addresses[used]])]
            found[space.name], rows[space.name] = every.only(addresses[used]), _rows(space, used)
    return found, rows


def to_devices(layout: Layout, host: Mapping[str, Keyed]) -> tuple[tuple[Slots, ...], Rows]:
    """Gives every key a slot, or refuses: nothing is evicted to make room."""
    rows: Rows = {}
    assigned = [_assign_slots(directory, host, rows) for directory in layout.directories]
    sharding = sharded(layout.mesh)
    placed = jax.tree.map(
        lambda array: jax.make_array_from_callback(array.shape, sharding, array.__getitem__),
        assigned,
    )
    return tuple(placed), rows


def _assign_slots(directory: Directory, host: Mapping[str, Keyed], rows: Rows) -> Slots:
    parts = [host[space.name] for space in directory.spaces]
    every, sizes = (
        Keyed._make(map(np.concatenate, zip(*parts, strict=True))),
        [len(p.keys) for p in parts],
    )
    keys = words.from_host(every.keys)
    counts = np.repeat([space.buckets for space in directory.spaces], sizes).astype(np.int32)
    homes, digests = jax.device_get(_hashes(keys, counts))
    addresses = []
    for space, first, own in zip(
        directory.spaces, directory.first_buckets, np.split(homes, np.cumsum(sizes)), strict=False
    ):
        places = _places(space, own)
        rows[space.name] = _rows(space, own * WIDTH + places)
        addresses.append(directory.address(first + own, places))
    where, total = np.concatenate(addresses), directory.shards * directory.shard_buckets * WIDTH

    def spread(values: np.ndarray) -> np.ndarray:
        array = np.zeros((total, *values.shape[1:]), values.dtype)
        array[where] = values
        return array

    scores = spread(words.from_host(every.scores))
    keyed = Index(spread(keys), scores, spread(digests).reshape(-1, WIDTH))  # type: ignore[arg-type]
    steps = None if directory.strategy == "lru" else spread(every.steps)
    return Slots(keyed, steps, spread(every.origins))  # type: ignore[arg-type]


@jax.jit
def _hashes(keys: jax.Array, buckets: jax.Array) -> tuple[jax.Array, jax.Array]:
    return index.bucket_of(keys, buckets), index.digest_of(keys)


def _places(space: KeySpace, homes: np.ndarray) -> np.ndarray:
    """Each key's place in its bucket."""
    order, places = np.argsort(homes, kind="stable"), np.empty(len(homes), int)
    places[order] = np.arange(len(homes)) - np.searchsorted(homes[order], homes[order])
    if places.max(initial=0) >= WIDTH or (space.eviction == "never" and len(homes) > space.max_ids):
        raise Error(
            f"The {len(homes):,} ids of table {space.name!r} don't all fit with `rows` at "
            f"{space.max_ids:,}, and loading evicts none. Raise `rows`, or erase some ids first."
        )
    return places


def _rows(space: KeySpace, slots: np.ndarray) -> np.ndarray:
    return np.concatenate([np.arange(space.reserved), space.reserved + slots])
