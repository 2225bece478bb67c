"""The (node, local) mesh, the next-hop table and the exchanges between devices."""

from jctr.routing import costs
from jctr.routing.all_to_all import exchange
from jctr.routing.mesh import make_mesh
from jctr.routing.processes import barrier, bootstrap, local_barrier, shutdown
from jctr.routing.table import HopKind, NextHop, RouteTable
from jctr.routing.view import Peer, RankView

__all__ = [
    "HopKind",
    "NextHop",
    "Peer",
    "RankView",
    "RouteTable",
    "barrier",
    "bootstrap",
    "costs",
    "exchange",
    "local_barrier",
    "make_mesh",
    "shutdown",
]
