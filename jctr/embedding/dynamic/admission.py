"""Turns the 64-bit keys of a batch into rows, after which a dynamic table is read and updated like
any other. `locate` only looks; `admit` also gives rows to the ids that have earned one.

Each key goes to the device that holds its bucket. All of a bucket's newcomers compete there at
once, so the result is the same on any mesh.
"""

import functools
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int32, PRNGKeyArray, UInt32

from jctr.data.batch import Batch
from jctr.embedding import entries, tables
from jctr.embedding.dynamic import routed_keys, sketch
from jctr.embedding.dynamic.directory import Directory, KeySpace
from jctr.embedding.dynamic.routed_keys import Requests
from jctr.embedding.dynamic.sketch import Sketch
from jctr.embedding.layout import Layout, Stack
from jctr.embedding.tables import StackArrays, Tables
from jctr.embedding.transfers import own_rows
from jctr.kernels.duplicates import last_copy
from jctr.kernels.fill import fill_rows, stamp
from jctr.kernels.gather import bag_of_each
from jctr.kernels.row_update import put
from jctr.kv import index, words
from jctr.kv.index import WIDTH, Index, Status
from jctr.kv.words import Words
from jctr.routing.mesh import AXES, REPLICATED, SHARDED, per_device

T = TypeVar("T")

_LANES = 256
_REFUSED, _FRESH = -2, -3
"""An owner answers with a key's row, or -1, or `_REFUSED`, or `_FRESH` less a row just given."""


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
    """A device's entries, as one directory sees them."""

    keys: Words
    fields: Int32[Array, " n"]
    spaces: Int32[Array, " n"]
    """The key space that each asks about, or -1."""
    last: Int32[Array, " n"] | None
    """On a mesh, the entry that is sent for each one's key."""
    copies: Int32[Array, " n"]
    """How many entries each is sent for."""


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
            asked = _ask(layout, directory, batch)
            look_up = functools.partial(_look_up, layout, directory, fields, slots.keyed)
            _, rows = _ask_owners(layout, directory, batch, asked, None, look_up, None)
            batch = _answered(batch, rows)
            hits += _count_by(asked.fields, fields, rows >= 0)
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
    counted, fields = batch.repeated is None or ~batch.repeated[0], _field_count(batch)
    counts, directories, turnovers = ids.sketch, [], []
    for directory, slots in zip(layout.directories, ids.directories, strict=True):
        asked, spaces = _ask(layout, directory, batch), len(directory.spaces)
        tell = functools.partial(routed_keys.tell_everyone, layout, directory)
        salts = _of_each(directory, asked.spaces, lambda s: np.uint32(zlib.crc32(s.name.encode())))
        needed = jnp.where(asked.spaces < 0, 0, _of_each(directory, asked.spaces, _min_count))
        counts, earned = sketch.count(
            counts, asked.keys, salts, needed, asked.copies * counted, tell
        )

        compete = functools.partial(_compete, layout, directory, fields, step)
        start = slots, jnp.zeros((2, spaces), jnp.int32)
        (slots, moves), answers = _ask_owners(
            layout, directory, batch, asked, earned, compete, start
        )
        rows = jnp.where(fresh := answers <= _FRESH, _FRESH - answers, answers)
        renew = functools.partial(_renew, layout, ids.seed, fields)
        stacks = tell((rows, asked.fields, asked.keys), fresh & (asked.copies > 0), renew, stacks)

        batch = _answered(batch, rows)
        directories.append(slots)
        turnovers.append(jnp.vstack([moves, _count_by(asked.spaces, spaces, answers == _REFUSED)]))
    admitted, evicted, refused = jax.lax.psum(jnp.concatenate(turnovers, axis=1), AXES)
    ids = Ids(tuple(directories), ids.sizes + admitted - evicted, counts, ids.seed)
    return ids, stacks, _narrow(batch), Turnover(ids.sizes, admitted, evicted, refused)


def _look_up(
    layout: Layout, directory: Directory, fields: int, keyed: Index, state: None, sent: Requests
) -> tuple[None, Int32[Array, " n"]]:
    """An owner's answers in scoring."""
    buckets, first_rows = _homes(directory, sent.keys, _spaces(directory, fields, sent.tags))
    found = index.locate(keyed, sent.keys, buckets, capability=layout.kernel_capability)
    return state, jnp.where(found < 0, -1, first_rows + found % WIDTH)


