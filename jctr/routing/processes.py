"""Joins the processes of a job, as started by mpirun, by Slurm or by hand."""

import functools
import os
import re
import socket
import zlib
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jctr.errors import Error, show

HEARTBEAT_SECONDS = 45
"""After this long without word from a process, the others exit."""
ADDRESS = r"^.+:\d+$"
_LOOPBACK = ("127.", "localhost:", "[::1]:")


class _Launch(NamedTuple):
    method: str
    processes: int
    rank: int
    on_this_node: int


def bootstrap(
    *, coordinator: str | None = None, processes: int | None = None, rank: int | None = None
) -> None:
    """Joins this process to its job. Call it before any JAX computation; alone, it does nothing.

    Under mpirun or srun no argument is needed. Otherwise give all three: `coordinator` is the
    `host:port` at which rank 0 listens. No other kind of cluster is looked for.

    >>> routing.bootstrap()
    """
    if not jax.distributed.is_initialized():
        _join(coordinator, processes, rank)
    if jax.distributed.is_initialized():
        node_of_process()  # asks every process, which `local_barrier` must never have to do


def _join(coordinator: str | None, processes: int | None, rank: int | None) -> None:
    launch = _launch()
    if launch is None and (coordinator, processes, rank) == (None, None, None):
        return
    if launch is not None:
        processes, rank = processes or launch.processes, launch.rank if rank is None else rank
    if processes is None or rank is None or (coordinator is None and launch is None):
        raise Error("Without mpirun or srun, give all of mesh.coordinator, .processes and .rank.")
    if not 0 <= rank < processes:
        raise Error(f"mesh.rank is {rank}. Number {processes} processes from 0 to {processes - 1}.")
    if coordinator is not None and not re.fullmatch(ADDRESS, coordinator):
        raise Error(f"mesh.coordinator is {show(coordinator)}. Give host:port, as in node0:1234.")
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            rank,
            cluster_detection_method=launch.method if launch else "deactivate",
            coordinator_bind_address=coordinator
            if str(coordinator).startswith(_LOOPBACK)
            else None,
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        )
    except KeyError:  # Open MPI 5 no longer tells a process where rank 0 is
        raise Error("This launcher gives no address. Set mesh.coordinator to host:port.") from None
    except RuntimeError as error:
        raise Error(f"Process {rank} can't join its job: {str(error).splitlines()[0]}") from None
    if launch and _gpus_are_its_own(launch):
        jax.config.update("jax_cuda_visible_devices", "all")  # JAX would keep just one


def shutdown() -> None:
    """Waits for the other processes, and leaves the job.

    >>> routing.shutdown()
    """
    jax.distributed.shutdown()


def from_all_processes(values: np.ndarray) -> np.ndarray:
    """Each process's values, stacked. No process returns before all have called this."""
    return values[None] if jax.process_count() == 1 else multihost_utils.process_allgather(values)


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


def _launch() -> _Launch | None:
    env = os.environ
    if (size := int(env.get("OMPI_COMM_WORLD_SIZE", 1))) > 1:
        here = int(env["OMPI_COMM_WORLD_LOCAL_SIZE"])
        return _Launch("ompi", size, int(env["OMPI_COMM_WORLD_RANK"]), here)
    # Only srun sets the step's variables; a batch script that merely asked for tasks has none.
    if (size := int(env.get("SLURM_STEP_NUM_TASKS", 1))) > 1:
        here = -(-size // int(env.get("SLURM_STEP_NUM_NODES", 1)))
        return _Launch("slurm", size, int(env["SLURM_PROCID"]), here)
    return None


def _gpus_are_its_own(launch: _Launch) -> bool:
    """Whether the GPUs that this process sees are for it alone."""
    if "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return False
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    dealt_out = visible is not None and len(visible.split(",")) < launch.on_this_node
    return launch.on_this_node == 1 or dealt_out
