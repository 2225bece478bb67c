"""The (node, local) mesh of devices. One device is a mesh of 1 x 1."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from pydantic import Field, NonNegativeInt, PositiveInt

from jctr._util import _compat
from jctr._util.settings import Settings
from jctr.errors import Error, show
from jctr.routing.processes import ADDRESS, node_of_process

AXES = NODE, LOCAL = "node", "local"
SHARDED = PartitionSpec(AXES)
"""The first axis is cut among all devices, node by node."""
REPLICATED = PartitionSpec()

Route = Literal["flat", "rail", "three_hop"]
ROUTES: tuple[Route, ...] = get_args(Route)


class MeshConfig(Settings):
    """By default every device is used."""

    nodes: PositiveInt | None = None
    """None is the number of machines in the job."""
    local: PositiveInt | None = None
    """The devices of each node. None is all that there are."""
    route: Literal["auto", Route] = "auto"
    """The way that keys and rows take between devices. `auto` is the cheapest by estimate."""
    coordinator: str | None = Field(default=None, pattern=ADDRESS)
    """With `processes` and `rank`, joins a job that neither mpirun nor srun started."""
    processes: PositiveInt | None = None
    """How many the job has."""
    rank: NonNegativeInt | None = None
    """This one's number among them, from 0."""


def check_shape(nodes: int | None, local: int | None) -> None:
    for axis, size in ("nodes", nodes), ("local", local):
        if size is not None and not (isinstance(size, Integral) and size > 0):
            raise Error(f"A mesh can't have {axis}={show(size)}. Give an integer of 1 or more.")


def make_mesh(nodes: int | None = None, local: int | None = None) -> Mesh:
    """A mesh with the axes `node` and `local`. A size left out follows from the devices.

    >>> dict(routing.make_mesh(nodes=1, local=2).shape)
    {'node': 1, 'local': 2}
    """
    check_shape(nodes, local)
    node_of, processes = node_of_process(), jax.process_count()
    devices = sorted(jax.devices(), key=lambda d: (node_of[d.process_index], d.process_index, d.id))
    if nodes is None:
        nodes = max(len(devices) // local, 1) if local and processes > 1 else len(set(node_of))
    local = local or max(len(devices) // nodes, 1)
    if nodes * local > len(devices) or (processes > 1 and nodes * local < len(devices)):
        raise Error(
            f"A mesh of {nodes} x {local} takes {nodes * local} devices, and there are "
            f"{len(devices)}. Change mesh.nodes and mesh.local, or leave them out to use them all."
        )
    cached = jax.config.values["jax_compilation_cache_dir"]
    if cached and nodes * local > 1 and devices[0].platform == "cpu":
        _compat.never_cache_nested_collectives()
    return Mesh(np.array(devices[: nodes * local]).reshape(nodes, local), AXES)


def own_devices(mesh: Mesh) -> range:
    """The places in the mesh of this process's devices."""
    own = [at for at, d in enumerate(mesh.devices.flat) if d.process_index == jax.process_index()]
    return range(own[0], own[-1] + 1)


def sharded(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, SHARDED)


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, REPLICATED)


def per_device(
    function: Callable[..., Any], mesh: Mesh, in_specs: Any, out_specs: Any
) -> Callable[..., Any]:
    """`shard_map` for arguments that may have no columns, which crash jax 0.11's compiler.

    They go in with one, and lose it inside. `function` must not close over an empty array either.
    """

    def padded(array: Any) -> Any:
        return array if np.size(array) else jnp.zeros(np.maximum(array.shape, 1), array.dtype)

    def trimmed(part: Any, like: Any) -> Any:
        return part if np.size(like) else part[tuple(slice(None if n else 0) for n in like.shape)]

    def call(*arguments: Any) -> Any:
        return jax.shard_map(
            lambda *parts: function(*jax.tree.map(trimmed, parts, arguments)),
            mesh=mesh,
            in_specs=in_specs,
            out_specs=out_specs,
            check_vma=False,
        )(*jax.tree.map(padded, arguments))

    return call
