"""A float16 step's loss scaling. A step whose gradients overflow is skipped on every device.

In any other compute type the state has no `loss_scale`, and these functions add nothing to a step.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jctr.embedding.entries import Entries
from jctr.embedding.lookup import Rows, Trace
from jctr.precision import scaling
from jctr.training.state import Spec, State


def scale(state: State) -> Float[Array, ""] | None:
    return None if state.loss_scale is None else state.loss_scale.scale


def scaled(state: State, loss: Float[Array, ""]) -> Float[Array, ""]:
    return loss if state.loss_scale is None else loss * state.loss_scale.scale


def checked(
    state: State, d_params: Any, d_rows: Rows, trace: Trace
) -> tuple[Any, Trace, Bool[Array, ""]]:
    """The true dense gradients, the rows to update, and whether the step is skipped.

    A skipped step has no rows to update. `d_rows` stay scaled until their sums are in float32.
    """
    if (factor := scale(state)) is None:
        return d_params, trace, jnp.bool_(False)
    skipped = ~scaling.all_finite((d_params, d_rows))

    def masked(entries: Entries) -> Entries:
        singles, lists, in_order = entries
        in_order = in_order and (jnp.where(skipped, -1, in_order[0]), in_order[1])
        lists = lists and lists._replace(ids=jnp.where(skipped, -1, lists.ids))
        return Entries(jnp.where(skipped, -1, singles), lists, in_order)

    trace = trace._replace(entries=tuple(map(masked, trace.entries)))
    return jax.tree.map(lambda gradient: gradient / factor, d_params), trace, skipped


def revert_if_skipped(spec: Spec, old: State, new: State, skipped: Bool[Array, ""]) -> State:
    """`new` with the next loss scale, and with the old dense arrays if the step was skipped."""
    if old.loss_scale is None:
        return new
    kept = {
        name: jax.tree.map(
            lambda *both: jnp.where(skipped, *both), getattr(old, name), getattr(new, name)
        )
        for name in ("params", "average", "collections", "optimizer")
    }
    following = old.loss_scale if spec.loss_scale else scaling.adjusted(old.loss_scale, skipped)
    return dataclasses.replace(new, **kept, loss_scale=following)
