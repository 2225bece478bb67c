"""Matches up the copies of each key in a batch, by hashing: a sort by 96 bits would be slow."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32, UInt32

from jctr.kernels import launch
from jctr.kernels.gather import take

_WARPS = 4
_CELLS_AN_ENTRY = 4


def last_copy(
    keys: UInt32[Array, "n 2"], buckets: Int32[Array, " n"], *, capability: launch.Capability
) -> Int32[Array, " n"]:
    """For each entry, the last one with the same key and bucket; -1 where the bucket is -1."""
    if not (count := len(keys)):
        return buckets
    cells = jnp.full(launch.block(_CELLS_AN_ENTRY * count, most=2**30), -1, jnp.int32)
    if capability is None:
        return _in_rounds(keys, buckets, cells)
    _, lasts, leaders = launch.launch(
        "duplicates.claim_cells",
        keys,
        buckets,
        _scatter(keys, buckets, jnp.uint32(0), len(cells)),
        count,
        updated=[cells, jnp.full_like(buckets, -1)],
        outputs=[jax.ShapeDtypeStruct((count,), jnp.int32)],
        grid=(launch.blocks(count, 32 * _WARPS),),
        capability=capability,
        warps=_WARPS,
        ENTRIES=32 * _WARPS,
        CELLS=len(cells),
    )
    return jnp.where(leaders >= 0, jnp.maximum(leaders, take(lasts, leaders)), -1)


def _in_rounds(keys: Array, buckets: Array, cells: Array) -> Array:
    """The last entry to reach a cell settles its own copies. The others hash afresh."""
    entries = jnp.arange(len(keys), dtype=jnp.int32)

    def unsettled(last: Array) -> Array:
        return (buckets >= 0) & (last < 0)

    def settle(state: tuple[Array, Array]) -> tuple[Array, Array]:
        last, salt = state
        cell = jnp.where(unsettled(last), _scatter(keys, buckets, salt, len(cells)), len(cells))
        winner = take(cells.at[cell].max(entries, mode="drop"), cell)
        same = (keys[winner] == keys).all(axis=1) & (buckets[winner] == buckets)
        return jnp.where(unsettled(last) & same, winner, last), salt + 1

    start = jnp.full_like(buckets, -1), jnp.uint32(0)
    return jax.lax.while_loop(lambda state: unsettled(state[0]).any(), settle, start)[0]


def _scatter(keys: Array, buckets: Array, salt: Array, cells: int) -> Int32[Array, " n"]:
    mixed = salt * np.uint32(0x9E3779B9)
    for word in (keys[:, 0], keys[:, 1], buckets.astype(jnp.uint32)):
        mixed = (mixed ^ word) * np.uint32(0x85EBCA6B)
        mixed = (mixed ^ (mixed >> 15)) * np.uint32(0xC2B2AE35)
        mixed ^= mixed >> 16
    return (mixed & (cells - 1)).astype(jnp.int32)
