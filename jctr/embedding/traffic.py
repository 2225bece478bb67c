"""The bytes that a training step sends between devices for the tables, padding included."""

from collections import Counter

import jax.numpy as jnp

from jctr.data.batch import Batch
from jctr.embedding.layout import Layout, Stack
from jctr.embedding.lookup import sums_densely
from jctr.routing import costs

_WORD = 4


def bytes_by_hop(layout: Layout, batch: Batch) -> dict[str, int]:
    """Summed over all devices, for a step without extra rounds on a global batch like `batch`."""
    sent = Counter[str]()
    for stack in layout.stacks:
        sent += _routed(layout, stack) if stack.shards > 1 else _replicated(layout, stack, batch)
    return dict(sent + _keys(layout, batch))


def _routed(layout: Layout, stack: Stack) -> Counter[str]:
    # A key goes out for the lookup and again for the update; its row and gradient go once each.
    each = 2 * (_WORD + _row_bytes(layout, stack))
    block, relay_block = (each * capacity for capacity in stack.capacities)
    nodes, local = layout.mesh.devices.shape
    hops = costs.traffic(layout.route, nodes, local, block, relay_block).hops
    return Counter({hop.name: hop.total_bytes for hop in hops})


def _replicated(layout: Layout, stack: Stack, batch: Batch) -> Counter[str]:
    devices = layout.mesh.size
    rows, lists = len(batch.keys), batch.lists if stack.lists else None
    vectors = rows * len(stack.readers)
    if sums_densely(stack, devices, vectors // devices):
        whole = 2 * _WORD * stack.shard_rows * (stack.like.dim + 1)
    else:
        entries = vectors - rows * len(stack.lists) + (0 if lists is None else len(lists.ids))
        words = 2 if lists is None or lists.weights is None else 3
        whole = vectors * _row_bytes(layout, stack) + entries * words * _WORD
    return _ring(layout, "replicas", whole)


def _keys(layout: Layout, batch: Batch) -> Counter[str]:
    # Each key and its field are gathered; its row, and a byte to say if that is new, are reduced.
    entries = batch.keys.size + (0 if batch.lists is None else len(batch.lists.ids))
    each = 3 * _WORD + 2 * (_WORD + 1)
    return _ring(layout, "dynamic ids", len(layout.directories) * entries * each)


def _ring(layout: Layout, name: str, whole: int) -> Counter[str]:
    """A ring through the devices, which crosses the network once for each node."""
    (nodes, _), devices = layout.mesh.devices.shape, layout.mesh.size
    link, crossings = whole * (devices - 1) // devices, nodes if nodes > 1 else 0
    local = link * (devices - crossings)
    return Counter({f"{name}, local": local, f"{name}, network": link * crossings})


def _row_bytes(layout: Layout, stack: Stack) -> int:
    return stack.like.dim * jnp.dtype(layout.rows_dtype(stack)).itemsize
