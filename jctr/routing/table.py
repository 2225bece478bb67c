"""The next-hop table of three-hop routing. It lives on the host, so nodes may differ in size."""

import dataclasses
import enum
from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any, NamedTuple, Self

import jax
from jax.sharding import Mesh

from jctr.errors import Error, show
from jctr.routing.mesh import AXES, LOCAL
from jctr.routing.processes import node_of_process
from jctr.routing.view import Peer, RankView


class HopKind(enum.Enum):
    NOTFOUND = 0
    """The destination is no rank of the job."""
    DONE = 1
    """The message has arrived."""
    ISLOCAL = 2
    """To the destination, which is on this node."""
    SRCREP = 3
    """To the rank of this node that talks to the destination's node."""
    DESTREP = 4
    """Over the network, to the rank of the destination's node that talks to this one."""


class NextHop(NamedTuple):
    kind: HopKind
    rank: int | None
    """Who holds the message next: the same rank after `DONE`, and None after `NOTFOUND`."""


@dataclasses.dataclass(frozen=True, init=False)
class RouteTable:
    """Routes of at most three hops, with a single link between any two nodes.

    `node_of_rank` gives each rank's node by any label, such as a host name; nodes are then numbered
    in the order of their lowest ranks. `devices`, one a rank, are the addresses that views show.

    >>> routing.RouteTable([0, 1, 0, 1, 0, 1]).route(4, 5)
    (4, 2, 1, 5)
    """

    node_of_rank: tuple[int, ...]
    ranks_of_node: tuple[tuple[int, ...], ...] = dataclasses.field(repr=False)
    devices: tuple[Any, ...] = dataclasses.field(repr=False)

    def __init__(
        self, node_of_rank: Sequence[Hashable], *, devices: Sequence[Any] | None = None
    ) -> None:
        members = _ranks_by_node(node_of_rank)
        size = len(node_of_rank)
        if devices is not None and len(devices) != size:
            raise Error(f"There are {size} ranks and {len(devices)} devices. Give one a rank.")
        numbers = {rank: node for node, ranks in enumerate(members) for rank in ranks}
        object.__setattr__(self, "node_of_rank", tuple(numbers[rank] for rank in range(size)))
        object.__setattr__(self, "ranks_of_node", members)
        object.__setattr__(self, "devices", (None,) * size if devices is None else tuple(devices))

    @classmethod
    def of_mesh(cls, mesh: Mesh) -> Self:
        """A rank for each device, numbered node by node as `exchange` numbers them."""
        if mesh.axis_names != AXES:
            raise Error(f"The mesh has the axes {mesh.axis_names}, not {AXES}. Use make_mesh.")
        nodes = [rank // mesh.shape[LOCAL] for rank in range(mesh.size)]
        return cls(nodes, devices=list(mesh.devices.flat))

    @classmethod
    def of_job(cls) -> Self:
        """A rank for each device of the running job, numbered process by process."""
        node_of = node_of_process()
        devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
        return cls([node_of[device.process_index] for device in devices], devices=devices)

    def next_hop(self, rank: int, dest: int) -> NextHop:
        """Where `rank` sends a message that is bound for `dest`."""
        rank = self._checked(rank)
        if not self._has(dest):
            return NextHop(HopKind.NOTFOUND, None)
        if dest == rank:
            return NextHop(HopKind.DONE, rank)
        here, there = self.node_of_rank[rank], self.node_of_rank[dest]
        if here == there:
            return NextHop(HopKind.ISLOCAL, int(dest))
        if (srcrep := self._representative(here, towards=there)) != rank:
            return NextHop(HopKind.SRCREP, srcrep)
        return NextHop(HopKind.DESTREP, self._representative(there, towards=here))

    def route(self, source: int, dest: int) -> tuple[int, ...]:
        """The ranks that hold a message in turn, both ends included."""
        ranks, dest = [self._checked(source)], self._checked(dest)
        while ranks[-1] != dest:
            following = self.next_hop(ranks[-1], dest).rank
            assert following is not None
            ranks.append(following)
        return tuple(ranks)

    def view(self, rank: int | None = None) -> RankView:
        """The table as any `rank` sees it; by default, as this process's first device does."""
        rank = self._own_rank() if rank is None else self._checked(rank)
        node, nodes = self.node_of_rank[rank], len(self.ranks_of_node)
        neighbours = self.ranks_of_node[node]
        destreps = tuple(self._representative(other, towards=node) for other in range(nodes))
        return RankView(
            global_rank=rank,
            global_size=len(self.node_of_rank),
            local_rank=neighbours.index(rank),
            local_size=len(neighbours),
            node=node,
            nodes=nodes,
            local_map=tuple(Peer(peer, 0, self.devices[peer]) for peer in neighbours),
            remote_map=tuple(
                Peer(peer, other, self.devices[peer])
                for other, peer in enumerate(destreps)
                if other != node and self._representative(node, towards=other) == rank
            ),
            node_of_rank=self.node_of_rank,
            destrep_of_node=destreps if nodes > 1 else (),
        )

    def _representative(self, node: int, *, towards: int) -> int:
        """The rank of `node` that sends to the node `towards`, and receives from it."""
        ranks = self.ranks_of_node[node]
        return ranks[towards % len(ranks)]

    def _has(self, rank: int) -> bool:
        if not isinstance(rank, Integral):
            raise Error(f"{show(rank)} can't be a rank. Give an integer.")
        return 0 <= rank < len(self.node_of_rank)

    def _checked(self, rank: int) -> int:
        if not self._has(rank):
            raise Error(f"There is no rank {rank}. Give one from 0 to {len(self.devices) - 1}.")
        return int(rank)

    def _own_rank(self) -> int:
        for rank, device in enumerate(self.devices):
            if device is not None and device.process_index == jax.process_index():
                return rank
        raise Error("This process has no device in the table. Name a rank, as in view(0).")


def _ranks_by_node(node_of_rank: Sequence[Hashable]) -> tuple[tuple[int, ...], ...]:
    remedy = "List the node of each rank, as in [0, 0, 1, 1]."
    ranks: dict[Hashable, list[int]] = {}
    try:
        for rank in range(len(node_of_rank)):
            ranks.setdefault(node_of_rank[rank], []).append(rank)
    except (TypeError, KeyError):
        raise Error(f"node_of_rank is {show(node_of_rank)}. {remedy}") from None
    if not ranks:
        raise Error(f"node_of_rank is empty. {remedy}")
    return tuple(map(tuple, ranks.values()))
