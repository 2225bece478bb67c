"""64-bit integers as pairs of 32-bit words, since JAX truncates them unless x64 is on."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Int32, UInt32

Words = UInt32[Array, "*n 2"]
"""The low word, then the high one: the bytes of a little-endian 64-bit integer."""

_FULL = np.uint32(2**32 - 1)


def from_host(integers: np.ndarray) -> np.ndarray:
    """The words of an int64 or uint64 array."""
    return np.ascontiguousarray(integers[..., None]).view(np.uint32)


def to_host(words: ArrayLike, dtype: DTypeLike = np.uint64) -> np.ndarray:
    return np.ascontiguousarray(words).view(dtype)[..., 0]


def pair(low: ArrayLike, high: ArrayLike = 0) -> Words:
    halves = (jnp.asarray(half).astype(jnp.uint32) for half in (low, high))
    return jnp.stack(jnp.broadcast_arrays(*halves), axis=-1)


def join(words: Words, dtype: DTypeLike = np.uint64) -> Array:
    """Real 64-bit integers. This and all that uses the result belong in `jax.enable_x64`."""
    return lax.bitcast_convert_type(words, dtype)


def split(integers: Array) -> Words:
    return lax.bitcast_convert_type(integers, jnp.uint32)


def mix(words: Words) -> Words:
    """MurmurHash3's 64-bit finalizer, which is HierarchicalKV's hash."""
    with jax.enable_x64():
        mixed = join(words)
        for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
            mixed = (mixed ^ (mixed >> 33)) * np.uint64(factor)
        return split(mixed ^ (mixed >> 33))


def add(first: Words, second: Words) -> Words:
    """The sum, or 2^64 - 1 if that is less."""
    with jax.enable_x64():
        return split(join(first) + jnp.minimum(join(second), ~join(first)))


def sum_at(places: Int32[Array, " n"], words: Words) -> Words:
    """For each of n places, the sum of the words sent to it, or 2^64 - 1 if that is less."""
    with jax.enable_x64():
        terms = words.astype(jnp.uint64)
        sums = jnp.zeros_like(terms).at[places].add(terms, mode="drop", wrap_negative_indices=False)
        low, high = sums[:, 0], sums[:, 1] + (sums[:, 0] >> 32)
        return jnp.where((high > _FULL)[:, None], _FULL, pair(low, high))


def largest(words: UInt32[Array, "n 2"]) -> Words:
    high = words[:, 1].max()
    return pair(jnp.where(words[:, 1] == high, words[:, 0], 0).max(), high)


def clip_to_low(words: Words) -> UInt32[Array, "*n"]:
    return jnp.where(words[..., 1] > 0, _FULL, words[..., 0])
