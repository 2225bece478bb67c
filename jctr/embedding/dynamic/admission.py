"""Turns the 64-bit keys of a batch into rows, after which a dynamic table is read and updated like
any other. `locate` only looks; `admit` also gives rows to the ids that have earned one.

Every device sees the whole batch's keys, and answers for those whose buckets it holds. All of a
bucket's newcomers therefore compete at once, and the result is the same on any mesh.
"""

import functools
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int32, PRNGKeyArray, UInt32

from jctr.data.batch import Batch
from jctr.embedding import entries, tables
from jctr.embedding.dynamic import sketch
from jctr.embedding.dynamic.directory import Directory, KeySpace
from jctr.embedding.dynamic.sketch import Sketch
from jctr.embedding.layout import Layout, Stack
from jctr.embedding.logical import own_rows
from jctr.embedding.tables import StackArrays, Tables
from jctr.kernels.fill import fill_rows, stamp
from jctr.kernels.gather import bag_of_each
from jctr.kernels.row_update import put
from jctr.kv import index, words
from jctr.kv.index import WIDTH, Index, Status
from jctr.kv.words import Words
from jctr.routing.mesh import AXES, REPLICATED, SHARDED, per_device

_LANES = 256


class Slots(NamedTuple):
    """The arrays of one directory, split among the devices."""

    keyed: Index
    steps: Int32[Array, " slots"] | None
    """When each key was last trained on. None under LRU, where that is its score."""
    origins: Int32[Array, " slots"]
    """Which of its table's fields each key first came in."""


class Ids(NamedTuple):
    """All that dynamic tables hold besides their rows."""

    directories: tuple[Slots, ...]
    sizes: Int32[Array, " tables"]
    sketch: Sketch
    seed: UInt32[Array, ""]


class Turnover(NamedTuple):
    """What a step did to each dynamic table, in the order of `Layout.key_spaces`."""

    size: Int32[Array, " tables"]
    admitted: Int32[Array, " tables"]
    evicted: Int32[Array, " tables"]
    refused: Int32[Array, " tables"]
    """Occurrences of ids that had earned a row but found no room, and so read the rare row."""


PARTITION: Any = Ids(SHARDED, REPLICATED, REPLICATED, REPLICATED)  # type: ignore[arg-type]


class _Asked(NamedTuple):
    """The whole batch's entries, as one directory sees them."""

    keys: Words
    fields: Int32[Array, " n"]
    spaces: Int32[Array, " n"]
    """The key space that each asks about, or -1."""
    buckets: Int32[Array, " n"]
    """Its bucket on this device, or -1."""
    first_rows: Int32[Array, " n"]
    """The table row of that bucket's first slot."""


def init(layout: Layout, key: PRNGKeyArray) -> Ids | None:
    def empty(directory: Directory) -> Slots:
        buckets = directory.shards * directory.shard_buckets
        zeros = jnp.zeros(buckets * WIDTH, jnp.int32)
        return Slots(index.empty(buckets), None if directory.strategy == "lru" else zeros, zeros)

    if not layout.directories:
        return None
    return Ids(
        tuple(map(empty, layout.directories)),
        jnp.zeros(len(layout.key_spaces), jnp.int32),
        jnp.zeros(layout.sketch_size, jnp.int32),
        jax.random.bits(key, (), jnp.uint32),
    )


def locate(layout: Layout, ids: Ids | None, batch: Batch) -> tuple[Batch, Int32[Array, " fields"]]:
    """`batch` with its own row for each id that has one, and by field how many had."""
    fields = _field_count(batch)

    def shard(directories: tuple[Slots, ...], batch: Batch) -> tuple[Batch, Array]:
        hits = jnp.zeros(fields, jnp.int32)
        for directory, slots in zip(layout.directories, directories, strict=True):
            asked = _ask(directory, batch)
            found = index.locate(
                slots.keyed, asked.keys, asked.buckets, capability=layout.kernel_capability
            )
            batch = _answered(batch, _rows(asked, found))
            hits += _count_by(asked.fields, fields, found >= 0)
        return _narrow(batch), jax.lax.psum(hits, AXES)

    if ids is None:
        return batch, jnp.zeros(fields, jnp.int32)
    return per_device(shard, layout.mesh, SHARDED, (SHARDED, REPLICATED))(ids.directories, batch)


