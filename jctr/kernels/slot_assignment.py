"""Chooses a slot for each new key of a hash table, without writing to the table.

A bucket's newcomers line up best first, by score and then key. Its slots line up worst first: the
vacant ones in order, then the held ones by score and key. The r-th newcomer gets the r-th slot,
unless that holds a higher score. So no two get one slot, and the bucket ends up with its best.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int32, UInt8, UInt32

from jctr.kernels import launch
from jctr.kernels.row_update import put

_LINED_UP = 1024
_NEWCOMERS = 16
_CHAINS = 4
"""A bucket's newcomers are linked in several chains, so that a crowd is walked side by side."""
_PROGRAMS = 8192
_CHUNK = 256


class Newcomers(NamedTuple):
    """Keys that are distinct within a bucket, and not in it. Bucket -1 marks padding."""

    keys: UInt32[Array, "n 2"]
    scores: UInt32[Array, "#n 2"]
    """One for each, or one for all."""
    buckets: Int32[Array, " n"]
    may_evict: Bool[Array, " n"]
    """The same for all of a bucket's newcomers."""


def choose_slots(
    held: UInt32[Array, "slots 2"],
    held_scores: UInt32[Array, "slots 2"],
    digests: UInt8[Array, "buckets width"],
    newcomers: Newcomers,
    *,
    always: bool,
    capability: launch.Capability,
) -> tuple[Int32[Array, " n"], Bool[Array, " n"]]:
    """Each newcomer's slot or -1, and whether it evicts. With `always`, it beats any score."""
    if not len(newcomers.keys):
        return newcomers.buckets, newcomers.may_evict
    if capability is None:
        each = newcomers._replace(scores=jnp.broadcast_to(newcomers.scores, newcomers.keys.shape))
        return _choose_slots(held, held_scores, digests, each, always)
    return _launch(held, held_scores, digests, newcomers, always, capability)


def positions(mask: Bool[Array, " n"], size: int) -> Int32[Array, " size"]:
    """Where `mask` is true, padded with -1. `jnp.nonzero` takes a second sum and atomic adds."""
    places = jnp.where(mask, jnp.cumsum(mask, dtype=jnp.int32) - 1, -1)
    return put(jnp.full(size, -1, jnp.int32), places, jnp.arange(len(mask), dtype=jnp.int32))


