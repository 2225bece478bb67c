"""How much memory a model needs on each device, worked out before any is allocated."""

import bisect
import math
from typing import Any, NamedTuple

import jax

from jctr._util.host import host_memory
from jctr.data.features.schema import Schema
from jctr.embedding.layout import Stack, TableSpec
from jctr.errors import Error
from jctr.routing.processes import processes_here
from jctr.training.devices import generic
from jctr.training.state import Spec, State

_CACHE_SHARE = 0.85
"""Of a device. The rest is for the model's activations, and for scoring."""
_HOST_SHARE = 2 / 3
"""The rest is for the rows of the data."""
_LONG_LISTS = 4
"""A cache has room for a batch whose lists are this many times as long as usual."""


class Needs(NamedTuple):
    """Bytes on each device. Every device holds the same amount."""

    tables: int
    table_optimizers: int
    dense: int
    """The dense weights with their average, their optimizer's state and one gradient."""
    batch: int
    """Looked-up rows, their gradients and exchange buffers. The model's activations come on top."""
    available: int | None
    dense_weights: int
    """A count, not bytes."""
    on_host: int
    """The tables that lie in host memory, with their optimizers' state. No device holds these."""

    @property
    def total(self) -> int:
        return self.tables + self.table_optimizers + self.dense + self.batch

    @property
    def met(self) -> bool:
        on_devices = self.available is None or self.total <= self.available
        return on_devices and self.on_host <= host_memory()


def needs(spec: Spec, batch_size: int) -> Needs:
    layout, state = spec.layout, generic.blank(spec)
    samples = -(-batch_size // layout.mesh.size)
    stacks = [stack for stack in layout.stacks if not stack.on_host]
    weights = sum(stack.shard_rows * stack.row_bytes["weights"] for stack in stacks)
    dense = state.params, state.params, state.average, state.optimizer, state.collections
    keys = state.ids and (
        bytes_of(state.ids.directories) // layout.mesh.size + 4 * layout.sketch_size
    )
    return Needs(
        tables=weights + (keys or 0),
        table_optimizers=sum(map(stack_bytes, stacks)) - weights,
        dense=bytes_of(dense),
        batch=sum(
            2 * 4 * s.like.dim * (samples * len(s.readers) + s.shards * sum(s.capacities))
            for s in layout.stacks
        ),
        available=available(layout.mesh),
        dense_weights=sum(leaf.size for leaf in jax.tree.leaves(state.params)),
        on_host=sum(stack_bytes(stack) for stack in layout.stacks if stack.on_host),
    )


def stack_bytes(stack: Stack) -> int:
    """One device's share of a stack, with its optimizer's state."""
    return stack.shard_rows * sum(stack.row_bytes.values())


def check(spec: Spec, batch_size: int, *, besides: int = 0) -> Needs:
    """Refuses a model that can't fit, `besides` some bytes, and says what would make room."""
    found = needs(spec, batch_size)
    if (found := found._replace(batch=found.batch + besides)).met:
        return found
    if found.on_host > host_memory():
        raise Error(
            f"The tables on the host need {show_bytes(found.on_host)}, and it has "
            f"{show_bytes(host_memory())}. Lower `dim` or `rows`, use embedding.dtype=bfloat16, or "
            "share them among the devices of several machines with embedding.placement=rows."
        )
    assert found.available is not None
    tables = [placed.table for stack in spec.layout.stacks for placed in stack.placed]
    remedies = []
    if tables:
        largest = max(tables, key=lambda table: table.rows * table.dim)
        remedies.append(
            f"lower `dim` or `rows`, or raise `min_count` (the largest table is {largest.name!r}, "
            f"{largest.rows:,} x {largest.dim})"
        )
        if largest.dtype == "float32":
            remedies.append("use embedding.dtype=bfloat16")
        if spec.layout.mesh.size > 1 and largest.placement != "rows":
            remedies.append("use embedding.placement=rows")
    if found.table_optimizers > found.tables / 2:
        remedies.append("use embedding.optimizer=rowwise_adagrad, which keeps one number a row")
    if found.batch > found.available / 4:
        remedies.append("lower train.batch_size")
    if spec.layout.mesh.devices.flat[0].platform == "gpu":
        remedies.append("let JAX have more of each GPU, with XLA_CLIENT_MEM_FRACTION=0.95")
    advice = "; or ".join(remedies or ["shrink the model"])
    raise Error(
        f"The model needs {show_bytes(found.total)} on each device (tables "
        f"{show_bytes(found.tables)}, their optimizers {show_bytes(found.table_optimizers)}, dense "
        f"{show_bytes(found.dense)}, batch {show_bytes(found.batch)}), and each has "
        f"{show_bytes(found.available)}. Add devices, or {advice}."
    )


def cache_rows(spec: Spec, schema: Schema, samples: int, *, trains: bool) -> dict[str, int]:
    """For each table on the host, the size of its cache, if `samples` are read at a time.

    Scoring takes only what it must, since it may run beside training's cache.
    """
    tables, lists = spec.layout.on_host, len(schema.fields_of("list"))
    found, first_list = needs(spec, samples), len(schema.slots) - lists
    on_host = spec.layout.mesh.devices.flat[0].platform == "cpu"  # where a cache gains nothing
    room = 0 if on_host or not trains else _CACHE_SHARE * (found.available or 0) - found.total
    row_bytes = {p.table: sum(s.row_bytes.values()) for s in spec.layout.stacks for p in s.placed}

    def size(table: TableSpec, fitting: int) -> int:
        singles = sum(field < first_list for field in table.fields)
        listed = _LONG_LISTS * (schema.list_ids_per_row + 1) * (singles < len(table.fields))
        least = math.ceil(samples * (singles + listed))
        stated = table.cache_rows if trains or listed else None
        return min(max(stated or fitting, least), table.rows)

    def taken(fitting: int) -> int:
        return sum(size(table, fitting) * row_bytes[table] for table in tables)

    fitting = bisect.bisect_right(range(max(table.rows for table in tables)), room, key=taken)
    return {table.name: size(table, fitting) for table in tables}


def copied(spec: Spec, state: State) -> State | None:
    """A copy on the devices, if they have ample room for one."""
    if jax.process_count() > 1 or spec.layout.on_host:  # processes would have to agree
        return None
    device = spec.layout.mesh.local_devices[0]
    room = host_has_room(spec) if device.platform == "cpu" else 2 * bytes_of(state) <= free(device)
    return jax.device_put(state, may_alias=False) if room else None


def host_has_room(spec: Spec) -> bool:
    """Whether it can hold a copy of this process's rows. Every process must call this."""
    devices, total = spec.layout.mesh.local_devices, 0
    for stack in spec.layout.stacks:
        shards = len(devices) if stack.shards > 1 else 1
        there = 1 if stack.on_host else len(devices) * (devices[0].platform == "cpu")
        total += (shards + there) * stack_bytes(stack)
    return total <= _HOST_SHARE * host_memory() / processes_here()


def free(device: Any) -> int:
    stats = device.memory_stats()
    return stats["bytes_limit"] - stats["bytes_in_use"] if stats else host_memory()


def show_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1024
    return f"{count:,.1f} TiB"


def bytes_of(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def available(mesh: Any) -> int | None:
    device = mesh.local_devices[0]
    if device.platform == "cpu":
        return host_memory() // len(mesh.local_devices)
    return (device.memory_stats() or {}).get("bytes_limit")