def admit(
    layout: Layout, ids: Ids | None, stacks: Tables, batch: Batch, step: Int32[Array, ""]
) -> tuple[Ids | None, Tables, Batch, Turnover | None]:
    """`locate`, after counting the batch's ids and giving fresh rows to those that earn one."""
    if ids is None:
        return ids, stacks, batch, None
    specs = PARTITION, tuple(stack.partition for stack in layout.stacks), SHARDED, REPLICATED
    shard = functools.partial(_admit, layout)
    return per_device(shard, layout.mesh, specs, specs)(ids, stacks, batch, step)


def _admit(
    layout: Layout, ids: Ids, stacks: Tables, batch: Batch, step: Array
) -> tuple[Ids, Tables, Batch, Turnover]:
    counted = batch.repeated is None or ~batch.repeated[0]
    counts, directories, turnovers = ids.sketch, [], []
    for directory, slots in zip(layout.directories, ids.directories, strict=True):
        asked = _ask(directory, batch)
        salts = _of_each(directory, asked.spaces, lambda s: np.uint32(zlib.crc32(s.name.encode())))
        needed = jnp.where(asked.spaces < 0, 0, _of_each(directory, asked.spaces, _min_count))
        counts, earned = sketch.count(counts, asked.keys, salts, needed, jnp.asarray(counted))
        keyed, outcome = index.admit(
            slots.keyed,
            asked.keys,
            asked.buckets,
            strategy=directory.strategy,
            clock=words.pair(step),
            may_insert=earned,
            may_evict=_of_each(directory, asked.spaces, _evicts),
            capability=layout.kernel_capability,
        )
        places = jnp.asarray(directory.by_field(_field_count(batch))[1])[asked.fields]
        origins = put(slots.origins, jnp.where(outcome.fresh, outcome.slots, -1), places)
        if (steps := slots.steps) is not None:
            steps = stamp(steps, outcome.slots, step, capability=layout.kernel_capability)
        directories.append(Slots(keyed, steps, origins))
        rows, fresh = (
            _rows(asked, outcome.slots),
            jax.lax.pmax(outcome.fresh.astype(jnp.int8), AXES),
        )
        stacks = _renew(layout, stacks, ids.seed, asked, rows, fresh > 0, _field_count(batch))
        batch = _answered(batch, rows)
        turnovers.append(_turnover(directory, asked, outcome))
    admitted, evicted, refused = jax.lax.psum(jnp.concatenate(turnovers, axis=1), AXES)
    ids = Ids(tuple(directories), ids.sizes + admitted - evicted, counts, ids.seed)
    return ids, stacks, _narrow(batch), Turnover(ids.sizes, admitted, evicted, refused)


def _min_count(space: KeySpace) -> int:
    return space.min_count


def _evicts(space: KeySpace) -> bool:
    return space.eviction != "never" and not space.can_grow


def _of_each(directory: Directory, spaces: Array, fact: Callable[[KeySpace], Any]) -> Array:
    return jnp.asarray(np.array([fact(space) for space in directory.spaces]))[spaces]


def _field_count(batch: Batch) -> int:
    return batch.keys.shape[1] + (0 if batch.lists is None else batch.lists.offsets.shape[1] - 1)


