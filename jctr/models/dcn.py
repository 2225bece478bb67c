"""Deep & Cross Network: Wang et al., 2017, arXiv:1708.05123."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import NonNegativeInt

from jctr.models.base import Model
from jctr.models.features import Features
from jctr.models.layers import Widths, logit


class Cross(nn.Module):
    """x0 (x . w) + b + x"""

    @nn.compact
    def __call__(
        self, x0: Float[Array, "batch width"], x: Float[Array, "batch width"]
    ) -> Float[Array, "batch width"]:
        bias = self.param("bias", nn.initializers.zeros, x.shape[1:])[None]
        return x0 * nn.Dense(1, use_bias=False, dtype=x.dtype)(x) + bias.astype(x.dtype) + x


class DCN(Model):
    """Cross layers and an MLP side by side, joined at the logit.

    Attributes:
        cross_layers: How many cross layers. Each raises the degree of the interactions by one.
        hidden: The MLP's layers.
    """

    cross_layers: NonNegativeInt = 2
    hidden: Widths = (256, 128)

    @nn.compact
    def __call__(self, features: Features, *, train: bool) -> Float[Array, " batch"]:
        x = x0 = jnp.concatenate([features.flat, features.dense], axis=1)
        for layer in range(self.cross_layers):
            x = Cross(name=f"cross_{layer}")(x0, x)
        deep = self.mlp(self.hidden, "deep")(x0, features.mask, train=train)
        return logit(jnp.concatenate([x, deep], axis=1))
