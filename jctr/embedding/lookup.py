"""The two halves of a step that touch the tables: `lookup` reads them, and `update` writes them."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32

from jctr.data.batch import Batch, Lists
from jctr.embedding import entries, optimizers, routed
from jctr.embedding.entries import Entries
from jctr.embedding.layout import Layout, Stack
from jctr.embedding.tables import StackArrays, Tables
from jctr.kernels.row_update import Gradients, Rule, sort_each, sort_rows, sum_rows, update_rows
from jctr.precision.scaling import shrink_to_fit
from jctr.routing.mesh import AXES, REPLICATED, SHARDED, per_device

Rows = tuple[Float[Array, "batch fields dim"], ...]
"""For each stack, the vector of each field that reads it."""


class Trace(NamedTuple):
    """What `lookup` read, which `update` needs in order to send gradients back."""

    entries: tuple[Entries, ...]
    extra_rounds: Int32[Array, ""]
    """How many more exchanges than one a stack it took to fetch the rows."""


Ahead = tuple[Entries, ...] | None


def ahead(layout: Layout, batches: Batch) -> Ahead:
    """For stacked batches, each one's addresses and their order, if the ids alone decide them."""

    def of(stack: Stack) -> Entries:
        own = jax.vmap(functools.partial(entries.address, stack))(batches.keys, batches.lists)
        rows, places = jax.vmap(lambda one: (one.flat(), entries.places(one, stack.lists)))(own)
        return own._replace(in_order=sort_each(rows, places, stack.shard_rows))

    return None if layout.directories or layout.mesh.size > 1 else tuple(map(of, layout.stacks))


def lookup(layout: Layout, tables: Tables, batch: Batch, known: Ahead = None) -> tuple[Rows, Trace]:
    """Routes, gathers and pools the rows of a batch."""
    rows, traced, extra_rounds = [], [], jnp.int32(0)
    for at, (stack, arrays) in enumerate(zip(layout.stacks, tables, strict=True)):
        found, own, rounds = per_device(
            functools.partial(_lookup, layout, stack),
            layout.mesh,
            in_specs=(stack.partition, SHARDED, SHARDED, SHARDED),
            out_specs=(SHARDED, SHARDED, REPLICATED),
        )(arrays["weights"], batch.keys, batch.lists, known and known[at])
        rows.append(found)
        traced.append(own)
        extra_rounds += rounds - 1
    return tuple(rows), Trace(tuple(traced), extra_rounds)


def update(
    layout: Layout,
    tables: Tables,
    trace: Trace,
    d_rows: Rows,
    *,
    step: Int32[Array, ""],
    rate_scale: Float[Array, ""],
    loss_scale: Float[Array, ""] | None = None,
    decay: optimizers.Decaying | None = None,
) -> Tables:
    """Routes the gradients back, sums them per row, and runs each table's optimizer.

    `d_rows` may carry a `loss_scale`, which is divided out after their last time in float16.
    """
    # Layers may read the tables up to the end of the backward pass. Saying so spares XLA a copy.
    tables, d_rows = jax.lax.optimization_barrier((tables, d_rows))
    return tuple(
        per_device(
            functools.partial(_update, layout, stack),
            layout.mesh,
            in_specs=(stack.partition, SHARDED, SHARDED, *[REPLICATED] * 4),
            out_specs=stack.partition,
        )(tables[at], trace.entries[at], d_rows[at], step, rate_scale, loss_scale, decay)
        for at, stack in enumerate(layout.stacks)
    )


def sweep(
    layout: Layout,
    tables: Tables,
    *,
    step: Int32[Array, ""],
    rate_scale: Float[Array, ""],
    skipped: Bool[Array, ""],
) -> Tables:
    """Finishes the step of the tables whose optimizer updates all rows, and leaves the others."""

    def swept(stack: Stack, named: StackArrays) -> StackArrays:
        if (optimizer := stack.like.optimizer).update != "all":
            return named
        arrays = (named[name] for name in stack.widths)
        moved = optimizers.sweep(optimizer, step, rate_scale, skipped, *arrays)
        return dict(zip(stack.widths, moved, strict=True))

    return tuple(map(swept, layout.stacks, tables))


