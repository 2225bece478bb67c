"""What one exchange sends, counted exactly, and how long a simple model says that takes.

A block is what a device sends one owner. A relay block is what a relay forwards to one owner: its
node's blocks side by side, or less if it has merged them.
"""

import dataclasses
from typing import NamedTuple

from jctr.errors import Error, suggest
from jctr.routing.mesh import ROUTES, Route, check_shape

__all__ = ["ASSUMED_LINKS", "Link", "Links", "Traffic", "seconds", "traffic"]

TYPICAL_BYTES_SENT = 4 << 20
"""What `auto` takes one device to send in all: 16,384 rows of 128 bfloat16 values."""


class Link(NamedTuple):
    latency: float
    """Seconds that each message costs its sender."""
    bandwidth: float
    """Bytes a second out of one device."""

    def seconds(self, message_bytes: int) -> float:
        return self.latency + message_bytes / self.bandwidth


class Links(NamedTuple):
    local: Link
    """Inside a node."""
    rail: Link
    """Between nodes, to a device of the same local index."""
    cross_rail: Link
    """Between nodes, to a device of another local index."""


ASSUMED_LINKS = Links(
    local=Link(latency=1e-6, bandwidth=300e9),  # NVLink
    rail=Link(latency=5e-6, bandwidth=25e9),  # a 200 Gb/s adapter for each device, one switch
    cross_rail=Link(latency=7e-6, bandwidth=12.5e9),  # a spine with half the rails' capacity
)
"""Round figures for a GPU cluster. They are assumptions, not measurements."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hop:
    """One stage of an exchange, padding included. What a device keeps for itself is not counted."""

    name: str
    network: bool
    peers: int
    """How many devices the busiest one sends to."""
    cross_rail_peers: int = 0
    """How many of those are on another node and have another local index."""
    messages: int
    """Over all devices."""
    blocks: int
    """How many blocks each message stands for."""
    message_bytes: int

    @property
    def total_bytes(self) -> int:
        return self.messages * self.message_bytes


@dataclasses.dataclass(frozen=True)
class Traffic:
    """The hops of an exchange that send anything, in order."""

    hops: tuple[Hop, ...]

    @property
    def local_peers(self) -> int:
        return max((hop.peers for hop in self.hops if not hop.network), default=0)

    @property
    def remote_peers(self) -> int:
        return sum(hop.peers for hop in self.hops if hop.network)

    @property
    def network_messages(self) -> int:
        return sum(hop.messages for hop in self.hops if hop.network)

    @property
    def network_bytes(self) -> int:
        return sum(hop.total_bytes for hop in self.hops if hop.network)


def traffic(
    route: Route, nodes: int, local: int, block_bytes: int, relay_block_bytes: int | None = None
) -> Traffic:
    """Counts one exchange. A relay block defaults to `local` blocks; `flat` has no relay.

    >>> routing.costs.traffic("flat", nodes=2, local=1, block_bytes=100).network_bytes
    200
    """
    check_shape(nodes, local)
    if route not in ROUTES:
        raise Error(f"There is no route {route!r}. {suggest(str(route), ROUTES)}")
    relayed = local * block_bytes if relay_block_bytes is None else relay_block_bytes
    if min(block_bytes, relayed) < 0:
        raise Error(f"A block can't have {min(block_bytes, relayed)} bytes. Give 0 or more.")
    count = {"flat": _flat, "rail": _rail, "three_hop": _three_hop}[route]
    return Traffic(tuple(hop for hop in count(nodes, local, block_bytes, relayed) if hop.messages))


def seconds(sent: Traffic, links: Links = ASSUMED_LINKS) -> float:
    """The modelled time of an exchange, whose hops are taken not to overlap.

    >>> round(1e6 * routing.costs.seconds(routing.costs.traffic("rail", 16, 8, 32_768)))
    252
    """
    return sum(_hop_seconds(hop, links) for hop in sent.hops)


def fastest_route(nodes: int, local: int, block_bytes: int) -> Route:
    """The route with the least modelled time, and of equals the simplest."""
    return min(ROUTES, key=lambda route: seconds(traffic(route, nodes, local, block_bytes)))


def typical_block_bytes(nodes: int, local: int) -> int:
    """A device's batch is cut among all owners, so blocks shrink as the mesh grows."""
    check_shape(nodes, local)
    return -(-TYPICAL_BYTES_SENT // (nodes * local))


def _hop_seconds(hop: Hop, links: Links) -> float:
    """The model: a hop lasts until its busiest device has sent its messages, one after another."""
    direct = (links.rail if hop.network else links.local).seconds(hop.message_bytes)
    crossing = links.cross_rail.seconds(hop.message_bytes)
    return (hop.peers - hop.cross_rail_peers) * direct + hop.cross_rail_peers * crossing


def _flat(nodes: int, local: int, block: int, _: int) -> list[Hop]:
    across = Hop(
        name="network",
        network=True,
        peers=(nodes - 1) * local,
        cross_rail_peers=(nodes - 1) * (local - 1),
        messages=nodes * (nodes - 1) * local**2,
        blocks=1,
        message_bytes=block,
    )
    return [_inside_nodes("local", nodes, local, 1, block), across]


def _rail(nodes: int, local: int, block: int, relayed: int) -> list[Hop]:
    across = Hop(
        name="network",
        network=True,
        peers=nodes - 1,
        messages=nodes * (nodes - 1) * local,
        blocks=local,
        message_bytes=relayed,
    )
    return [_inside_nodes("to relay", nodes, local, nodes, nodes * block), across]


def _three_hop(nodes: int, local: int, block: int, relayed: int) -> list[Hop]:
    groups = -(-nodes // local)
    padded_nodes, peers = groups * local, min(groups, nodes - 1)
    across = Hop(
        name="network",
        network=True,
        peers=peers,
        cross_rail_peers=peers if local > 1 else 0,
        messages=nodes * (nodes - 1),
        blocks=local**2,
        message_bytes=local * relayed,
    )
    return [
        _inside_nodes("to relay", nodes, local, padded_nodes, padded_nodes * block),
        across,
        _inside_nodes("to owner", nodes, local, padded_nodes, groups * relayed),
    ]


def _inside_nodes(name: str, nodes: int, local: int, blocks: int, message_bytes: int) -> Hop:
    """An all-to-all among the devices of each node."""
    return Hop(
        name=name,
        network=False,
        peers=local - 1,
        messages=nodes * local * (local - 1),
        blocks=blocks,
        message_bytes=message_bytes,
    )
