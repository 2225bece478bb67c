"""What mixtures of experts share: a gate, and a tower for each label."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jctr.models.base import Model
from jctr.models.features import Features
from jctr.models.layers import Widths, layer_name, logit

Hidden = Float[Array, "batch width"]


def mixed(x: Hidden, experts: Sequence[Hidden], name: str) -> Hidden:
    """The experts' mean, weighted by a softmax that is linear in `x`. It starts out even."""
    gate = nn.Dense(len(experts), dtype=x.dtype, kernel_init=nn.initializers.zeros, name=name)
    shares = nn.softmax(gate(x).astype(jnp.float32), axis=1)
    return (shares[..., None] * jnp.stack(experts, axis=1)).sum(axis=1).astype(x.dtype)


def towers(
    model: Model, widths: Widths, inputs: Sequence[Hidden], features: Features, train: bool
) -> Float[Array, "batch *labels"]:
    """Each label's logit, from its own input."""
    logits = []
    for label, x in zip(features.labels, inputs, strict=True):
        top = model.mlp(widths, layer_name("tower", label))(x, features.mask, train=train)
        logits.append(logit(top, layer_name("logit", label)))
    return jnp.stack(logits, axis=1) if len(logits) > 1 else logits[0]