def _compete(
    layout: Layout,
    directory: Directory,
    fields: int,
    step: Array,
    state: tuple[Slots, Array],
    sent: Requests,
) -> tuple[tuple[Slots, Int32[Array, "2 tables"]], Int32[Array, " n"]]:
    """An owner's answers in training, with its new slots and how many it admitted and evicted."""
    (keyed, steps, origins), _ = state
    spaces, count = _spaces(directory, fields, sent.tags), len(directory.spaces)
    buckets, first_rows = _homes(directory, sent.keys, spaces)
    keyed, (slots, status, fresh) = index.admit(
        keyed,
        sent.keys,
        buckets,
        None if sent.copies is None else words.pair(sent.copies),
        strategy=directory.strategy,
        clock=words.pair(step),
        may_insert=sent.tags % 2 == 1,
        may_evict=_of_each(directory, spaces, _evicts),
        capability=layout.kernel_capability,
    )
    places = jnp.asarray(directory.by_field(fields)[1])[sent.tags // 2 % fields]
    origins = put(origins, jnp.where(fresh, slots, -1), places)
    if steps is not None:
        steps = stamp(steps, slots, step, capability=layout.kernel_capability)
    moves = _count_by((status == Status.EVICTED) * count + spaces, 2 * count, fresh).reshape(2, -1)
    rows = first_rows + slots % WIDTH
    answers = jnp.select(
        [fresh, slots >= 0, status == Status.REFUSED], [_FRESH - rows, rows, _REFUSED], -1
    )
    return (Slots(keyed, steps, origins), moves.at[0].add(moves[1])), answers


def _min_count(space: KeySpace) -> int:
    return space.min_count


def _evicts(space: KeySpace) -> bool:
    return space.eviction != "never" and not space.can_grow


def _of_each(directory: Directory, spaces: Array, fact: Callable[[KeySpace], Any]) -> Array:
    return jnp.asarray(np.array([fact(space) for space in directory.spaces]))[spaces]


def _field_count(batch: Batch) -> int:
    return batch.keys.shape[1] + (0 if batch.lists is None else batch.lists.offsets.shape[1] - 1)


def _ask(layout: Layout, directory: Directory, batch: Batch) -> _Asked:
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
    spaces = jnp.where(rows == rare_row_of[fields], space_of[fields], -1)
    if layout.mesh.size == 1:  # nothing is sent, so copies needn't be matched
        return _Asked(keys, fields, spaces, None, jnp.ones_like(fields))
    last = last_copy(keys, spaces, capability=layout.kernel_capability)
    copies = jnp.zeros_like(last).at[last].add(1, mode="drop", wrap_negative_indices=False)
    return _Asked(keys, fields, spaces, last, copies)


def _ask_owners(
    layout: Layout,
    directory: Directory,
    batch: Batch,
    asked: _Asked,
    earned: Bool[Array, " n"] | None,
    answer: Callable[[T, Requests], tuple[T, Array]],
    state: T,
) -> tuple[T, Int32[Array, " n"]]:
    """A tag holds a key's field and whether it has earned a row. Tags rise in the order of the
    global batch's entries, which has all its lists last."""
    fields = _field_count(batch)
    turns = (asked.fields >= batch.keys.shape[1]) * directory.shards + jax.lax.axis_index(AXES) + 1
    tags = 2 * (turns * fields + asked.fields) + (0 if earned is None else earned)
    counted = earned is not None and directory.strategy == "lfu"
    sent = Requests(
        asked.keys, jnp.where(asked.spaces < 0, 0, tags), asked.copies if counted else None
    )
    if asked.last is None:
        return answer(state, sent)
    owners = _buckets(directory, asked.keys, asked.spaces)[0] % directory.shards
    owners = jnp.where(asked.copies > 0, owners, -1)
    spaces_of = functools.partial(_spaces, directory, fields)
    state, answers = routed_keys.ask_owners(
        layout, directory, sent, owners, spaces_of, answer, state
    )
    return state, jnp.where(asked.last < 0, -1, answers[asked.last])


def _spaces(directory: Directory, fields: int, tags: Array) -> Int32[Array, " n"]:
    return jnp.where(tags > 0, jnp.asarray(directory.by_field(fields)[0])[tags // 2 % fields], -1)


def _buckets(directory: Directory, keys: Words, spaces: Array) -> tuple[Array, Array]:
    """Each key's bucket among all of the directory's, and among those of its key space."""
    within = index.bucket_of(keys, _of_each(directory, spaces, lambda space: space.buckets))
    return jnp.array(directory.first_buckets)[spaces] + within, within


def _homes(directory: Directory, keys: Words, spaces: Array) -> tuple[Array, Array]:
    """Each key's bucket on its owner or -1, and the table row of that bucket's first slot."""
    buckets, within = _buckets(directory, keys, spaces)
    first_rows = _of_each(directory, spaces, lambda space: space.reserved) + within * WIDTH
    return jnp.where(spaces < 0, -1, buckets // directory.shards), first_rows


def _answered(batch: Batch, rows: Int32[Array, " n"]) -> Batch:
    own = entries.Entries(batch.keys, batch.lists)
    keys, lists, _ = own.with_rows(jnp.where(rows < 0, own.flat(), rows))
    return batch._replace(keys=keys, lists=lists)


def _narrow(batch: Batch) -> Batch:
    lists = batch.lists and batch.lists._replace(wide_ids=None)
    return batch._replace(lists=lists, wide_keys=None, repeated=None)


def _count_by(groups: Int32[Array, " n"], count: int, events: Bool[Array, " n"]) -> Array:
    # Each group has many counters, since atomic additions would queue up on one.
    places = groups * _LANES + jnp.arange(len(groups), dtype=jnp.int32) % _LANES
    counters = jnp.zeros(count * _LANES, jnp.int32)
    counters = counters.at[jnp.where(events, places, len(counters))].add(1, mode="drop")
    return counters.reshape(count, _LANES).sum(axis=1, dtype=jnp.int32)


def _renew(
    layout: Layout,
    seed: Array,
    field_count: int,
    stacks: Tables,
    newcomers: tuple[Int32[Array, " n"], Int32[Array, " n"], Words],
    fresh: Bool[Array, " n"],
) -> Tables:
    """Gives fresh rows their first values and no optimizer state."""
    rows, fields, keys = newcomers

    def renewed(stack: Stack, arrays: StackArrays) -> StackArrays:
        if not any(placed.table.dynamic for placed in stack.placed):
            return arrays
        places = jnp.asarray(stack.places(range(field_count)))[:, fields]
        here = own_rows(stack, entries.addresses(stack, jnp.where(fresh, rows, -1), *places))
        first = {"weights": tables.first_values(stack, seed, fields, keys)}
        return {
            n: fill_rows(a, here, first.get(n), capability=layout.kernel_capability)
            for n, a in arrays.items()
        }

    return tuple(map(renewed, layout.stacks, stacks))