def _ask(directory: Directory, batch: Batch) -> _Asked:
    """An entry asks if it is at its field's rare row, as padding and missing values aren't."""
    assert batch.wide_keys is not None
    (samples, singles), lists = batch.keys.shape, batch.lists
    rows, keys = batch.keys.ravel(), batch.wide_keys.reshape(-1, 2)
    fields = jnp.tile(jnp.arange(singles, dtype=jnp.int32), samples)
    if lists is not None:
        assert lists.wide_ids is not None
        columns = bag_of_each(lists.offsets, len(lists.ids)) % (lists.offsets.shape[1] - 1)
        rows, keys = jnp.concatenate([rows, lists.ids]), jnp.concatenate([keys, lists.wide_ids])
        fields = jnp.concatenate([fields, singles + columns])
    space_of, _, rare_row_of = jnp.asarray(directory.by_field(_field_count(batch)))
    fields = jnp.where(rows == rare_row_of[fields], fields, -1)
    keys, fields = jax.lax.all_gather((keys, fields), AXES, tiled=True)
    spaces = jnp.where(fields < 0, -1, space_of[fields])
    within = index.bucket_of(keys, _of_each(directory, spaces, lambda space: space.buckets))
    local, owners = jnp.divmod(
        jnp.array(directory.first_buckets)[spaces] + within, directory.shards
    )
    here = (spaces >= 0) & (owners == jax.lax.axis_index(AXES))
    first_rows = _of_each(directory, spaces, lambda space: space.reserved) + within * WIDTH
    return _Asked(keys, fields, spaces, jnp.where(here, local, -1), first_rows)


def _rows(asked: _Asked, slots: Int32[Array, " n"]) -> Int32[Array, " n"]:
    """On every device, each entry's row in its table, or -1."""
    return jax.lax.pmax(jnp.where(slots < 0, -1, asked.first_rows + slots % WIDTH), AXES)


def _answered(batch: Batch, rows: Int32[Array, " n"]) -> Batch:
    own = entries.Entries(batch.keys, batch.lists)
    found = rows.reshape(-1, len(own.flat()))[jax.lax.axis_index(AXES)]
    keys, lists, _ = own.with_rows(jnp.where(found < 0, own.flat(), found))
    return batch._replace(keys=keys, lists=lists)


def _narrow(batch: Batch) -> Batch:
    lists = batch.lists and batch.lists._replace(wide_ids=None)
    return batch._replace(lists=lists, wide_keys=None, repeated=None)


def _turnover(
    directory: Directory, asked: _Asked, outcome: index.Outcome
) -> Int32[Array, "3 tables"]:
    status, spaces = outcome.status, len(directory.spaces)
    kinds = jnp.where(outcome.fresh, status == Status.EVICTED, 2)
    events = outcome.fresh | (status == Status.REFUSED)
    counts = _count_by(kinds * spaces + asked.spaces, 3 * spaces, events).reshape(3, spaces)
    return counts.at[0].add(counts[1])


def _count_by(groups: Int32[Array, " n"], count: int, events: Bool[Array, " n"]) -> Array:
    # Each group has many counters, since atomic additions would queue up on one.
    places = groups * _LANES + jnp.arange(len(groups), dtype=jnp.int32) % _LANES
    counters = jnp.zeros(count * _LANES, jnp.int32)
    counters = counters.at[jnp.where(events, places, len(counters))].add(1, mode="drop")
    return counters.reshape(count, _LANES).sum(axis=1, dtype=jnp.int32)


def _renew(
    layout: Layout,
    stacks: Tables,
    seed: Array,
    asked: _Asked,
    rows: Int32[Array, " n"],
    fresh: Bool[Array, " n"],
    fields: int,
) -> Tables:
    """Gives fresh rows their first values and no optimizer state."""

    def renewed(stack: Stack, arrays: StackArrays) -> StackArrays:
        if not any(placed.table.dynamic for placed in stack.placed):
            return arrays
        places = jnp.asarray(stack.places(range(fields)))[:, asked.fields]
        here = own_rows(stack, entries.addresses(stack, jnp.where(fresh, rows, -1), *places))
        first = {"weights": tables.first_values(stack, seed, asked.fields, asked.keys)}
        return {
            n: fill_rows(a, here, first.get(n), capability=layout.kernel_capability)
            for n, a in arrays.items()
        }

    return tuple(map(renewed, layout.stacks, stacks))
