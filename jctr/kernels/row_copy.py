"""Copies rows between a batch and a hash table. XLA's scatter moves one value in each thread."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int32

from jctr.kernels import launch
from jctr.kernels.gather import take
from jctr.kernels.row_update import put

_VALUES = 2048


def put_rows(
    held: Float[Array, "slots dim"],
    slots: Int32[Array, " n"],
    values: Float[Array, "n dim"],
    *,
    capability: launch.Capability,
) -> Float[Array, "slots dim"]:
    """`held` with `values` at `slots`. Only -1 may repeat."""
    if capability is None or not len(slots):
        return put(held, slots, values)
    read = jnp.where(slots >= 0, jnp.arange(len(slots), dtype=jnp.int32), -1)
    return _copy(values, read, [held], (slots,), capability)[0]


def take_or_put(
    held: Float[Array, "slots dim"],
    found: Int32[Array, " n"],
    values: Float[Array, "n dim"],
    given: Int32[Array, " n"],
    chosen: Int32[Array, " n"],
    *,
    capability: launch.Capability,
) -> tuple[Float[Array, "slots dim"], Float[Array, "n dim"]]:
    """`held` with new rows at `chosen`, and each entry's row: that `found`, as it was, or else
    `values[given]`. An entry that has found a slot has chosen none."""
    given, each = jnp.where(found < 0, given, -1), jnp.arange(len(found), dtype=jnp.int32)
    if capability is None or not len(found):
        rows = jnp.where(found[:, None] >= 0, take(held, found), take(values, given))
        held, rows = jax.lax.optimization_barrier((held, rows))  # or XLA would copy the table
        return put(held, chosen, rows), rows
    (rows,) = _copy(held, found, [jax.lax.empty(values.shape, held.dtype)], (each,), capability)
    held, rows = _copy(values, given, [held, rows], (chosen, each), capability)
    return held, rows


def _copy(
    source: Array, rows: Array, targets: list[Array], places: tuple[Array, ...], capability: int
) -> tuple[Array, ...]:
    columns = launch.block(dim := source.shape[1])
    return launch.launch(
        "row_copy.copy_rows",
        *(source, rows, places, len(rows)),
        updated=targets,
        grid=(launch.blocks(len(rows), _VALUES // columns), launch.blocks(dim, columns)),
        capability=capability,
        warps=4,
        ENTRIES=_VALUES // columns,
        DIM=dim,
        COLUMNS=columns,
    )
