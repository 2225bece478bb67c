"""Which key is in which slot, and with what score. Whoever uses this keeps the rows.

The caller names each key's bucket, or -1 to leave that entry out, so one index can hold several
tables as ranges of buckets, or one device's share of them. The same key in two buckets is two
entries. Everything here is pure, and works in `jit` and in `shard_map` without `check_vma`.
"""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Int8, Int32, Shaped, UInt8, UInt32

from jctr.kernels.duplicates import last_copy
from jctr.kernels.fill import occupy, put_digests, stamp
from jctr.kernels.gather import take
from jctr.kernels.launch import Capability
from jctr.kernels.probe import probe
from jctr.kernels.row_update import put
from jctr.kernels.slot_assignment import Newcomers, choose_slots
from jctr.kv import strategies, words
from jctr.kv.strategies import Strategy
from jctr.kv.words import Words

WIDTH = 128
"""The slots of a bucket: slot = bucket * WIDTH + place."""


class Status(enum.IntEnum):
    """What became of a key. All its copies in a call get the same status."""

    HIT = 0
    """It was in the table, and still is."""
    INSERTED = 1
    """It took a vacant slot."""
    EVICTED = 2
    """It took the slot of another key, which it evicted."""
    REFUSED = 3
    """Its bucket is full of better keys, so it is not in the table."""
    DISPLACED = 4
    """It was in the table and was updated, but a new key of the same call evicted it."""
    SKIPPED = 5
    """Nothing was done, as the call asked."""


class Index(NamedTuple):
    """All zeros is an empty index, and each array splits by bucket along its first axis."""

    keys: UInt32[Array, "slots 2"]
    scores: UInt32[Array, "slots 2"]
    digests: UInt8[Array, "buckets width"]
    """A byte of the key's hash. 0 marks a vacant slot, whose key and score mean nothing."""

    @property
    def occupied(self) -> Bool[Array, " slots"]:
        return self.digests.ravel() != 0


class Outcome(NamedTuple):
    """What `admit` did with each input."""

    slots: Int32[Array, " n"]
    """Where the key is after the whole call, or -1."""
    status: Int8[Array, " n"]
    fresh: Bool[Array, " n"]
    """True for one input of each newly filled slot: the last copy of its key."""


class Plan(NamedTuple):
    """The first half of `admit`: hits are scored and slots chosen, but no key has left yet."""

    found: Int32[Array, " n"]
    last: Int32[Array, " n"]
    """The last copy of each input. It is -1 for those left out, and for hits if none needs it."""
    newcomers: Newcomers
    chosen: Int32[Array, " n"]
    evicts: Bool[Array, " n"]


def empty(buckets: int, width: int = WIDTH) -> Index:
    keys, scores = (jnp.zeros((buckets * width, 2), jnp.uint32) for _ in range(2))
    return Index(keys, scores, jnp.zeros((buckets, width), jnp.uint8))


