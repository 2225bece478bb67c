"""Lets a model's layers use the kernels of the devices they run on, without being told which."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from flax import struct
from jax.extend.core import get_opaque_trace_state
from jax.sharding import Mesh
from jaxtyping import Array, Float

from jctr.kernels import dense
from jctr.kernels.interaction import Origin
from jctr.kernels.launch import Capability
from jctr.routing.mesh import REPLICATED, SHARDED, per_device


@struct.dataclass
class Kernels:
    """The devices that a model's kernels run on."""

    mesh: Mesh = struct.field(pytree_node=False)
    capability: Capability = struct.field(pytree_node=False)
    origin: Origin | None = None
    """Where the embeddings came from, if all are plain rows of one array on each device."""


class _Offer(NamedTuple):
    kernels: Kernels
    searching: bool
    trace: Any


_offer: contextvars.ContextVar[_Offer | None] = contextvars.ContextVar("kernels", default=None)


@contextlib.contextmanager
def offered(kernels: Kernels | None, *, searching: bool) -> Iterator[None]:
    """A block in which layers may use kernels."""
    token = _offer.set(
        None if kernels is None else _Offer(kernels, searching, get_opaque_trace_state())
    )
    try:
        yield
    finally:
        _offer.reset(token)


def relu_layers(
    x: Float[Array, "batch inputs"], params: Sequence[Mapping[str, Array]]
) -> Float[Array, "batch outputs"] | None:
    """`x` through `nn.Dense` layers with these parameters, each followed by a ReLU. None if no
    kernel is on offer that would be faster."""
    offer = _offer.get()
    # Under a model's own `vmap`, `scan` or `jit`, a kernel may have no rule or outlive the offer.
    if offer is None or offer.trace != get_opaque_trace_state() or x.ndim != 2:
        return None
    mesh, capability = offer.kernels.mesh, offer.kernels.capability
    rows, rest = divmod(len(x), mesh.size)
    layers = [(each["kernel"], each["bias"]) for each in params]
    if rest or not dense.worth_fusing(rows, layers, x.dtype, capability):
        return None
    fused = functools.partial(dense.relu_layers, capability=capability, searching=offer.searching)
    return per_device(fused, mesh, (SHARDED, REPLICATED), SHARDED)(x, layers)
