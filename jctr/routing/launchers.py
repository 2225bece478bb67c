"""What mpirun, mpiexec and srun tell a process about its job, and which GPUs that leaves it."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

JOB_KEYS = "mesh.coordinator", "mesh.processes", "mesh.rank"
"""The overrides that name a job in place of a launcher."""


class Launch(NamedTuple):
    processes: int
    rank: int
    local_processes: int
    local_rank: int
    detection: str | None = None
    """JAX's name for the launcher, if JAX can learn from it where rank 0 is."""


def launch() -> Launch | None:
    """This process's place, if a launcher started several.

    An MPI launcher comes before Slurm, since it starts its own daemons as a step of Slurm's.
    """
    found = _open_mpi() or _hydra() or _slurm() or _pmi()
    return found if found and found.processes > 1 else None


def in_a_job(arguments: Iterable[str]) -> bool:
    """Whether a launcher, or an override among a command's arguments, names a job."""
    return launch() is not None or any(word.partition("=")[0] in JOB_KEYS for word in arguments)


def own_gpus(launch: Launch) -> list[int] | None:
    """This process's share of the GPUs that it sees. JAX takes an empty list as all there are,
    and None as those of JAX_LOCAL_DEVICE_IDS."""
    if os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    seen = _gpus_seen()
    granted = int(os.environ.get("SLURM_GPUS_PER_TASK", "0").rpartition(":")[2])  # as in a100:4
    dealt_out = 0 < seen < launch.local_processes or (
        launch.detection == "slurm" and 0 < seen <= granted
    )
    if dealt_out or launch.local_processes == 1:
        return list(range(seen))
    each = max(seen // launch.local_processes, 1)
    return list(range(each * launch.local_rank, each * (launch.local_rank + 1)))


def _gpus_seen() -> int:
    """JAX can't be asked: it would take them all."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return len(list(filter(None, visible.split(","))))
    return sum(os.access(gpu, os.W_OK) for gpu in Path("/dev").glob("nvidia[0-9]*"))


def _open_mpi() -> Launch | None:
    found = _read(*(f"OMPI_COMM_WORLD_{n}" for n in ("SIZE", "RANK", "LOCAL_SIZE", "LOCAL_RANK")))
    has_address = "OMPI_MCA_orte_hnp_uri" in os.environ  # up to version 4
    return found and found._replace(detection="ompi" if has_address else None)


def _hydra() -> Launch | None:
    """The launcher of MPICH and of Intel MPI."""
    names = "PMI_SIZE", "PMI_RANK", "MPI_LOCALNRANKS", "MPI_LOCALRANKID"
    return _read(*names) if "MPI_LOCALNRANKS" in os.environ else None


def _slurm() -> Launch | None:
    # Only srun sets the step's variables; a batch script that merely asked for tasks has none.
    env = os.environ
    if (tasks := int(env.get("SLURM_STEP_NUM_TASKS", 1))) == 1:
        return None
    here = -(-tasks // int(env.get("SLURM_STEP_NUM_NODES", 1)))
    return Launch(tasks, int(env["SLURM_PROCID"]), here, int(env.get("SLURM_LOCALID", 0)), "slurm")


def _pmi() -> Launch | None:
    """Any other launcher that speaks PMI. Cray's says who shares a host."""
    return _read("PMI_SIZE", "PMI_RANK", "PMI_LOCAL_SIZE", "PMI_LOCAL_RANK")


def _read(size: str, rank: str, local_size: str, local_rank: str) -> Launch | None:
    """A process that isn't told of others on its host takes itself to be alone there."""
    env = os.environ
    if size not in env or rank not in env:
        return None
    here = int(env.get(local_size, 1)), int(env.get(local_rank, 0))
    return Launch(int(env[size]), int(env[rank]), *here)
