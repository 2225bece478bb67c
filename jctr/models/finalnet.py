"""FINAL: Zhu et al., 2023, doi:10.1145/3539618.3591988."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jctr.models.base import Model
from jctr.models.features import Features
from jctr.models.layers import Widths, logit


class FinalNet(Model):
    """Two blocks of factorised interaction layers, each of which also learns from their mean.

    A layer gives `[b, a * b]`, where `a` and `b` are linear in its input, and has no activation.

    Attributes:
        first: The first block's layers. Each gives twice as many outputs.
        second: The second's. With none, there is one block, and no mean to learn from.
    """

    first: Widths = (128, 64)
    second: Widths = (128, 64)

    @nn.compact
    def __call__(self, features: Features, *, train: bool) -> Float[Array, " batch"]:
        def block(name: str, widths: Widths) -> Array:
            x = jnp.concatenate([features.flat, features.dense], axis=1)
            for at, width in enumerate(widths):
                a, b = jnp.split(
                    nn.Dense(2 * width, dtype=x.dtype, name=f"{name}_{at}")(x), 2, axis=1
                )
                x = jnp.concatenate([b, a * b], axis=1)
                if self.batch_norm:
                    norm = nn.BatchNorm(
                        not train, momentum=0.9, dtype=x.dtype, name=f"{name}_norm_{at}"
                    )
                    x = norm(x, mask=features.mask[:, None])
                x = nn.Dropout(self.dropout, deterministic=not train)(x)
            return logit(x, f"{name}_logit")

        if not self.second:
            return block("first", self.first)
        logits = jnp.stack([block("first", self.first), block("second", self.second)])
        teacher = jax.lax.stop_gradient(nn.sigmoid(mean := logits.mean(axis=0)))
        losses = optax.sigmoid_binary_cross_entropy(logits, teacher[None]).sum(axis=0)
        self.sow("losses", "distillation", jnp.where(features.mask, losses, 0))
        return mean
