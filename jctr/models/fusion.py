"""Lets a model's layers use the kernels of the devices they run on, without being told which."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jax.extend.core import get_opaque_trace_state
from jax.sharding import Mesh
from jaxtyping import Array, Float

from jctr.kernels import dense
from jctr.kernels.launch import Capability
from jctr.routing.mesh import REPLICATED, SHARDED, per_device


class _Offer(NamedTuple):
    mesh: Mesh
    capability: Capability
    searching: bool
    trace: Any


_offer: contextvars.ContextVar[_Offer | None] = contextvars.ContextVar("kernels", default=None)


@contextlib.contextmanager
def offered(mesh: Mesh, capability: Capability, *, searching: bool) -> Iterator[None]:
    """A block in which layers may use kernels."""
    token = _offer.set(_Offer(mesh, capability, searching, get_opaque_trace_state()))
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
    rows, rest = divmod(len(x), offer.mesh.size)
    layers = [(each["kernel"], each["bias"]) for each in params]
    if rest or not dense.worth_fusing(rows, layers, x.dtype, offer.capability):
        return None
    fused = functools.partial(
        dense.relu_layers, capability=offer.capability, searching=offer.searching
    )
    return per_device(fused, offer.mesh, (SHARDED, REPLICATED), SHARDED)(x, layers)
