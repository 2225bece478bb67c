"""Moves rows, by their addresses, into and out of an array that lies on devices or on the host.

Addresses are padded with -1 to a few lengths, so that few programs are compiled.
"""

import collections
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Int32

from jctr._util.programs import jit_with
from jctr.checkpoint.rows import Chunk, chunk_rows, map_chunks
from jctr.embedding.layout import Stack
from jctr.kernels.gather import take
from jctr.kernels.row_update import put
from jctr.routing.mesh import AXES, REPLICATED, SHARDED

Reader = Callable[[np.ndarray], np.ndarray]
"""From addresses to their rows."""

_Staged = list[tuple[int, tuple[Array, Array]]]
"""For some shards, each one's number, rows of it, and their values, which are where it is."""


def take_rows(shard: Array, rows: Any) -> Array:
    return _programs(shard.shape)[0](shard, rows)


def put_rows(shard: Array, rows: Any, values: Any) -> Array:
    """This donates the shard."""
    return _programs(shard.shape)[1](shard, rows, values)


def reader(mesh: Mesh, stack: Stack, array: Any, device: int | None) -> Reader | None:
    """Reads one shard, unless another process has it. None stands for all of them together."""
    if isinstance(array, np.ndarray):
        return functools.partial(np.take, array, axis=0)
    size = functools.partial(length, array.shape[1])
    if device is None:
        gather = _gatherer(mesh, array.shape)
        return lambda at: np.asarray(gather(array, padded(at, size(at))))[: len(at)]
    first = device * stack.shard_rows
    shard = next((data for start, data in _shards(array) if start == first), None)
    if shard is None:
        return None
    return lambda at: to_host(take_rows(shard, padded(at - first, size(at))))[: len(at)]


def with_chunks(array: Any, chunks: Sequence[Chunk], addresses: Callable[[int], np.ndarray]) -> Any:
    """The array, which is donated, with each chunk at the `addresses` for its place among them.

    A process reads only the chunks that hold any of its own rows.
    """
    if isinstance(array, np.ndarray):

        def write(at: int) -> None:
            array[addresses(at)] = chunks[at].read()

        collections.deque(map_chunks(write, chunks), 0)
        return array
    firsts, shards = map(list, zip(*_shards(array), strict=True))
    count, devices = len(shards[0]), [shard.device for shard in shards]

    def stage(at: int) -> _Staged:
        rows, staged = addresses(at), _Staged()
        masks = [(rows >= first) & (rows < first + count) for first in firsts]
        if chunks[at].collective or any(mask.any() for mask in masks):
            values = chunks[at].read().astype(array.dtype, copy=False)
            for number, here in (each for each in enumerate(masks) if each[1].any()):
                own, part = (rows, values) if here.all() else (rows[here], values[here])
                size = length(part.shape[1], own)
                pair = padded(own - firsts[number], size), _lengthened(part, size)
                staged.append((number, jax.device_put(pair, devices[number])))
        return staged

    for staged in map_chunks(stage, chunks):
        for number, (rows, values) in staged:
            shards[number] = put_rows(shards[number], rows, values)
        jax.block_until_ready(shards)  # or chunks would pile up on the devices
    return jax.make_array_from_single_device_arrays(array.shape, array.sharding, shards)


def with_rows(
    mesh: Mesh, partition: PartitionSpec, array: Any, addresses: np.ndarray, values: np.ndarray
) -> Any:
    """The array, which is donated, with rows that every process has. This can be traced."""
    if isinstance(array, np.ndarray):
        array[addresses] = values
        return array
    size = 1 << len(addresses).bit_length()
    write = _writer(mesh, partition, array.shape)
    return write(array, padded(addresses, size), _lengthened(values, size))


def moved(
    mesh: Mesh,
    partition: PartitionSpec,
    old: Array,
    new: Array,
    pairs: Iterable[np.ndarray],
    size: int,
) -> Array:
    """`new`, which is donated, with rows of `old`. Each pair has up to `size` addresses in both."""
    for pair in pairs:
        new = _mover(mesh, partition, new.shape)(old, new, *(padded(each, size) for each in pair))
        new.block_until_ready()
    return new


def to_host(array: Array) -> np.ndarray:
    """A GPU copies to pinned memory many times as fast. Such memory is scarce, so don't keep it."""
    array = array.addressable_data(0)
    if next(iter(array.devices())).platform == "gpu":
        array = jax.device_put(array, array.sharding.with_memory_kind("pinned_host"))
    return np.asarray(array)


def padded(addresses: np.ndarray, size: int) -> np.ndarray:
    longer = np.full(size, -1, np.int32)
    longer[: len(addresses)] = addresses
    return longer


def own_rows(stack: Stack, addresses: Array) -> Array:
    """Inside `shard_map`: the rows here that the addresses name, and -1 for those elsewhere."""
    return _here(stack.partition, stack.shard_rows, addresses)


def _here(partition: PartitionSpec, count: int, addresses: Int32[Array, " n"]) -> Array:
    rows = addresses - (0 if partition == REPLICATED else jax.lax.axis_index(AXES) * count)
    return jnp.where((rows >= 0) & (rows < count), rows, -1)


def length(width: int, addresses: np.ndarray) -> int:
    """A chunk's rows, divided by a power of 8."""
    size = max(chunk_rows(width), len(addresses))
    while size >= 8 * max(len(addresses), 256):
        size //= 8
    return size


def _lengthened(values: np.ndarray, size: int) -> np.ndarray:
    return values if len(values) == size else np.pad(values, [(0, size - len(values)), (0, 0)])


def _shards(array: Array) -> list[tuple[int, Array]]:
    """Each of this process's, with its first address."""
    return [(shard.index[0].start or 0, shard.data) for shard in array.addressable_shards]


def _from_any(partition: PartitionSpec, shard: Array, addresses: Array) -> Array:
    found = take(shard, _here(partition, len(shard), addresses))
    return found if partition == REPLICATED else jax.lax.psum(found, AXES)


@functools.lru_cache(maxsize=8)
def _programs(_shape: object) -> tuple[Any, Any]:
    return jit_with(take), jit_with(put, donate_argnums=0)


@functools.lru_cache(maxsize=8)
def _gatherer(mesh: Mesh, _shape: object) -> Any:
    gather, specs = functools.partial(_from_any, SHARDED), (SHARDED, REPLICATED)
    return jax.jit(jax.shard_map(gather, mesh=mesh, in_specs=specs, out_specs=REPLICATED))


@functools.lru_cache(maxsize=8)
def _writer(mesh: Mesh, partition: PartitionSpec, _shape: object) -> Any:
    def write(shard: Array, addresses: Array, values: Array) -> Array:
        return put(shard, _here(partition, len(shard), addresses), values)

    specs = partition, REPLICATED, REPLICATED
    on_mesh = jax.shard_map(write, mesh=mesh, in_specs=specs, out_specs=partition)
    return jax.jit(on_mesh, donate_argnums=0)


@functools.lru_cache(maxsize=8)
def _mover(mesh: Mesh, partition: PartitionSpec, _shape: object) -> Any:
    def move(old: Array, new: Array, sources: Array, targets: Array) -> Array:
        return put(new, _here(partition, len(new), targets), _from_any(partition, old, sources))

    specs = partition, partition, REPLICATED, REPLICATED
    on_mesh = jax.shard_map(move, mesh=mesh, in_specs=specs, out_specs=partition)
    return jax.jit(on_mesh, donate_argnums=1)
