"""`jctr inspect`."""

from collections.abc import Iterator

import jax
import jax.extend

from jctr.analysis import arithmetic
from jctr.api import inheritance
from jctr.api.config_files import parse_overrides
from jctr.api.prepare import prepare, summary
from jctr.cli._columns import aligned
from jctr.cli.train import ConfigName, Overrides
from jctr.embedding import traffic
from jctr.embedding.layout import Layout
from jctr.routing.mesh import MeshConfig
from jctr.training.devices import memory
from jctr.training.devices.memory import show_bytes


def inspect(config: ConfigName, overrides: Overrides = None) -> None:
    """Show a config's tables, arithmetic, memory and traffic, on any mesh, allocating nothing."""
    settings = inheritance.settled(config, parse_overrides(overrides or ()))
    present = _provide_devices(settings.mesh)
    without_a_job = settings.mesh.model_dump(include={"nodes", "local", "route"})
    spec, data = prepare(settings, overrides={"mesh": without_a_job})
    layout, needs = spec.layout, memory.needs(spec, data.batch_size)
    print(summary(spec, data, needs))
    print("\nTables:", aligned(_table_rows(layout), labels=4), sep="\n")
    heading = "layer", "kind", "level", "runs as"
    print("\nArithmetic:", aligned([heading, *arithmetic.by_layer(spec)], labels=4), sep="\n")
    sizes = {
        "tables": needs.tables,
        "their optimizers": needs.table_optimizers,
        "dense weights, gradient and optimizer": needs.dense,
        "a batch's rows and buffers": needs.batch,
        "in all, before activations": needs.total,
    } | ({"available": needs.available} if present and needs.available else {})
    print("\nMemory on each device:", _sizes(sizes), sep="\n")
    if needs.on_host:
        print("\nMemory on the host:", _sizes({"tables and optimizers": needs.on_host}), sep="\n")
    if sent := traffic.bytes_by_hop(layout, data.fullest_batch("train")):
        print("\nSent for the tables in a step, by all devices:", _sizes(sent), sep="\n")
    if present:
        memory.check(spec, data.batch_size)
    else:
        print("\nThis machine lacks those devices, so CPUs stood in for them.")


def _provide_devices(mesh: MeshConfig) -> bool:
    """Whether the mesh's devices are here. If they aren't, virtual CPUs take their place."""
    wanted = (mesh.nodes or 1) * (mesh.local or 1)
    if wanted <= jax.device_count():
        return True
    jax.extend.backend.clear_backends()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", wanted)
    return False


def _table_rows(layout: Layout) -> Iterator[tuple[str | int, ...]]:
    yield "name", "role", "optimizer", "placement", "rows", "dim", "with optimizer"
    for stack in layout.stacks:
        for placed in stack.placed:
            table = placed.table
            place = table.placement + f", on device {placed.device}" * (table.placement == "table")
            size = show_bytes(table.rows * sum(stack.row_bytes.values()))
            yield table.name, table.role, table.optimizer.name, place, table.rows, table.dim, size


def _sizes(counts: dict[str, int]) -> str:
    return aligned([(name, show_bytes(count)) for name, count in counts.items()], labels=1)
