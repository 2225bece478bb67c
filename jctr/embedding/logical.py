"""Converts between stacks on devices and logical tables on the host, a bounded chunk at a time."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array

from jctr._util import buffers
from jctr.embedding.layout import Layout, Stack, TableSpec
from jctr.embedding.tables import Tables
from jctr.kernels.gather import take
from jctr.kernels.row_update import put
from jctr.routing.mesh import AXES, REPLICATED

CHUNK_BYTES = 64 << 20

HostTables = dict[str, dict[str, dict[str, np.ndarray]]]
"""By role, table and array, with neither padding nor placement."""

InUse = Mapping[str, np.ndarray]
"""For the tables that have vacant rows, the others, in the order that the host has them."""
_ALL: InUse = MappingProxyType({})

FirstRows = tuple[tuple[str, Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]]], ...]
"""For each pretrained table, what reads some of its rows: their numbers, and their vectors."""

_Piece = tuple[TableSpec, slice, slice]
"""Some rows of a table, and where they are in a chunk."""


def to_host(layout: Layout, tables: Tables, in_use: InUse = _ALL) -> HostTables:
    """Copies the tables to the host. Every process must call this, and each gets all of them."""
    host: HostTables = {}
    for stack, arrays in zip(layout.stacks, tables, strict=True):
        own, arrays = host.setdefault(stack.like.role, {}), {n: arrays[n] for n in stack.widths}
        for table in (placed.table for placed in stack.placed):
            own[table.name] = {
                name: np.empty((_count(table, in_use), array.shape[1]), array.dtype)
                for name, array in arrays.items()
            }
        read = _reader(layout.mesh, stack)
        for addresses, pieces in _chunks(stack, in_use):
            for name, chunk in jax.device_get(read(arrays, addresses)).items():
                for table, rows, places in pieces:
                    own[table.name][name][rows] = chunk[places]
    return host


def to_devices(layout: Layout, host: HostTables, in_use: InUse = _ALL) -> Tables:
    """Lays host tables out on the devices of `layout`."""
    return tuple(
        _stack_to_devices(layout.mesh, s, host[s.like.role], in_use) for s in layout.stacks
    )


def with_rows(layout: Layout, tables: Tables, first_rows: FirstRows) -> Tables:
    """The tables, which are donated, with those vectors written in."""
    readers, written = dict(first_rows), [dict(arrays) for arrays in tables]
    for stack, arrays in zip(layout.stacks, written, strict=True):
        for placed in stack.placed if stack.like.role == "embedding" else ():
            for rows, vectors in readers.get(placed.table.name, tuple)():
                addresses = stack.address(rows, placed.device, placed.spread, placed.start)
                spare = (1 << len(rows).bit_length()) - len(rows)  # so that few sizes compile
                arrays["weights"] = _writer(layout.mesh, stack)(
                    arrays["weights"],
                    np.pad(addresses, (0, spare), constant_values=-1),
                    np.pad(
                        np.tile(vectors, stack.like.dim // vectors.shape[1]), [(0, spare), (0, 0)]
                    ).astype(stack.dtypes["weights"]),
                )
    return tuple(written)


def _stack_to_devices(
    mesh: Mesh, stack: Stack, host: Mapping[str, Mapping[str, np.ndarray]], in_use: InUse
) -> dict[str, Array]:
    sharding, arrays = NamedSharding(mesh, stack.partition), {}
    for name, like in host[stack.like.name].items():
        shape, dtype = (stack.shards * stack.shard_rows, like.shape[1]), stack.dtypes[name]
        array = jax.jit(functools.partial(jnp.zeros, shape, dtype), out_shardings=sharding)()
        for addresses, pieces in _chunks(stack, in_use):
            chunk = buffers.empty((len(addresses), like.shape[1]), dtype)
            for table, rows, places in pieces:
                chunk[places] = host[table.name][name][rows]
            # Waiting keeps chunks from piling up on the device.
            array = _writer(mesh, stack)(array, addresses, chunk).block_until_ready()
        arrays[name] = array
    return arrays


def _count(table: TableSpec, in_use: InUse) -> int:
    return len(in_use[table.name]) if table.name in in_use else table.rows


def _chunks(stack: Stack, in_use: InUse) -> Iterator[tuple[np.ndarray, list[_Piece]]]:
    """The addresses of all the stack's rows, in chunks of one size, so as to compile once."""
    total = sum(_count(placed.table, in_use) for placed in stack.placed)
    size = min(1 << (total - 1).bit_length(), max(CHUNK_BYTES // (4 * stack.like.dim), 1))
    for first in range(0, total, size):
        addresses, pieces, offset = np.full(size, -1, np.int32), [], -first
        for placed in stack.placed:
            table, count = placed.table, _count(placed.table, in_use)
            low, high = max(-offset, 0), min(size - offset, count)
            if low < high:
                places = slice(low + offset, high + offset)
                rows = in_use[table.name][low:high] if table.dynamic else np.arange(low, high)
                addresses[places] = stack.address(rows, placed.device, placed.spread, placed.start)
                pieces.append((table, slice(low, high), places))
            offset += count
        yield addresses, pieces


def own_rows(stack: Stack, addresses: Array) -> Array:
    """Inside `shard_map`: the rows here that the addresses name, and -1 for those elsewhere."""
    rows = addresses - (jax.lax.axis_index(AXES) * stack.shard_rows if stack.shards > 1 else 0)
    return jnp.where((rows >= 0) & (rows < stack.shard_rows), rows, -1)


@functools.lru_cache(maxsize=8)
def _reader(mesh: Mesh, stack: Stack) -> Any:
    def shard(arrays: dict[str, Array], addresses: Array) -> dict[str, Array]:
        found = {name: take(array, own_rows(stack, addresses)) for name, array in arrays.items()}
        return jax.lax.psum(found, AXES) if stack.shards > 1 else found

    specs = stack.partition, REPLICATED
    return jax.jit(jax.shard_map(shard, mesh=mesh, in_specs=specs, out_specs=REPLICATED))


@functools.lru_cache(maxsize=8)
def _writer(mesh: Mesh, stack: Stack) -> Any:
    def shard(array: Array, addresses: Array, chunk: Array) -> Array:
        return put(array, own_rows(stack, addresses), chunk)

    specs = stack.partition, REPLICATED, REPLICATED
    write = jax.shard_map(shard, mesh=mesh, in_specs=specs, out_specs=stack.partition)
    return jax.jit(write, donate_argnums=0)
