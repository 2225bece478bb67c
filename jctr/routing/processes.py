"""Joins the processes of a job, as started by an MPI launcher, by Slurm or by hand."""

import functools
import os
import pickle
import re
import signal
import socket
import threading
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jctr.errors import Error, show
from jctr.routing import launchers

HEARTBEAT_SECONDS = 45
"""After this long without word from a process, the others exit."""
ADDRESS = r"^.+:\d+$"
_LOOPBACK = ("127.", "localhost:", "[::1]:")


def bootstrap(
    *, coordinator: str | None = None, processes: int | None = None, rank: int | None = None
) -> None:
    """Joins this process to its job. Call it before any JAX computation; alone, it does nothing.

    `coordinator` is the `host:port` at which rank 0 listens. srun and Open MPI 4 need no argument,
    other MPI launchers need that one, and otherwise give all three. No cluster is looked for.

    >>> routing.bootstrap()
    """
    if not jax.distributed.is_initialized():
        _join(coordinator, processes, rank)
    if jax.distributed.is_initialized():
        _take_back_sigterm()
        node_of_process()  # asks every process, which `local_barrier` must never have to do


def _join(coordinator: str | None, processes: int | None, rank: int | None) -> None:
    launch = launchers.launch()
    if launch is None and (coordinator, processes, rank) == (None, None, None):
        return
    if launch is not None:
        processes, rank = processes or launch.processes, launch.rank if rank is None else rank
    if processes is None or rank is None or (coordinator is None and launch is None):
        raise Error("Without mpirun or srun, give all of mesh.coordinator, .processes and .rank.")
    if not 0 <= rank < processes:
        raise Error(f"mesh.rank is {rank}. Number {processes} processes from 0 to {processes - 1}.")
    coordinator = coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS")
    detection = "deactivate" if coordinator else launch and launch.detection
    if detection is None:
        raise Error(
            "This launcher doesn't say where rank 0 is. Set mesh.coordinator to its host and a "
            "free port, as in node0:1234."
        )
    if coordinator is not None and not re.fullmatch(ADDRESS, coordinator):
        raise Error(f"mesh.coordinator is {show(coordinator)}. Give host:port, as in node0:1234.")
    on_loopback = coordinator is not None and coordinator.startswith(_LOOPBACK)
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            rank,
            local_device_ids=launch and launchers.own_gpus(launch),
            cluster_detection_method=detection,
            coordinator_bind_address=coordinator if on_loopback else None,
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        )
    except RuntimeError as error:
        raise Error(f"Process {rank} can't join its job: {str(error).splitlines()[0]}") from None


def _take_back_sigterm() -> None:
    """JAX's handler only notes the signal. It can't be turned off, as Orbax asks what it noted."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)


def shutdown() -> None:
    """Waits for the other processes, and leaves the job.

    >>> routing.shutdown()
    """
    jax.distributed.shutdown()


def from_all_processes(values: np.ndarray) -> np.ndarray:
    """Each process's values, stacked. No process returns before all have called this."""
    return values[None] if jax.process_count() == 1 else multihost_utils.process_allgather(values)


def objects_of_all(own: Any) -> list[Any]:
    """Each process's object, which may be large."""
    data = np.frombuffer(pickle.dumps(own), np.uint8)
    room = 1 << int(from_all_processes(np.array(len(data))).max()).bit_length()
    return [pickle.loads(each.data) for each in from_all_processes(np.resize(data, room))]


def barrier() -> None:
    """Waits until every process has come this far.

    >>> routing.barrier()
    """
    from_all_processes(np.zeros((), np.int32))


def local_barrier() -> None:
    """Waits until every process of this node has come this far. Other nodes take no part.

    >>> routing.local_barrier()
    """
    node_of = node_of_process()
    here = node_of[jax.process_index()]
    devices = [device for device in jax.devices() if node_of[device.process_index] == here]
    spread = NamedSharding(Mesh(np.array(devices), "device"), PartitionSpec("device"))
    # A sum over the node's devices can't finish before each has given its share.
    shares = jax.make_array_from_callback((len(devices),), spread, lambda _: np.ones(1, np.int32))
    jnp.sum(shares).block_until_ready()


@functools.cache
def node_of_process() -> tuple[int, ...]:
    """Each process with several devices is a node. Processes of one device each go by host."""
    if jax.device_count() > jax.process_count():
        return tuple(range(jax.process_count()))
    numbers: dict[int, int] = {}
    return tuple(numbers.setdefault(host, len(numbers)) for host in _hosts())


def processes_here() -> int:
    """How many of the job's processes share this host. Every process must call this."""
    return (hosts := _hosts()).count(hosts[jax.process_index()])


def _hosts() -> list[int]:
    name = np.array(zlib.crc32(socket.gethostname().encode()), np.uint32)
    return list(from_all_processes(name).tolist())
