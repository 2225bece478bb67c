"""The bytes that a training step sends between devices for the tables, padding included."""

from collections import Counter

import jax.numpy as jnp

from jctr.data.batch import Batch
from jctr.embedding.dynamic import routed_keys
from jctr.embedding.dynamic.directory import Directory
from jctr.embedding.layout import Layout, Stack
from jctr.embedding.lookup import sums_densely
from jctr.routing import costs

_WORD = 4


def bytes_by_hop(layout: Layout, batch: Batch) -> dict[str, int]:
    """Summed over all devices, for a step without extra rounds on a global batch like `batch`."""
    sent = Counter[str]()
    for stack in layout.stacks:
        sent += _routed(layout, stack) if stack.shards > 1 else _replicated(layout, stack, batch)
    for directory in layout.directories:
        sent += _keys(layout, directory, batch)
    return dict(sent)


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


def _keys(layout: Layout, directory: Directory, batch: Batch) -> Counter[str]:
    """With one round each of sightings and of new ids, which go to every device."""
    (nodes, local), devices = layout.mesh.devices.shape, layout.mesh.size
    entries = (batch.keys.size + (0 if batch.lists is None else len(batch.lists.ids))) // devices
    at_source, at_relay = routed_keys.capacities(layout, directory, entries)
    # A key goes out with its tag, and under LFU its count. Its row comes back.
    out = (4 if directory.strategy == "lfu" else 3) * _WORD
    # A relay returns a receipt for each key, and then all that the owner answered.
    to_relay = at_source * (out + _WORD) + at_relay * _WORD
    to_owner = at_relay * (out + _WORD)
    first = to_owner if layout.route == "flat" else to_relay
    sent = Counter[str]()
    for hop in costs.traffic(layout.route, nodes, local, first, to_owner).hops:
        sent[f"dynamic ids, {'network' if hop.network else 'local'}"] += hop.total_bytes
    size = routed_keys.news_capacity(layout, directory, entries)
    news = _WORD * (4 * size + 1 + (3 * size + 1 if layout.sketch_size else 0))
    sent["dynamic ids, network"] += news * devices * (nodes - 1)
    sent["dynamic ids, local"] += news * devices * nodes * (local - 1)
    return sent


def _ring(layout: Layout, name: str, whole: int) -> Counter[str]:
    """A ring through the devices, which crosses the network once for each node."""
    (nodes, _), devices = layout.mesh.devices.shape, layout.mesh.size
    link, crossings = whole * (devices - 1) // devices, nodes if nodes > 1 else 0
    local = link * (devices - crossings)
    return Counter({f"{name}, local": local, f"{name}, network": link * crossings})


def _row_bytes(layout: Layout, stack: Stack) -> int:
    return stack.like.dim * jnp.dtype(layout.rows_dtype(stack)).itemsize
