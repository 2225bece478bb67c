"""Takes each key to the device that holds its bucket and brings back an answer, in `shard_map`.

A key is sent once by its device, and once by its node. Buffers hold the expected load, and what
doesn't fit goes in further rounds. An owner answers only when all its keys have arrived, since a
bucket's newcomers must compete at once.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int32

from jctr.embedding.dynamic.directory import Directory
from jctr.embedding.layout import Layout
from jctr.kernels.duplicates import last_copy
from jctr.kernels.gather import take
from jctr.kernels.launch import Capability, blocks
from jctr.kernels.row_update import put, sort_rows
from jctr.kernels.slot_assignment import positions
from jctr.kv.index import is_last
from jctr.kv.words import Words
from jctr.routing import all_to_all
from jctr.routing.mesh import AXES, LOCAL, NODE

T = TypeVar("T")


class Requests(NamedTuple):
    """Keys on their way. All zeros is padding."""

    keys: Words
    tags: Int32[Array, " n"]
    """Above 0. Of a key's copies, the highest tag arrives."""
    copies: Int32[Array, " n"] | None
    """How many entries each stands for, if the owner needs to know."""


class _Sent(NamedTuple):
    pending: Bool[Array, " n"]
    rounds: Int32[Array, " n"]
    """The round in which each request went."""
    slots: Int32[Array, " n"]
    """Its place in the block that its owner was sent."""
    inbox: Int32[Array, "rounds relays capacity words"]


