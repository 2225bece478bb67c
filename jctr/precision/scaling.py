"""Loss scaling, which keeps small gradients from rounding to zero in float16."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32

FIRST_SCALE = 2.0**16
MAX_SCALE = 2.0**32
GROWTH_STEPS = 2000


class LossScale(NamedTuple):
    """The factor on the loss, and how many steps in a row have not overflowed with it."""

    scale: Float[Array, ""]
    streak: Int32[Array, ""]


def init(fixed: float | None) -> LossScale:
    return LossScale(jnp.float32(fixed or FIRST_SCALE), jnp.int32(0))


def adjusted(state: LossScale, overflowed: Bool[Array, ""]) -> LossScale:
    """Halves the scale after an overflow, and doubles it after `GROWTH_STEPS` without one."""
    streak = jnp.where(overflowed, 0, state.streak + 1)
    factor = jnp.where(overflowed, 0.5, jnp.where(streak == GROWTH_STEPS, 2, 1))
    return LossScale(jnp.clip(state.scale * factor, 1, MAX_SCALE), streak % GROWTH_STEPS)


def all_finite(tree: Any) -> Bool[Array, ""]:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def shrink_to_fit(bound: Float[Array, ""]) -> Float[Array, ""]:
    """The largest power of two, at most 1, that brings `bound` well inside float16's range."""
    return jnp.ldexp(1.0, jnp.minimum(15 - jnp.frexp(bound)[1], 0))
