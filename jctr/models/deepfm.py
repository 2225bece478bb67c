"""DeepFM: Guo et al., 2017, arXiv:1703.04247."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jctr.models.base import Model
from jctr.models.features import Features
from jctr.models.layers import LinearTerm, Widths, logit


def _apart(key: Array, shape: tuple[int, ...]) -> Array:
    """Random signs, by which one set of vectors can give each label its own products."""
    return jax.random.rademacher(key, shape, jnp.float32)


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
        by_place = vectors.sum(axis=1) ** 2 - (vectors**2).sum(axis=1)
        if len(features.labels) > 1 and features.names:  # or all labels would have one sum
            by_place *= self.param("pairs", _apart, by_place.shape[1:])[None]
        pairs = 0.5 * by_place.sum(axis=1)
        x = jnp.concatenate([features.flat, features.dense], axis=1)
        return linear + pairs + logit(self.mlp(self.hidden, "deep")(x, features.mask, train=train))