def bucket_of(keys: Words, bucket_count: ArrayLike) -> Int32[Array, "*n"]:
    """A bucket below `bucket_count`. With twice as many, it is this one or this plus the count."""
    with jax.enable_x64():
        count = jnp.asarray(bucket_count).astype(jnp.uint64)
        return (words.join(words.mix(keys)) // WIDTH % count).astype(jnp.int32)


def digest_of(keys: Words) -> UInt8[Array, "*n"]:
    return jnp.maximum(words.mix(keys)[..., 1].astype(jnp.uint8), 1)


def locate(
    index: Index, keys: Words, buckets: Int32[Array, " n"], *, capability: Capability
) -> Int32[Array, " n"]:
    """Each key's slot, or -1."""
    digests = digest_of(keys)
    return probe(index.keys, index.digests, keys, digests, buckets, capability=capability)[0]


def fetch(
    index: Index,
    values: Shaped[Array, "slots dim"],
    keys: Words,
    buckets: Int32[Array, " n"],
    *,
    capability: Capability,
) -> tuple[Int32[Array, " n"], Shaped[Array, "n dim"]]:
    """`locate`, and in the same pass those rows of `values`, or zeros."""
    digests = digest_of(keys)
    slots, rows = probe(
        index.keys, index.digests, keys, digests, buckets, values, capability=capability
    )
    assert rows is not None
    return slots, rows


def admit(
    index: Index,
    keys: Words,
    buckets: Int32[Array, " n"],
    scores: Words | None = None,
    *,
    strategy: Strategy,
    clock: Words,
    epoch: ArrayLike = 0,
    may_insert: ArrayLike = True,
    may_evict: ArrayLike = True,
    capability: Capability,
) -> tuple[Index, Outcome]:
    """Scores the keys that are held, then lets the others compete for their buckets.

    A bucket keeps its highest scores. At equal scores a newcomer beats a resident, and then the
    larger key, read as unsigned, wins. Under `lfu` a newcomer beats any resident. Neither the
    order of the inputs nor where a bucket holds its keys changes who survives, except that under
    `customized` a key takes the score of its last copy.

    Args:
        scores: Increments under the two LFU strategies, 1 each by default; scores under
            `customized`. Unused otherwise.
        clock: The time for the two LRU strategies, such as `words.pair(step)`.
        may_insert: A key that isn't held competes if this is true for any of its copies.
        may_evict: Where false, only vacant slots are taken. The same for all keys of a bucket.
    """
    found = locate(index, keys, buckets, capability=capability)
    last = last_copy(keys, to_match(buckets, found, strategy), capability=capability)
    index, scores = rescore(
        index,
        found,
        last,
        scores,
        strategy=strategy,
        clock=clock,
        epoch=epoch,
        capability=capability,
    )
    offered = Newcomers(keys, scores, buckets, jnp.broadcast_to(may_evict, buckets.shape))
    planned = plan(index, offered, found, last, may_insert, strategy, capability)
    return carry_out(index, planned, capability)


def to_match(buckets: Array, found: Array, strategy: Strategy) -> Int32[Array, " n"]:
    """The buckets of those inputs whose copies must be matched, if hits get only a new score.
    Under the LRU strategies all copies of a hit write the same one."""
    return jnp.where(found < 0, buckets, -1) if strategy in strategies.TIMED else buckets


def is_last(last: Int32[Array, " n"]) -> Bool[Array, " n"]:
    return last == jnp.arange(len(last), dtype=jnp.int32)


def rescore(
    index: Index,
    found: Int32[Array, " n"],
    last: Int32[Array, " n"],
    scores: Words | None,
    *,
    strategy: Strategy,
    clock: Words,
    epoch: ArrayLike,
    capability: Capability,
) -> tuple[Index, Words]:
    """Applies the strategy to the slots found. Also gives each key's score at its last copy, or
    one score for all."""
    if strategy in strategies.TIMED:
        now = strategies.time_score(strategy, clock, epoch)
        stamped = stamp(index.scores, found, now, capability=capability)
        return index._replace(scores=stamped), now[None]
    found = jnp.where(is_last(last), found, -1)
    given = words.pair(jnp.ones_like(found)) if scores is None else scores
    new = strategies.given_scores(strategy, take(index.scores, found), given, last, epoch)
    new = jax.lax.optimization_barrier(new)  # or XLA may copy the scores, to read them late
    return index._replace(scores=put(index.scores, found, new)), new


def plan(
    index: Index,
    offered: Newcomers,
    found: Int32[Array, " n"],
    last: Int32[Array, " n"],
    may_insert: ArrayLike,
    strategy: Strategy,
    capability: Capability,
) -> Plan:
    """Chooses a slot for the last copy of each key offered that wasn't found."""
    competes = is_last(last) & (found < 0)
    if may_insert is not True:
        asking = jnp.where(may_insert, last, -1)
        competes &= put(jnp.zeros_like(competes), asking, jnp.array(True))
    newcomers = offered._replace(buckets=jnp.where(competes, offered.buckets, -1))
    chosen, evicts = choose_slots(
        *index, newcomers, always=strategy == "lfu", capability=capability
    )
    return Plan(found, last, newcomers, chosen, evicts)


def carry_out(index: Index, plan: Plan, capability: Capability) -> tuple[Index, Outcome]:
    found, last, (keys, scores, buckets, _), chosen, evicts = plan
    index = Index(*occupy(index, chosen, keys, scores, digest_of(keys), capability=capability))
    at_risk = jnp.where(evicts.any(), found, -1)  # mostly none, which spares a read of each hit
    stayed = (found >= 0) & ((at_risk < 0) | (take(index.keys, at_risk) == keys).all(axis=1))
    own = _first_true(
        (evicts, Status.EVICTED), (chosen >= 0, Status.INSERTED), (buckets >= 0, Status.REFUSED)
    )
    status = _first_true(
        (stayed, Status.HIT), (found >= 0, Status.DISPLACED), (last >= 0, take(own, last))
    )
    slots = jnp.where(stayed, found, jnp.where(last >= 0, take(chosen, last), -1))
    return index, Outcome(slots, status, chosen >= 0)


def erase(index: Index, slots: Int32[Array, " n"]) -> Index:
    return index._replace(digests=put_digests(index.digests, slots, 0))


def vacate(index: Index, slots: Bool[Array, " slots"]) -> Index:
    return index._replace(digests=jnp.where(slots.reshape(index.digests.shape), 0, index.digests))


def split(
    index: Index, homes: Int32[Array, " slots"], buckets: int
) -> tuple[Index, Int32[Array, " slots"]]:
    """Moves each slot's entry to its bucket in a new index, and says which slot that is, or -1.

    An entry keeps its place in the bucket, so two old buckets must not share a home. That holds
    for `bucket_of(index.keys, count)` when the count is a multiple of the old one.
    """
    width = index.digests.shape[1]
    places = jnp.arange(len(homes), dtype=jnp.int32) % width
    moved = jnp.where(index.occupied & (homes >= 0), homes * width + places, -1)
    entries = index.keys, index.scores, index.digests.ravel()
    return Index(*occupy(empty(buckets, width), moved, *entries, capability=None)), moved


def _first_true(*cases: tuple[Array, ArrayLike]) -> Int8[Array, " n"]:
    status = jnp.int8(Status.SKIPPED)
    for condition, value in reversed(cases):
        status = jnp.where(condition, jnp.int8(value), status)
    return status
