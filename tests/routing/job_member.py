"""One process of a job on two pretended hosts. Writes down what it saw, as JSON."""

import json
import socket
import sys
import time
from pathlib import Path

import jax
import numpy as np

from jctr import routing
from jctr.routing.mesh import ROUTES, SHARDED, sharded

PROCESSES = 4
coordinator, rank, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])


def arrivals(place):
    return sorted(int(path.suffix[1:]) for path in folder.glob(f"{place}.*"))


def meet(barrier, place, *, late):
    """Who had come to `barrier` when this process left it. A late one shows up a leaky barrier."""
    if late:
        time.sleep(1)
    (folder / f"{place}.{rank}").touch()
    barrier()
    return arrivals(place)


def received(mesh, route):
    blocks = np.arange(PROCESSES**2, dtype=np.uint32)
    send = jax.shard_map(
        lambda own: routing.exchange(own, route=route),
        mesh=mesh,
        in_specs=SHARDED,
        out_specs=SHARDED,
    )
    sent = jax.make_array_from_callback(blocks.shape, sharded(mesh), lambda index: blocks[index])
    return jax.jit(send)(sent).addressable_data(0).tolist()


socket.gethostname = lambda: f"host{rank % 2}"
routing.bootstrap(coordinator=coordinator, processes=PROCESSES, rank=rank)

# Node 1 holds back until node 0 is through, so a barrier that waited for it would never open.
while rank % 2 and arrivals("through") != [0, 2]:
    time.sleep(0.05)
seen = {"local": meet(routing.local_barrier, f"local{rank % 2}", late=rank in (1, 2))}
if rank % 2 == 0:
    (folder / f"through.{rank}").touch()
seen["local again"] = meet(routing.local_barrier, f"again{rank % 2}", late=rank in (0, 3))
seen["global"] = meet(routing.barrier, "global", late=rank == 3)

view, mesh = routing.RouteTable.of_job().view(), routing.make_mesh()
seen["place"] = view.global_rank, view.global_size, view.local_rank, view.local_size, view.node
seen["remote"] = [(peer.rank, peer.device.process_index) for peer in view.remote_map]
seen["mesh rank"] = routing.RouteTable.of_mesh(mesh).view().global_rank
seen["received"] = [received(mesh, route) for route in ROUTES]

routing.shutdown()
seen["joined"] = jax.distributed.is_initialized()
(folder / f"seen.{rank}").write_text(json.dumps(seen))
