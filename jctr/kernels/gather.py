"""Reads rows of a table, singly or pooled."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int32

from jctr.kernels import launch


def take(table: Float[Array, "rows dim"], rows: Int32[Array, "*n"]) -> Float[Array, "*n dim"]:
    """The given rows. XLA's own gather is as fast as memory, so this has no kernel."""
    return table.at[rows].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def bag_of_each(offsets: Int32[Array, "batch bags+1"], count: int) -> Int32[Array, " count"]:
    """The bag that each of `count` ids is in, numbered row by row. Padding is past the last."""
    ends = jnp.zeros(count, jnp.int32).at[offsets[:, 1:].ravel()].add(1, mode="drop")
    return jnp.cumsum(ends)


def pool(
    table: Float[Array, "rows dim"],
    ids: Int32[Array, " count"],
    weights: Float[Array, " count"] | None,
    offsets: Int32[Array, "batch bags+1"],
    *,
    dtype: DTypeLike,
    capability: launch.Capability,
) -> Float[Array, "batch bags dim"]:
    """Each bag's weighted sum of rows, added in float32 in the order of its ids."""
    batch, bags, dim = len(offsets), offsets.shape[1] - 1, table.shape[1]
    if capability is None:
        rows = take(table, ids).astype(jnp.float32)
        rows = rows if weights is None else rows * weights[:, None]
        bag = bag_of_each(offsets, len(ids))
        sums = jax.ops.segment_sum(rows, bag, batch * bags, indices_are_sorted=True)
        return sums.reshape(batch, bags, dim).astype(dtype)
    columns = launch.block(dim)
    samples = max(512 // columns, 4)
    (pooled,) = launch.launch(
        "gather.pool",
        table,
        ids,
        ids if weights is None else weights,
        offsets,
        outputs=[jax.ShapeDtypeStruct((batch, bags, dim), dtype)],
        grid=(launch.blocks(batch, samples), bags, launch.blocks(dim, columns)),
        capability=capability,
        warps=2,
        WEIGHTED=weights is not None,
        BATCH=batch,
        BAGS=bags,
        DIM=dim,
        SAMPLES=samples,
        COLUMNS=columns,
    )
    return pooled
