"""Creates the tables. A row's first value depends only on the seed, its table and its id."""

import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32, PRNGKeyArray, UInt32

from jctr.embedding.layout import MAX_ADDRESS, Layout, Stack, TableSpec
from jctr.kernels.fill import Noise, uniform
from jctr.precision.rounding import mix
from jctr.routing.mesh import REPLICATED

StackArrays = dict[str, Float[Array, "rows width"]]
"""A stack's `weights`, and its optimizer's state by name."""
Tables = tuple[StackArrays, ...]
Facts = tuple[dict[str, Any], ...]
"""For each stack, what decides the first values of its tables."""


def init(layout: Layout, key: PRNGKeyArray, facts: Facts | None = None) -> Tables:
    """Makes each shard on its own device. Under `jit` this needs no memory beyond the tables."""
    seed = jax.random.bits(key, (), jnp.uint32)
    each = zip(layout.stacks, facts_of(layout) if facts is None else facts, strict=True)
    return tuple(_init_stack(layout, stack, seed, own) for stack, own in each)


def facts_of(layout: Layout) -> Facts:
    return tuple(map(_tables_by_shard, layout.stacks))


def _init_stack(
    layout: Layout, stack: Stack, seed: UInt32[Array, ""], facts: dict[str, Any]
) -> StackArrays:
    def shard(seed: Array, tables: dict[str, Any]) -> StackArrays:
        here = jnp.arange(stack.shard_rows, dtype=jnp.int32)
        index = jnp.searchsorted(tables["start"][0], here, side="right") - 1
        table = {name: values[0, index] for name, values in tables.items()}
        row = (here - table["start"]) * table["spread"] + table["first_row"]
        noise = uniform(
            mix(seed ^ table["name"]), _not_zero(row.astype(jnp.uint32)), stack.like.dim
        )
        zeros = {name: jnp.zeros((len(here), width)) for name, width in stack.widths.items()}
        return zeros | {"weights": (noise * table["scale"][:, None]).astype(stack.like.dtype)}

    create = jax.shard_map(
        shard,
        mesh=layout.mesh,
        in_specs=(REPLICATED, stack.partition),
        out_specs=stack.partition,
        check_vma=False,
    )
    return create(seed, facts)


def _tables_by_shard(stack: Stack) -> dict[str, np.ndarray]:
    """Facts about each shard's tables, in the order they lie there, as [shards, tables] arrays."""
    fields = [
        ("start", "i4"),
        ("spread", "i4"),
        ("first_row", "i4"),
        ("name", "u4"),
        ("scale", "f4"),
    ]
    facts = np.zeros((stack.shards, len(stack.placed)), fields)
    for at, placed in enumerate(stack.placed):
        first_row = (np.arange(stack.shards) - placed.device) % stack.shards
        facts["start"][:, at] = np.where(first_row < placed.spread, placed.start, MAX_ADDRESS)
        facts["spread"][:, at], facts["first_row"][:, at] = placed.spread, first_row
        facts["name"][:, at] = _salt(placed.table)
        # A dynamic table's ids get their values when they are admitted.
        facts["scale"][:, at] = 0 if placed.table.dynamic else placed.table.init_scale
    facts.sort(axis=1, order="start")
    return {name: facts[name].copy() for name, _ in fields}


def first_values(
    stack: Stack, seed: UInt32[Array, ""], fields: Int32[Array, " n"], keys: UInt32[Array, "n 2"]
) -> Noise:
    """The rows that dynamic ids start with, given the field that each came in."""
    salts, scales = (np.zeros(max(stack.readers) + 1, kind) for kind in (np.uint32, np.float32))
    for field, placed in stack.readers.items():
        salts[field], scales[field] = _salt(placed.table), placed.table.init_scale
    seeds = mix(mix(seed ^ jnp.asarray(salts)[fields]) ^ keys[:, 1])
    return Noise(seeds, _not_zero(keys[:, 0]), jnp.asarray(scales)[fields])


def _not_zero(rows: UInt32[Array, " n"]) -> UInt32[Array, " n"]:
    """The hash of row 0 cancels its seed, so every table's hottest row would start alike."""
    return jnp.where(rows == 0, jnp.uint32(0x9E3779B9), rows)


def _salt(table: TableSpec) -> int:
    return zlib.crc32(f"{table.role}/{table.name}".encode())
