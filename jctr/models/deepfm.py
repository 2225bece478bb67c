"""DeepFM: Guo et al., 2017, arXiv:1703.04247."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jctr.models.base import Model
from jctr.models.features import Features
from jctr.models.layers import LinearTerm, Widths, logit


class DeepFM(Model):
    """A factorisation machine and an MLP over the same embeddings, with their logits added.

    Attributes:
        hidden: The MLP's layers.
    """

    first_order: ClassVar = True

    hidden: Widths = (256, 128)

    @nn.compact
    def __call__(self, features: Features, *, train: bool) -> Float[Array, " batch"]:
        linear = LinearTerm(name="linear")(features.first_order, features.dense)
        # The sum over all pairs, as a difference of squares that bfloat16 would cancel away.
        vectors = features.embeddings.astype(jnp.float32)
        pairs = 0.5 * (vectors.sum(axis=1) ** 2 - (vectors**2).sum(axis=1)).sum(axis=1)
        x = jnp.concatenate([features.flat, features.dense], axis=1)
        return linear + pairs + logit(self.mlp(self.hidden, "deep")(x, features.mask, train=train))
