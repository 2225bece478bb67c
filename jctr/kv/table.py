"""The table itself: making one, measuring it and growing it."""

import dataclasses
import functools
import operator
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, Int32, UInt32

from jctr._util.console import note
from jctr.errors import Error, show, suggest
from jctr.kernels import launch
from jctr.kv import index, words
from jctr.kv.index import WIDTH, Index
from jctr.kv.strategies import Strategy
from jctr.kv.words import Words

MAX_CAPACITY = 2**31 - WIDTH
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """A pytree that maps 64-bit keys to rows and scores. Make one with `create`."""

    index: Index
    values: Float[Array, "slots dim"]
    clock: Words
    """How many calls have written scores. It is the time for the LRU strategies."""
    epoch: UInt32[Array, ""]
    strategy: Strategy = dataclasses.field(metadata=_STATIC)
    key_dtype: np.dtype = dataclasses.field(metadata=_STATIC)
    capability: launch.Capability = dataclasses.field(metadata=_STATIC)

    @property
    def capacity(self) -> int:
        return self.values.shape[0]

    @property
    def dim(self) -> int:
        return self.values.shape[1]

    def __repr__(self) -> str:
        return f"Table(values={getattr(self.values, 'shape', None)}, strategy={self.strategy!r})"


def create(
    capacity: int,
    dim: int,
    *,
    strategy: Strategy = "lru",
    dtype: DTypeLike = jnp.float32,
    key_dtype: DTypeLike = np.int64,
) -> Table:
    """An empty table on the default device.

    >>> kv.create(capacity=200, dim=4).capacity
    256

    Args:
        capacity: The number of slots. Above 128, it is rounded up to whole buckets of 128.
        dim: The length of a row.
        strategy: How scores are kept: lru, lfu, epoch_lru, epoch_lfu or customized.
        dtype: Of the rows: float32, bfloat16 or float16.
        key_dtype: How predicates and exports read a key's 64 bits: int64 or uint64.
    """
    capacity, dim = whole("capacity", capacity, 1, MAX_CAPACITY), whole("dim", dim, 1)
    if strategy not in (known := get_args(Strategy)):
        raise Error(f"There is no strategy {show(strategy)}. {suggest(str(strategy), known)}")
    dtype = _one_of("dtype", dtype, "float32", "bfloat16", "float16")
    key_dtype = _one_of("key_dtype", key_dtype, "int64", "uint64")
    empty = index.empty(launch.blocks(capacity, WIDTH), min(capacity, WIDTH))
    values, clock, epoch = jnp.zeros((len(empty.keys), dim), dtype), words.pair(0), jnp.uint32(0)
    return Table(empty, values, clock, epoch, strategy, key_dtype, _capability(capacity))


@jax.jit
def size(table: Table) -> Int32[Array, ""]:
    """The number of entries.

    >>> int(kv.size(table))
    3
    """
    return table.index.occupied.sum(dtype=jnp.int32)


def load_factor(table: Table) -> Float[Array, ""]:
    """The share of the slots that hold an entry.

    >>> float(kv.load_factor(table)) == 3 / 128
    True
    """
    return size(table) / table.capacity


def clear(table: Table) -> Table:
    """The table with no entries. Its capacity, clock and epoch stay.

    >>> int(kv.size(kv.clear(table)))
    0
    """
    return dataclasses.replace(table, index=index.vacate(table.index, table.index.occupied))


def set_global_epoch(table: Table, epoch: ArrayLike) -> Table:
    """Sets the high 32 bits of the scores that the two epoch strategies write from now on.

    >>> int(kv.set_global_epoch(table, 7).epoch)
    7
    """
    if not isinstance(epoch, jax.core.Tracer):
        epoch = np.uint32(whole("epoch", epoch, 0, 2**32 - 1))
    return dataclasses.replace(table, epoch=jnp.asarray(epoch).astype(jnp.uint32).reshape(()))


