"""All-to-all exchanges over the (node, local) mesh, for use inside `shard_map`.

A route has two stages. The first takes blocks to a relay on the sender's own node, where a caller
may merge them; the second crosses the network. `flat` has no relay, so its first stage stays put.
"""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Shaped

from jctr.errors import Error, suggest
from jctr.routing.costs import fastest_route, typical_block_bytes
from jctr.routing.mesh import AXES, LOCAL, NODE, ROUTES, Route


def choose_route(route: Literal["auto", Route], nodes: int, local: int) -> Route:
    """Resolves `auto` to the cost model's choice for a typical load. See docs/routing.md."""
    if route == "auto":
        return fastest_route(nodes, local, typical_block_bytes(nodes, local))
    if route not in ROUTES:
        raise Error(f"There is no route {route!r}. {suggest(str(route), ['auto', *ROUTES])}")
    return route


def exchange(
    blocks: Shaped[Array, "devices ..."], *, route: Literal["auto", Route] = "auto"
) -> Shaped[Array, "devices ..."]:
    """Sends `blocks[d]` to device d, and returns in `[s]` the block that device s sent here.

    Devices are numbered node by node. Every route gives the same result, for any type. The exchange
    is its own inverse and its own transpose, so it serves keys, rows and gradients alike.

    >>> mesh, split = routing.make_mesh(1, 2), jax.P(("node", "local"))
    >>> jax.shard_map(routing.exchange, mesh=mesh, in_specs=split, out_specs=split)(np.arange(4))
    Array([0, 2, 1, 3], dtype=int32)
    """
    nodes, local = _shape()
    if blocks.shape[:1] != (nodes * local,):
        raise Error(
            f"exchange got the shape {blocks.shape} on a mesh of {nodes} x {local}. "
            f"Give it a first axis of {nodes * local}, with a block for each device."
        )
    route = choose_route(route, nodes, local)
    if blocks.size == 0:
        return blocks
    return to_owner(to_relay(blocks, route), route).reshape(blocks.shape)


def to_relay(
    blocks: Shaped[Array, "devices ..."], route: Route
) -> Shaped[Array, "owners senders ..."]:
    """The first stage: a relay gets its node's blocks for each of the owners that it serves."""
    nodes, local = _shape()
    rest = blocks.shape[1:]
    if route == "flat":
        return blocks[:, None]
    by_node = blocks.reshape(nodes, local, *rest)
    if route == "rail":
        return _all_to_all(by_node, LOCAL, 1)
    gathered = _all_to_all(_grouped(by_node), LOCAL, 1)
    return gathered.swapaxes(1, 2).reshape(-1, local, *rest)


def from_relay(
    blocks: Shaped[Array, "owners senders ..."], route: Route
) -> Shaped[Array, "devices ..."]:
    """The inverse of `to_relay`."""
    nodes, local = _shape()
    rest = blocks.shape[2:]
    if route == "flat":
        return blocks[:, 0]
    if route == "three_hop":
        blocks = blocks.reshape(-1, local, local, *rest).swapaxes(1, 2)
    return _all_to_all(blocks, LOCAL, 1).reshape(-1, *rest)[: nodes * local]


def to_owner(blocks: Shaped[Array, "owners ..."], route: Route) -> Shaped[Array, "relays ..."]:
    """The second stage: an owner gets one block from each relay that serves it."""
    nodes, local = _shape()
    if route != "three_hop":
        return _all_to_all(blocks, AXES if route == "flat" else NODE, 0)
    crossed = _cross_network(blocks.reshape(-1, local, *blocks.shape[1:]))
    return _all_to_all(crossed, LOCAL, 1).reshape(blocks.shape)[:nodes]


def from_owner(blocks: Shaped[Array, "relays ..."], route: Route) -> Shaped[Array, "owners ..."]:
    """The inverse of `to_owner`."""
    if route != "three_hop":
        return to_owner(blocks, route)
    return _cross_network(_all_to_all(_grouped(blocks), LOCAL, 1)).reshape(-1, *blocks.shape[1:])


def owners_served(route: Route) -> jax.Array:
    """The owner of each block that this relay holds. Padding has a number past the last device."""
    nodes, local = _shape()
    if route == "flat":
        return jnp.arange(nodes * local)
    if route == "rail":
        return jnp.arange(nodes) * local + lax.axis_index(LOCAL)
    group, owner = jnp.divmod(jnp.arange(_groups() * local), local)
    return (group * local + lax.axis_index(LOCAL)) * local + owner


def _shape() -> tuple[int, int]:
    try:
        return lax.axis_size(NODE), lax.axis_size(LOCAL)
    except NameError:
        raise Error(
            f"An exchange needs the axes {AXES}. Call it inside jax.shard_map, over make_mesh()."
        ) from None


def _groups() -> int:
    """Three-hop takes the nodes in groups, as many to a group as a node has devices."""
    nodes, local = _shape()
    return -(-nodes // local)


def _grouped(by_node: Shaped[Array, "nodes ..."]) -> Shaped[Array, "groups local ..."]:
    nodes, local = _shape()
    padding = [(0, _groups() * local - nodes)] + [(0, 0)] * (by_node.ndim - 1)
    return jnp.pad(by_node, padding).reshape(-1, local, *by_node.shape[1:])


def _all_to_all(blocks: Array, axes: str | tuple[str, ...], dimension: int) -> Array:
    if blocks.shape[dimension] == 1:
        return blocks
    return lax.all_to_all(blocks, axes, dimension, dimension)


def _cross_network(blocks: Shaped[Array, "groups ..."]) -> Shaped[Array, "groups ..."]:
    """Swaps blocks between device (n, m mod L) and device (m, n mod L), for all nodes n and m.

    The local index changes on the way, so this is no all-to-all along an axis. In round r each
    group of nodes sends to the group r after it, which makes every round one to one.
    """
    (nodes, local), groups = _shape(), _groups()
    group, arrived = lax.axis_index(NODE) // local, jnp.zeros_like(blocks)
    for turn in range(groups):
        pairs = [
            (source * local + dest % local, dest * local + source % local)
            for source in range(nodes)
            for dest in range(nodes)
            if dest // local == (source // local + turn) % groups
        ]
        received = lax.ppermute(blocks[(group + turn) % groups], AXES, pairs)
        arrived = arrived.at[(group - turn) % groups].set(received)
    return arrived