def _launch(
    held: Array,
    held_scores: Array,
    digests: Array,
    newcomers: Newcomers,
    always: bool,
    capability: int,
) -> tuple[Array, Array]:
    """Buckets may share the `cells` where chains start, so a small batch costs little."""
    keys, scores, buckets, may_evict = newcomers
    count, width, zero = len(keys), digests.shape[1], jnp.zeros(1, jnp.int32)
    numbers = jax.ShapeDtypeStruct((count,), jnp.int32)
    cells = launch.block(min(count, len(digests)), most=2**24)
    heads, total, links, line = launch.launch(
        "slot_assignment.line_up",
        *(buckets, count),
        updated=[jnp.full(cells * _CHAINS, -1, jnp.int32), zero],
        outputs=[numbers, numbers],
        grid=(launch.blocks(count, _LINED_UP),),
        capability=capability,
        warps=8,
        ENTRIES=_LINED_UP,
        CELLS=cells,
        CHAINS=_CHAINS,
    )
    slots, contested, firsts, successors, vacancies = launch.launch(
        "slot_assignment.choose_vacancies",
        *(digests, keys, scores, buckets, may_evict.astype(jnp.int8), heads, links, line, total),
        updated=[jnp.full_like(buckets, -1), zero],
        outputs=[numbers, numbers, jax.ShapeDtypeStruct((count, width // 32), jnp.uint32)],
        grid=(min(launch.blocks(count, _NEWCOMERS), _PROGRAMS),),
        capability=capability,
        warps=1,
        SCORED=len(scores) > 1,
        SHARED=cells < len(digests),
        NEWCOMERS=_NEWCOMERS,
        CELLS=cells,
        CHAINS=_CHAINS,
        WIDTH=width,
    )
    slots, evicts = launch.launch(
        "slot_assignment.choose_victims",
        *(held, held_scores, scores, buckets, firsts, successors, vacancies, contested),
        updated=[slots, jnp.zeros(count, jnp.int8)],
        grid=(min(count, _PROGRAMS),),
        capability=capability,
        warps=1,
        ALWAYS=always,
        SCORED=len(scores) > 1,
        WIDTH=width,
    )
    return slots, evicts != 0


def _choose_slots(
    held: Array, held_scores: Array, digests: Array, newcomers: Newcomers, always: bool
) -> tuple[Array, Array]:
    _, scores, buckets, may_evict = newcomers
    count, width = len(buckets), digests.shape[1]
    entries, places = jnp.arange(count, dtype=jnp.int32), jnp.arange(width, dtype=jnp.int32)
    order = _line_up(newcomers)
    line = jnp.where(order >= 0, buckets[order], -1)
    leads = line != jnp.pad(line[:-1], (1, 0), constant_values=-1)
    ranks = entries - jax.lax.cummax(jnp.where(leads, entries, 0))

    def fill_vacancies(at: Array, chosen: tuple[Array, Array]) -> tuple[Array, Array]:
        vacancies = jnp.cumsum(digests[line[at]] == 0, axis=1, dtype=jnp.int32)
        place = (vacancies <= ranks[at][:, None]).sum(axis=1, dtype=jnp.int32)
        slots = jnp.where(place < width, line[at] * width + place, -1)
        return put(chosen[0], at, slots), put(chosen[1], at, vacancies[:, -1])

    def evict(at: Array, victims: Array) -> Array:
        """Serves all who are left in the buckets where `at` is the first to find no vacancy."""
        slots = line[at][:, None] * width + places[None]
        worst_first = digests[line[at]] != 0, *_high_first(held_scores[slots], held[slots])
        is_held, high, low, *_, slots = jax.lax.sort((*worst_first, slots), num_keys=5)
        rival = (at - ranks[at])[:, None] + places[None]
        own_high, own_low = _high_first(scores[order[rival]])
        wins = always | (own_high > high) | ((own_high == high) & (own_low >= low))
        wins &= is_held & (at >= 0)[:, None] & (line[rival] == line[at][:, None])
        return put(victims, jnp.where(wins, rival, -1), slots)

    nothing, hopeful = jnp.full_like(line, -1), (line >= 0) & (ranks < width)
    vacant, vacancies = _for_chunks(hopeful, fill_vacancies, (nothing, nothing))
    victims = _for_chunks((ranks == vacancies) & may_evict[order], evict, nothing)
    victims, vacant = put(nothing, order, victims), put(nothing, order, vacant)
    return jnp.maximum(vacant, victims), victims >= 0


def _line_up(newcomers: Newcomers) -> Int32[Array, " n"]:
    """The newcomers by bucket, best first, and then -1."""
    keys, scores, buckets, _ = newcomers
    order, few = positions(buckets >= 0, len(buckets)), len(buckets) // 8

    def sort_first(count: int) -> Array:
        at = order[:count]
        bucket = jnp.where(at >= 0, buckets[at], -1).astype(jnp.uint32)
        best_first = [~word for word in _high_first(scores[at], keys[at])]
        at = jax.lax.sort((bucket, *best_first, at), num_keys=5)[-1]
        # On the whole array, `.at[:count]` makes an empty constant, which `per_device` forbids.
        return jax.lax.dynamic_update_slice(order, at, (0,))

    if few < _CHUNK:
        return sort_first(len(order))
    # A sort by five words is slow, and most of a large batch is usually padding.
    return jax.lax.cond(order[few] < 0, lambda: sort_first(few), lambda: sort_first(len(order)))


def _high_first(*pairs: Array) -> list[Array]:
    return [pair[..., word] for pair in pairs for word in (1, 0)]


def _for_chunks(mask: Bool[Array, " n"], step: Callable[[Array, Any], Any], state: Any) -> Any:
    """Runs `step` on the true positions, a chunk at a time and padded with -1, so that the work
    follows their number."""
    size, count = min(_CHUNK, len(mask)), mask.sum(dtype=jnp.int32)
    chunks = positions(mask, launch.blocks(len(mask), size) * size).reshape(-1, size)
    return jax.lax.fori_loop(0, -(-count // size), lambda n, state: step(chunks[n], state), state)