def reserve(table: Table, capacity: int) -> Table:
    """Doubles the table until it has at least `capacity` slots. It keeps every entry.

    >>> kv.reserve(table, 300).capacity
    512
    """
    capacity, larger = whole("capacity", capacity, 0), table.capacity
    while larger < capacity:
        larger = _doubled(larger)
    if larger > MAX_CAPACITY:
        raise Error(
            f"Doubling {table.capacity:,} slots to reach {capacity:,} gives {larger:,}, but a "
            f"table holds at most {MAX_CAPACITY:,}. Reserve less, or use several tables."
        )
    return table if larger == table.capacity else _resized(table, larger)


def grow(table: Table, n: int, *, max_capacity: int, max_load_factor: float = 0.5) -> Table:
    """Makes room for `n` more keys: doubles while they would pass the load and the double fits.

    The result's shape depends on the table's size, so call this outside `jit`.

    >>> kv.grow(table, 100, max_capacity=1024).capacity
    256
    """
    if isinstance(held := size(table), jax.core.Tracer):
        raise Error("kv.grow decides a shape from the table's size. Call it outside jit.")
    if not 0 < max_load_factor <= 1:
        raise Error(f"max_load_factor is {show(max_load_factor)}. Use a share above 0, up to 1.")
    wanted, most = int(held) + whole("n", n, 0), whole("max_capacity", max_capacity, 1)
    capacity = table.capacity
    while wanted > max_load_factor * capacity and _doubled(capacity) <= most:
        capacity = _doubled(capacity)
    return reserve(table, capacity)


def whole(name: str, value: Any, least: int, most: int | None = None) -> int:
    """`value`, once it is known to be an integer within bounds."""
    if isinstance(value, jax.core.Tracer):
        raise Error(f"{name} fixes a shape, so it can't be traced. Make it a static argument.")
    try:
        number = operator.index(value)
    except TypeError:
        number = least - 1
    if number < least or (most is not None and number > most):
        bounds = f"of {least} or more" if most is None else f"from {least} to {most:,}"
        raise Error(f"{name} is {show(value)}. Use a whole number {bounds}.")
    return number


def _doubled(capacity: int) -> int:
    return WIDTH if capacity < WIDTH else 2 * capacity


@functools.partial(jax.jit, static_argnums=1)
def _resized(table: Table, capacity: int) -> Table:
    old, values = table.index, table.values
    if (room := WIDTH - table.capacity) > 0:
        keys, scores, values = (jnp.pad(a, ((0, room), (0, 0))) for a in (*old[:2], values))
        old = Index(keys, scores, jnp.pad(old.digests, ((0, 0), (0, room))))
        table = dataclasses.replace(table, capability=_capability(capacity))
    larger, _ = index.split(old, index.bucket_of(old.keys, capacity // WIDTH), capacity // WIDTH)
    # An entry moves by a multiple of the old capacity, so its row is wherever it lands.
    values = jnp.tile(values, (capacity // len(values), 1))
    return dataclasses.replace(table, index=larger, values=values)


def _one_of(name: str, dtype: DTypeLike, *allowed: str) -> np.dtype:
    try:
        found = np.dtype(dtype).name
    except TypeError:
        found = str(dtype)
    if found not in allowed:
        raise Error(f"{name} is {show(found)}. Use {' or '.join(allowed)}.")
    return np.dtype(found)


def _capability(capacity: int) -> launch.Capability:
    """The kernels serve whole buckets, on a GPU."""
    device = jax.default_device.value  # a device, a platform's name or None
    if device is None or isinstance(device, str):
        device = jax.local_devices(backend=device)[0]
    capability = launch.cuda_capability(device)
    return capability if capability and capacity >= WIDTH and _kernels_run(capability) else None


@functools.cache
def _kernels_run(capability: int) -> bool:
    if obstacle := launch.obstacle(capability):
        note(f"The hash table uses XLA in place of the faster Triton kernels: {obstacle}.")
    return obstacle is None