def _lookup(
    layout: Layout,
    stack: Stack,
    weights: Array,
    keys: Array,
    lists: Lists | None,
    known: Entries | None,
) -> tuple[Array, Entries, Array]:
    own, dtype = known or entries.address(stack, keys, lists), layout.rows_dtype(stack)

    def read(array: Array, rows: Array) -> Array:
        return entries.read(
            array, own.with_rows(rows), stack.lists, dtype, layout.kernel_capability
        )

    if stack.shards == 1:
        return read(weights, own.flat()), own, jnp.int32(1)
    zeros = jnp.zeros((len(keys), len(stack.readers), stack.like.dim), dtype)
    rows, rounds = routed.fetch(layout, stack, weights, own.flat(), read, zeros)
    return rows, own, rounds


def _update(
    layout: Layout,
    stack: Stack,
    named: StackArrays,
    own: Entries,
    d_rows: Array,
    step: Array,
    rate_scale: Array,
    loss_scale: Array | None,
    decay: optimizers.Decaying | None,
) -> StackArrays:
    arrays = tuple(named[name] for name in stack.widths)
    decay = decay if stack.like.decays else None
    rule = optimizers.rule(stack.like.optimizer, stack.like.l2, step, rate_scale, decay)
    dense = _has_dense_gradient(layout, stack, d_rows.shape[0] * d_rows.shape[1])
    # Only the kernel needs a dense sum's entries grouped, and on a CPU sorting is most of a step.
    gradients = entries.gradients(
        own, stack.lists, d_rows, group=not dense or bool(layout.kernel_capability)
    )
    if stack.shards > 1:
        if loss_scale is not None:
            gradients, rule = _scaled_for_routing(gradients, rule, loss_scale)
        arrays = routed.update(layout, stack, arrays, gradients, rule)
    else:
        if dense:
            gradients = _summed_over_replicas(layout, stack, gradients)
        elif layout.mesh.size > 1:
            gradients = _gathered_from_replicas(gradients)
        if loss_scale is not None:
            gradients = _times(gradients, 1 / loss_scale)
        arrays = update_rows(arrays, gradients, rule, capability=layout.kernel_capability)
    return dict(zip(stack.widths, arrays, strict=True))


def _scaled_for_routing(own: Gradients, rule: Rule, loss_scale: Array) -> tuple[Gradients, Rule]:
    """Gradients whose partial sums can't overflow float16 on the way, and a rule that unscales."""
    sizes = jnp.abs(own.values).max(axis=1).astype(jnp.float32)[own.sources]
    sizes = sizes if own.weights is None else sizes * jnp.abs(own.weights)
    shrink = shrink_to_fit(jax.lax.psum(sizes.sum(where=own.rows >= 0), AXES))
    unscaling = Rule(
        lambda sums, *rows: rule.formula(sums / (loss_scale * shrink), *rows), step=rule.step
    )
    return _times(own, shrink), unscaling


def _times(gradients: Gradients, factor: Array) -> Gradients:
    weights = jnp.ones(len(gradients.rows)) if gradients.weights is None else gradients.weights
    return gradients._replace(weights=weights * factor)


def _has_dense_gradient(layout: Layout, stack: Stack, vectors: int) -> bool:
    """Whether a stack is small enough beside the batch to get a dense gradient, if that helps."""
    helps = layout.mesh.size > 1 or layout.kernel_capability is None
    return helps and stack.shards == 1 and sums_densely(stack, layout.mesh.size, vectors)


def _summed_over_replicas(layout: Layout, stack: Stack, own: Gradients) -> Gradients:
    every = jnp.arange(stack.shard_rows, dtype=jnp.int32)
    touched = jnp.zeros(len(every)).at[own.rows].set(1, mode="drop", wrap_negative_indices=False)
    sums, touched = jax.lax.psum(
        (sum_rows(own, len(every), capability=layout.kernel_capability), touched), AXES
    )
    return Gradients(jnp.where(touched > 0, every, -1), every, None, sums)


def _gathered_from_replicas(own: Gradients) -> Gradients:
    own = own._replace(sources=own.sources + jax.lax.axis_index(AXES) * len(own.values))
    rows, sources, weights, values = jax.lax.all_gather(own, AXES, tiled=True)
    rows, order = sort_rows(rows)
    return Gradients(rows, sources[order], None if weights is None else weights[order], values)


def sums_densely(stack: Stack, devices: int, vectors: int) -> bool:
    """Whether all-reducing a replicated stack moves less than gathering each device's `vectors`."""
    return 2 * stack.shard_rows <= devices * vectors
