"""Converts between stacks on devices and logical tables on the host, a bounded chunk at a time."""

import functools
from collections.abc import Iterator, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array

from jctr.embedding.layout import Layout, Stack, Table
from jctr.embedding.tables import Tables
from jctr.kernels.gather import take
from jctr.kernels.row_update import put
from jctr.routing.mesh import AXES, WHOLE

CHUNK_BYTES = 64 << 20

HostTables = dict[str, dict[str, dict[str, np.ndarray]]]
"""By role, table and array, with neither padding nor placement."""

_Piece = tuple[Table, slice, slice]
"""Some rows of a table, and where they are in a chunk."""


def to_host(layout: Layout, tables: Tables) -> HostTables:
    """Copies the tables to the host. Every process must call this, and each gets all of them."""
    host: HostTables = {}
    for stack, arrays in zip(layout.stacks, tables, strict=True):
        own = host.setdefault(stack.like.role, {})
        for table in (placed.table for placed in stack.placed):
            own[table.name] = {
                name: np.empty((table.rows, array.shape[1]), array.dtype)
                for name, array in arrays.items()
            }
        for addresses, pieces in _chunks(stack):
            for name, chunk in jax.device_get(_read(layout.mesh, stack, arrays, addresses)).items():
                for table, rows, places in pieces:
                    own[table.name][name][rows] = chunk[places]
    return host


def to_devices(layout: Layout, host: HostTables) -> Tables:
    """Lays host tables out on the devices of `layout`."""
    return tuple(_stack_to_devices(layout.mesh, s, host[s.like.role]) for s in layout.stacks)


def _stack_to_devices(
    mesh: Mesh, stack: Stack, host: Mapping[str, Mapping[str, np.ndarray]]
) -> dict[str, Array]:
    sharding, arrays = NamedSharding(mesh, stack.partition), {}
    for name, like in host[stack.like.name].items():
        shape = stack.shards * stack.shard_rows, like.shape[1]
        array = jax.jit(functools.partial(jnp.zeros, shape, like.dtype), out_shardings=sharding)()
        for addresses, pieces in _chunks(stack):
            chunk = np.zeros((len(addresses), like.shape[1]), like.dtype)
            for table, rows, places in pieces:
                chunk[places] = host[table.name][name][rows]
            # Waiting keeps chunks from piling up on the device.
            array = _write(mesh, stack, array, addresses, chunk).block_until_ready()
        arrays[name] = array
    return arrays


def _chunks(stack: Stack) -> Iterator[tuple[np.ndarray, list[_Piece]]]:
    """The addresses of all the stack's rows, in chunks of one size, so as to compile once."""
    total = sum(placed.table.rows for placed in stack.placed)
    size = min(total, max(CHUNK_BYTES // (4 * stack.like.dim), 1))
    for first in range(0, total, size):
        addresses, pieces, offset = np.full(size, -1, np.int32), [], -first
        for placed in stack.placed:
            low, high = max(-offset, 0), min(size - offset, placed.table.rows)
            if low < high:
                places, rows = slice(low + offset, high + offset), np.arange(low, high)
                addresses[places] = stack.address(rows, placed.device, placed.spread, placed.start)
                pieces.append((placed.table, slice(low, high), places))
            offset += placed.table.rows
        yield addresses, pieces


def own_rows(stack: Stack, addresses: Array) -> Array:
    """Inside `shard_map`: the rows here that the addresses name, and -1 for those elsewhere."""
    rows = addresses - (jax.lax.axis_index(AXES) * stack.shard_rows if stack.shards > 1 else 0)
    return jnp.where((rows >= 0) & (rows < stack.shard_rows), rows, -1)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _read(mesh: Mesh, stack: Stack, arrays: dict[str, Array], addresses: Array) -> dict[str, Array]:
    def shard(arrays: dict[str, Array], addresses: Array) -> dict[str, Array]:
        found = {name: take(array, own_rows(stack, addresses)) for name, array in arrays.items()}
        return jax.lax.psum(found, AXES) if stack.shards > 1 else found

    specs = stack.partition, WHOLE
    return jax.shard_map(shard, mesh=mesh, in_specs=specs, out_specs=WHOLE)(arrays, addresses)


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def _write(mesh: Mesh, stack: Stack, array: Array, addresses: Array, chunk: Array) -> Array:
    def shard(array: Array, addresses: Array, chunk: Array) -> Array:
        return put(array, own_rows(stack, addresses), chunk)

    specs = stack.partition, WHOLE, WHOLE
    write = jax.shard_map(shard, mesh=mesh, in_specs=specs, out_specs=stack.partition)
    return write(array, addresses, chunk)