def ask_owners(
    layout: Layout,
    directory: Directory,
    requests: Requests,
    owners: Int32[Array, " n"],
    spaces_of: Callable[[Array], Array],
    answer: Callable[[T, Requests], tuple[T, Int32[Array, " m"]]],
    state: T,
) -> tuple[T, Int32[Array, " n"]]:
    """Has each owner `answer` all the distinct keys sent to it, and returns each request's answer.

    `spaces_of` gives the key space of each tag, or -1 for padding. Owner -1 sends nothing.
    """
    capability, route = layout.kernel_capability, layout.route
    at_source, at_relay = capacities(layout, directory, len(owners))
    senders = 1 if route == "flat" else jax.lax.axis_size(LOCAL)

    def merged(arrived: Array) -> tuple[Requests, Array]:
        return _merged(_unpacked(arrived), spaces_of, capability)

    def send(carried: tuple[Any, Array, _Sent]) -> tuple[Any, Array, _Sent]:
        _, number, sent = carried
        pending = jnp.where(sent.pending, owners, -1)
        places = _places(pending, at_source)
        offered = _in_blocks(requests, places, layout.mesh.size, at_source)
        arrived = all_to_all.to_relay(offered, route)
        relayed, last = merged(arrived)
        onward = _places_by_block(is_last(last).reshape(len(arrived), -1), at_relay)
        crossed = all_to_all.to_owner(_in_blocks(relayed, onward, len(arrived), at_relay), route)
        # The relay says where it put each key. One that it had no room for is offered again.
        receipts = take(jnp.where(onward < 0, 0, onward % at_relay + 1), last)
        receipts = all_to_all.from_relay(receipts.reshape(arrived.shape[:-1]), route)
        gone = (slots := take(receipts.ravel(), places) - 1) >= 0
        sent = _Sent(
            sent.pending & ~gone,
            jnp.where(gone, number, sent.rounds),
            jnp.where(gone, slots, sent.slots),
            sent.inbox.at[number].set(crossed),
        )
        return jax.lax.pmax(sent.pending.any().astype(jnp.int32), AXES) > 0, number + 1, sent

    def answer_first(rounds: int, _: Array, carried: tuple[T, Array]) -> tuple[T, Array]:
        arrived, last = merged(sent.inbox[:rounds])
        state, answers = answer(carried[0], arrived)
        answers = take(answers, last).reshape(rounds, relays, at_relay)
        return state, jax.lax.dynamic_update_slice(carried[1], answers, (0, 0, 0))

    def reply(number: Array, own: Array) -> Array:
        served = all_to_all.from_owner(answers[number], route)
        by_owner = all_to_all.from_relay(jnp.repeat(served[:, None], senders, axis=1), route)
        return jnp.where(sent.rounds == number, by_owner[owners, sent.slots], own)

    # In a round, either a relay sends a full block or each of its senders is rid of one.
    most = blocks(len(owners), at_source) + (senders > 1) * (senders * len(owners) // at_relay)
    relays, never = layout.mesh.size // senders, jnp.full_like(owners, -1)
    inbox = jnp.zeros((most, relays, at_relay, _packed(requests).shape[1]), jnp.int32)
    start = True, jnp.int32(0), _Sent(owners >= 0, never, never, inbox)
    _, rounds, sent = jax.lax.while_loop(lambda carried: carried[0], send, start)
    # The inbox has room for the worst batch, and the usual one shouldn't pay for that.
    # These are loops of one turn or none, since XLA would copy the index for a `cond`.
    answers = inbox[..., 0]
    for size, wanted in (1, rounds == 1), (most, rounds > 1):
        turn = functools.partial(answer_first, size)
        state, answers = jax.lax.fori_loop(0, wanted.astype(jnp.int32), turn, (state, answers))
    return state, jax.lax.fori_loop(0, rounds, reply, never)


def tell_everyone(
    layout: Layout,
    directory: Directory,
    news: Any,
    chosen: Bool[Array, " n"],
    hear: Callable[[T, Any, Bool[Array, " m"]], T],
    state: T,
) -> T:
    """Has every device `hear` the chosen entries of every device's `news`, some at a time."""
    if layout.mesh.size == 1:
        return hear(state, news, chosen)
    size = news_capacity(layout, directory, len(chosen))
    rounds = positions(chosen, blocks(len(chosen), size) * size).reshape(-1, size)
    counts = _gathered(chosen.sum(dtype=jnp.int32)[None])

    def tell(number: Array, state: T) -> T:
        heard = _gathered(jax.tree.map(lambda array: take(array, rounds[number]), news))
        return hear(
            state, heard, (number * size + jnp.arange(size)[None] < counts[:, None]).ravel()
        )

    return jax.lax.fori_loop(0, -(-counts.max() // size), tell, state)


def capacities(layout: Layout, directory: Directory, entries: int) -> tuple[int, int]:
    """The keys for one owner that a device with so many entries, and its relay, send in a round."""
    at_source, at_relay = directory.capacities
    if not at_source:
        at_source = blocks(entries, directory.shards)
        at_relay = at_source * layout.mesh.shape[LOCAL]
    return at_source, at_source if layout.route == "flat" else at_relay


def news_capacity(layout: Layout, directory: Directory, entries: int) -> int:
    """A sixteenth of the keys that a device may send, as most of them are no news."""
    return blocks(capacities(layout, directory, entries)[0] * directory.shards, 16)


def _gathered(arrays: Any) -> Any:
    """Across the network first, so that a node receives each device's part once."""
    return jax.lax.all_gather(jax.lax.all_gather(arrays, NODE, tiled=True), LOCAL, tiled=True)


def _merged(
    requests: Requests, spaces_of: Callable[[Array], Array], capability: Capability
) -> tuple[Requests, Int32[Array, " n"]]:
    """Each key's requests as one at its last copy, and where that is."""
    keys, tags, copies = requests
    last = last_copy(keys, spaces_of(tags), capability=capability)
    at_last = jnp.zeros_like(tags).at[jnp.where(last < 0, len(last), last)]
    copies = None if copies is None else at_last.add(copies, mode="drop")
    return Requests(keys, at_last.max(tags, mode="drop"), copies), last


def _places(owners: Int32[Array, " n"], capacity: int) -> Int32[Array, " n"]:
    """Each request's place in a block for each owner, or -1 if there is no room."""
    grouped, order = sort_rows(owners)
    line = jnp.arange(len(owners), dtype=jnp.int32)
    ranks = line - jax.lax.cummax(jnp.where(grouped != jnp.roll(grouped, 1), line, 0))
    fits = (grouped >= 0) & (ranks < capacity)
    return put(owners, order, jnp.where(fits, grouped * capacity + ranks, -1))


def _places_by_block(chosen: Bool[Array, "blocks n"], capacity: int) -> Int32[Array, " blocks*n"]:
    """`_places` for requests that are already grouped."""
    ranks = jnp.cumsum(chosen, axis=1, dtype=jnp.int32) - 1
    firsts = capacity * jnp.arange(len(chosen), dtype=jnp.int32)[:, None]
    return jnp.where(chosen & (ranks < capacity), firsts + ranks, -1).ravel()


def _in_blocks(requests: Requests, places: Array, count: int, capacity: int) -> Array:
    words = _packed(requests)
    empty = jnp.zeros((count * capacity, words.shape[1]), jnp.int32)
    return put(empty, places, words).reshape(count, capacity, -1)


def _packed(requests: Requests) -> Int32[Array, "n words"]:
    keys, tags, copies = requests
    return jnp.column_stack([keys.view(jnp.int32), tags, *([] if copies is None else [copies])])


def _unpacked(words: Int32[Array, "... words"]) -> Requests:
    words = words.reshape(-1, words.shape[-1])
    copies = words[:, 3] if words.shape[1] > 3 else None
    return Requests(words[:, :2].view(jnp.uint32), words[:, 2], copies)
