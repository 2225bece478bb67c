"""Finds 64-bit keys, held as two words each, in the buckets of a hash table."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int32, Shaped, UInt8, UInt32

from jctr.kernels import launch
from jctr.kernels.gather import take

_KEYS = 16
_CHUNK = 4096


def probe(
    held: UInt32[Array, "slots 2"],
    held_digests: UInt8[Array, "buckets width"],
    keys: UInt32[Array, "n 2"],
    digests: UInt8[Array, " n"],
    buckets: Int32[Array, " n"],
    values: Shaped[Array, "slots dim"] | None = None,
    *,
    capability: launch.Capability,
) -> tuple[Int32[Array, " n"], Shaped[Array, "n dim"] | None]:
    """Each key's slot or -1, and that row of `values`. A vacant slot's digest is no key's."""
    if not len(keys):
        return buckets, None if values is None else values[:0]
    if capability is None:
        slots = _probe(held, held_digests, keys, digests, buckets)
        return slots, None if values is None else take(values, slots)
    # Without values, the kernel is given a stand-in that it neither reads nor writes.
    dim, source = (0, buckets) if values is None else (values.shape[1], values)
    slots, rows = launch.launch(
        "probe.probe",
        held,
        held_digests,
        keys,
        digests,
        buckets,
        source,
        len(keys),
        outputs=[
            jax.ShapeDtypeStruct(buckets.shape, jnp.int32),
            jax.ShapeDtypeStruct((len(keys), dim) if dim else (1,), source.dtype),
        ],
        grid=(launch.blocks(len(keys), _KEYS),),
        capability=capability,
        warps=1,
        KEYS=_KEYS,
        WIDTH=held_digests.shape[1],
        DIM=dim,
        COLUMNS=launch.block(dim, most=64),
    )
    return slots, None if values is None else rows


def _probe(held: Array, held_digests: Array, keys: Array, digests: Array, buckets: Array) -> Array:
    width = held_digests.shape[1]
    places = jnp.arange(width, dtype=jnp.uint8)

    def one(query: tuple[Array, Array, Array]) -> Array:
        """Tries the places that have the key's digest, in order."""
        key, digest, bucket = query
        alike = (held_digests[jnp.maximum(bucket, 0)] == digest) & (bucket >= 0)

        def first_from(place: Array) -> Array:
            return jnp.where(alike & (places >= place), places, jnp.uint8(width)).min()

        def is_another(place: Array) -> Array:
            return (place < width) & (held[bucket * width + place] != key).any()

        place = jax.lax.while_loop(is_another, lambda at: first_from(at + 1), first_from(places[0]))
        return jnp.where(place < width, bucket * width + place, -1)

    # Whole chunks, since a remainder would be compiled separately.
    size = min(_CHUNK, len(keys))
    at = jnp.arange(launch.blocks(len(keys), size) * size, dtype=jnp.int32).reshape(-1, size)
    return jax.lax.map(jax.vmap(one), (keys[at], digests[at], buckets[at])).ravel()[: len(keys)]
