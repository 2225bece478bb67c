"""Scattered writes that entries of a batch can skip: to a hash table's slots, and to rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int32, Shaped, UInt8, UInt32

from jctr.kernels import launch
from jctr.kernels.row_update import put
from jctr.kernels.slot_assignment import positions
from jctr.precision.rounding import mix

_SLOTS = 128
_STAMPERS = 1056
_FILLED = 32
_FILLED_BY_TWIN = 16384


class Noise(NamedTuple):
    """For each entry, the row `uniform(seeds, numbers, dim) * scales`."""

    seeds: UInt32[Array, " n"]
    numbers: UInt32[Array, " n"]
    scales: Float[Array, " n"]


def uniform(
    seeds: UInt32[Array, " rows"], rows: UInt32[Array, " rows"], dim: int
) -> Float[Array, "rows dim"]:
    """Values in [-1, 1), each a hash of its seed, row and column."""
    columns = mix(seeds[:, None] + jnp.arange(dim, dtype=jnp.uint32)[None, :])
    bits = mix(mix(mix(rows) ^ seeds)[:, None] ^ columns)
    return (bits >> 8).astype(jnp.float32) * 2.0**-23 - 1


def stamp(
    array: Shaped[Array, "slots *words"],
    slots: Int32[Array, " n"],
    mark: Shaped[Array, "*words"],
    *,
    capability: launch.Capability,
) -> Array:
    """`array` with the same one or two words at each of `slots` but -1. Slots may repeat."""
    if capability is None or not len(slots):
        return put(array, slots, mark)
    return launch.launch(
        "fill.stamp",
        slots,
        mark.reshape(-1),
        len(slots),
        updated=[array],
        grid=(min(launch.blocks(len(slots), _SLOTS), _STAMPERS),),
        capability=capability,
        warps=4,
        ENTRIES=_SLOTS,
        WORDS=mark.size,
    )[0]


def occupy(
    index: tuple[Array, Array, Array],
    slots: Int32[Array, " n"],
    keys: UInt32[Array, "n 2"],
    scores: UInt32[Array, "#n 2"],
    digests: UInt8[Array, " n"],
    *,
    capability: launch.Capability,
) -> tuple[Array, ...]:
    """A hash table's keys, scores and digests, with these at `slots`. Only -1 may repeat."""
    if capability is None or not len(slots):
        words = put(index[0], slots, keys), put(index[1], slots, scores)
        return *words, put_digests(index[2], slots, digests)
    return launch.launch(
        "fill.occupy",
        *(slots, keys, scores, digests, len(slots)),
        updated=index,
        grid=(launch.blocks(len(slots), _SLOTS),),
        capability=capability,
        warps=4,
        SCORED=len(scores) > 1,
        ENTRIES=_SLOTS,
    )


def put_digests(
    held: UInt8[Array, "buckets width"], slots: Int32[Array, " n"], digests: ArrayLike
) -> Array:
    places = held.at[jnp.divmod(slots, held.shape[1])]
    return places.set(digests, mode="drop", wrap_negative_indices=False)


def fill_rows(
    array: Float[Array, "rows dim"],
    rows: Int32[Array, " n"],
    noise: Noise | None,
    *,
    capability: launch.Capability,
) -> Array:
    """`array` with noise, or else zeros, in some rows. Entries of -1 cost little."""
    if capability is None:
        return _fill_rows(array, rows, noise)
    return launch.launch(
        "fill.fill_rows",
        rows,
        *(noise or [rows] * 3),
        len(rows),
        updated=[array],
        grid=(launch.blocks(len(rows), _FILLED),),
        capability=capability,
        warps=1,
        NOISE=noise is not None,
        ENTRIES=_FILLED,
        DIM=array.shape[1],
        COLUMNS=launch.block(array.shape[1]),
    )[0]


def _fill_rows(array: Array, rows: Array, noise: Noise | None) -> Array:
    size = min(len(rows), _FILLED_BY_TWIN)
    chunks = positions(rows >= 0, launch.blocks(len(rows), size) * size).reshape(-1, size)

    def fill_some(number: Array, array: Array) -> Array:
        some = chunks[number]
        own = jnp.where(some < 0, -1, rows[some])
        if noise is None:
            return put(array, own, 0)
        values = uniform(noise.seeds[some], noise.numbers[some], array.shape[1])
        return put(array, own, (values * noise.scales[some, None]).astype(array.dtype))

    return jax.lax.fori_loop(0, -(-(rows >= 0).sum(dtype=jnp.int32) // size), fill_some, array)
