"""Stochastic rounding, which lets bfloat16 weights take steps smaller than their last bit."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, UInt32


def mix(x: UInt32[Array, "*n"]) -> UInt32[Array, "*n"]:
    """MurmurHash3's 32-bit finaliser."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def stored(values: Float[Array, "*n"], dtype: DTypeLike, step: ArrayLike) -> Float[Array, "*n"]:
    """float32 values as `dtype`, rounded up or down so as to be right on average.

    The chance is a hash of the value and the step, so it doesn't depend on where a row lies.
    """
    if dtype != jnp.bfloat16:
        return values
    bits = jax.lax.bitcast_convert_type(values, jnp.uint32)
    bits += mix(bits ^ mix(jnp.asarray(step).astype(jnp.uint32))) >> 16
    rounded = jax.lax.bitcast_convert_type((bits >> 16).astype(jnp.uint16), jnp.bfloat16)
    return jnp.where(jnp.isnan(values), jnp.nan, rounded)
