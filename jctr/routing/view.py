"""What one rank knows of a route table, and its dump."""

import dataclasses
import os
import sys
from typing import Any, NamedTuple

from jctr._util.atomic import write_text
from jctr._util.paths import user_path


class Peer(NamedTuple):
    rank: int
    subrank: int
    """The peer's node in the remote map, and 0 in the local map."""
    device: Any
    """A `jax.Device`, or None in a table without devices."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class RankView:
    """A rank's place in the job and the peers it talks to. `RouteTable.view` makes one."""

    global_rank: int
    global_size: int
    local_rank: int
    local_size: int
    node: int
    nodes: int
    local_map: tuple[Peer, ...]
    """The ranks of this node in ascending order, this one included."""
    remote_map: tuple[Peer, ...]
    """The DESTREP of each node for which this rank is the SRCREP, by ascending node."""
    node_of_rank: tuple[int, ...] = dataclasses.field(repr=False)
    destrep_of_node: tuple[int, ...] = dataclasses.field(repr=False)
    """Where this node's traffic enters each node, its own included. Empty if there is no other."""

    def dump(self, prefix: str | os.PathLike[str] | None = None) -> None:
        """Writes `PREFIX.RANK.id`, `.lmap` and `.rmap`, or all three to stderr."""
        for suffix, lines in _sections(self).items():
            text = "".join(f"NX-{self.global_rank}: {line}\n" for line in lines)
            if prefix is None:
                sys.stderr.write(text)
            else:
                write_text(user_path(f"{os.fspath(prefix)}.{self.global_rank}.{suffix}"), text)


def _sections(view: RankView) -> dict[str, list[str]]:
    place = view.global_rank, view.global_size, view.local_rank, view.local_size
    own = _address(view.local_map[view.local_rank])
    return {
        "id": [
            _words(*place, view.node, view.nodes),
            _words("local", own),
            _words("remote", own),
            _words("grank2node", *view.node_of_rank),
            _words("local2global", *(peer.rank for peer in view.local_map)),
            _words("node2rep", *view.destrep_of_node),
        ],
        "lmap": [_words("lmap", peer.rank, _address(peer)) for peer in view.local_map],
        "rmap": [_words("rmap", peer.subrank, _address(peer)) for peer in view.remote_map],
    }


def _address(peer: Peer) -> str:
    if peer.device is None:
        return f"rank:{peer.rank}"
    return f"{peer.device.platform}:{peer.device.id}"


def _words(*words: object) -> str:
    return " ".join(map(str, words))
