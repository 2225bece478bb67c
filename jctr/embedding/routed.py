"""Reads and updates a sharded stack from inside `shard_map`.

Each key is sent once by its device, and once by its node. Buffers hold the expected load, and what
doesn't fit goes in further rounds. A round serves every request for a range of each owner's
addresses, so a row's gradients all arrive together and its optimizer runs once.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int32

from jctr.embedding.layout import MAX_ADDRESS, Layout, Stack
from jctr.embedding.transfers import own_rows
from jctr.kernels.gather import take
from jctr.kernels.row_update import (
    Gradients,
    Rule,
    grouped,
    number_distinct,
    put,
    sort_rows,
    sum_rows,
    update_rows,
)
from jctr.routing import all_to_all
from jctr.routing.mesh import AXES

T = TypeVar("T")
ByOwner = Int32[Array, " owners"]


class _Requests(NamedTuple):
    """Addresses that a device wants, grouped."""

    addresses: Int32[Array, " entries"]
    order: Int32[Array, " entries"]
    """Where each was before grouping."""
    ranks: Int32[Array, " entries"]
    """The place of each among the distinct ones."""
    distinct: Int32[Array, " entries"]
    """Ascending, padded with `MAX_ADDRESS`."""


class _Hop(NamedTuple):
    """One round's worth of some requests, as a block of distinct addresses for each owner."""

    blocks: Int32[Array, "owners capacity"]
    slots: Int32[Array, " entries"]
    """Where each grouped request is in the blocks, or -1 if it isn't in this round."""
    order: Int32[Array, " entries"]

    def slots_as_asked(self) -> Int32[Array, " entries"]:
        return put(self.slots, self.order, self.slots)


class _Round(NamedTuple):
    source: _Hop
    relay: _Hop | None
    rows: Int32[Array, "relays capacity"]
    """What this device is asked for, as rows of its own shard."""


def fetch(
    layout: Layout,
    stack: Stack,
    weights: Array,
    addresses: Int32[Array, " entries"],
    read: Callable[[Array, Int32[Array, " entries"]], Array],
    zeros: Array,
) -> tuple[Array, Int32[Array, ""]]:
    """Adds up `read(fetched rows, where each address is in them)` over rounds, and counts those."""
    dim = stack.like.dim

    def serve(this: _Round, total: Array) -> Array:
        rows = all_to_all.from_owner(take(weights, this.rows).astype(zeros.dtype), layout.route)
        shape = len(rows), -1, stack.capacities[0], dim
        if this.relay is not None:
            rows = take(rows.reshape(-1, dim), this.relay.slots_as_asked())
        rows = all_to_all.from_relay(rows.reshape(shape), layout.route)
        return total + read(rows.reshape(-1, dim), this.source.slots_as_asked())

    return _in_rounds(layout, stack, _requests(*sort_rows(addresses)), serve, zeros)


def update(
    layout: Layout, stack: Stack, arrays: tuple[Array, ...], gradients: Gradients, rule: Rule
) -> tuple[Array, ...]:
    """Sends the gradients to their owners, summed at the source and at the relay on the way."""
    dim, dtype = stack.like.dim, gradients.values.dtype

    def summed(hop: _Hop, gradients: Gradients) -> Array:
        sums = sum_rows(
            gradients._replace(rows=hop.slots), hop.blocks.size, capability=layout.kernel_capability
        )
        return sums.astype(dtype).reshape(*hop.blocks.shape, dim)

    def serve(this: _Round, arrays: tuple[Array, ...]) -> tuple[Array, ...]:
        values = all_to_all.to_relay(summed(this.source, gradients), layout.route)
        if (relay := this.relay) is not None:
            values = summed(
                relay, Gradients(relay.slots, relay.order, None, values.reshape(-1, dim))
            )
        values = all_to_all.to_owner(values.reshape(len(values), -1, dim), layout.route)
        arrived = grouped(this.rows.ravel(), values.reshape(-1, dim))
        return update_rows(arrays, arrived, rule, capability=layout.kernel_capability)

    return _in_rounds(layout, stack, _requests(gradients.rows, gradients.sources), serve, arrays)[0]


def _in_rounds(
    layout: Layout, stack: Stack, requests: _Requests, serve: Callable[[_Round, T], T], carry: T
) -> tuple[T, Int32[Array, ""]]:
    starts = jnp.arange(stack.shards, dtype=jnp.int32) * stack.shard_rows
    ends = starts + stack.shard_rows

    def one_round(state: tuple[ByOwner, Array, T]) -> tuple[ByOwner, Array, T]:
        floor, rounds, carry = state
        this, limit = _plan(layout, stack, requests, floor, ends)
        return limit, rounds + 1, serve(this, carry)

    state = starts, jnp.int32(0), carry
    _, rounds, carry = jax.lax.while_loop(lambda s: (s[0] < ends).any(), one_round, state)
    return carry, rounds


def _plan(
    layout: Layout, stack: Stack, requests: _Requests, floor: ByOwner, ends: ByOwner
) -> tuple[_Round, ByOwner]:
    """The round that starts at `floor`, and the addresses at which it stops.

    It stops, for each owner, at the lowest address that any device or relay had no room for.
    """
    everyone = jnp.arange(stack.shards)
    at_source, at_relay = stack.capacities
    limit = jnp.minimum(ends, _nth_from(requests, floor, at_source))
    relay = None
    if layout.route != "flat":
        offered = _hop(stack, requests, everyone, floor, limit, at_source).blocks
        # Sent plus one, so that the zeros with which a route pads its blocks come out as -1.
        merged = _requests(*sort_rows(all_to_all.to_relay(offered + 1, layout.route).ravel() - 1))
        limit = jnp.minimum(limit, _nth_from(merged, floor, at_relay))
    limit = jax.lax.pmin(limit, AXES)
    source = _hop(stack, requests, everyone, floor, limit, at_source)
    if layout.route != "flat":
        relay = _hop(stack, merged, all_to_all.owners_served(layout.route), floor, limit, at_relay)
    asked = all_to_all.to_owner((relay or source).blocks, layout.route)
    return _Round(source, relay, own_rows(stack, asked)), limit


def _requests(addresses: Array, order: Array) -> _Requests:
    distinct, ranks = number_distinct(addresses)
    return _Requests(addresses, order, ranks, jnp.where(distinct < 0, MAX_ADDRESS, distinct))


def _nth_from(requests: _Requests, floor: Array, n: Array | int) -> Array:
    """The n-th distinct address at or above `floor`."""
    first = jnp.searchsorted(requests.distinct, floor)
    return requests.distinct.at[first + n].get(mode="fill", fill_value=MAX_ADDRESS)


def _hop(
    stack: Stack, requests: _Requests, owners: Array, floor: ByOwner, limit: ByOwner, capacity: int
) -> _Hop:
    """Packs the requests from `floor` up to `limit` into a block for each of `owners`."""
    high = limit.at[owners].get(mode="fill", fill_value=0)
    low = floor.at[owners].get(mode="fill", fill_value=0)
    blocks = _nth_from(requests, low[:, None], jnp.arange(capacity)[None, :])
    block_of_owner = jnp.zeros_like(floor).at[owners].set(jnp.arange(len(owners)), mode="drop")
    base = block_of_owner * capacity - jnp.searchsorted(requests.distinct, floor)
    owner = jnp.maximum(requests.addresses, 0) // stack.shard_rows
    now = (requests.addresses >= floor[owner]) & (requests.addresses < limit[owner])
    slots = jnp.where(now, base[owner] + requests.ranks, -1)
    return _Hop(jnp.where(blocks < high[:, None], blocks, -1), slots, requests.order)
