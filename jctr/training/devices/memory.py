"""How much memory a model needs on each device, worked out before any is allocated."""

from typing import Any, NamedTuple

import jax

from jctr._util.host import host_memory
from jctr.embedding.layout import Stack
from jctr.errors import Error
from jctr.training.devices import generic
from jctr.training.state import Spec, State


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

    @property
    def total(self) -> int:
        return self.tables + self.table_optimizers + self.dense + self.batch


def needs(spec: Spec, batch_size: int) -> Needs:
    layout, state = spec.layout, generic.blank(spec)
    samples = -(-batch_size // layout.mesh.size)
    weights = sum(stack.shard_rows * stack.row_bytes["weights"] for stack in layout.stacks)
    dense = state.params, state.params, state.average, state.optimizer, state.collections
    keys = state.ids and (
        bytes_of(state.ids.directories) // layout.mesh.size + 4 * layout.sketch_size
    )
    return Needs(
        tables=weights + (keys or 0),
        table_optimizers=sum(map(stack_bytes, layout.stacks)) - weights,
        dense=bytes_of(dense),
        batch=sum(
            2 * 4 * s.like.dim * (samples * len(s.readers) + s.shards * sum(s.capacities))
            for s in layout.stacks
        ),
        available=_available(layout.mesh),
        dense_weights=sum(leaf.size for leaf in jax.tree.leaves(state.params)),
    )


def stack_bytes(stack: Stack) -> int:
    """One device's share of a stack, with its optimizer's state."""
    return stack.shard_rows * sum(stack.row_bytes.values())


def check(spec: Spec, batch_size: int) -> Needs:
    """Refuses a model that can't fit, and says what would make room."""
    found = needs(spec, batch_size)
    if found.available is None or found.total <= found.available:
        return found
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


def copied(state: State) -> State | None:
    """A copy on the devices, if they have ample room for one."""
    if jax.process_count() > 1:  # they would have to agree
        return None
    stats = state.step.addressable_shards[0].device.memory_stats()
    if stats and 2 * bytes_of(state) > stats["bytes_limit"] - stats["bytes_in_use"]:
        return None
    return jax.device_put(state, may_alias=False)


def show_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1024
    return f"{count:,.1f} TiB"


def bytes_of(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _available(mesh: Any) -> int | None:
    device = mesh.local_devices[0]
    if device.platform == "cpu":
        return host_memory() // len(mesh.local_devices)
    return (device.memory_stats() or {}).get("bytes_limit")
