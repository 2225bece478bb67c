"""Wide & Deep: Cheng et al., 2016, arXiv:1606.07792."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jctr.models.base import Model
from jctr.models.features import Features
from jctr.models.layers import LinearTerm, Widths, logit


class WideDeep(Model):
    """A linear model over ids and their crosses, and an MLP over the ids' embeddings.

    Attributes:
        hidden: The MLP's layers.
    """

    first_order: ClassVar = True
    embed_crosses: ClassVar = False

    hidden: Widths = (256, 128)

    @nn.compact
    def __call__(self, features: Features, *, train: bool) -> Float[Array, " batch"]:
        wide = LinearTerm(name="wide")(features.first_order, features.dense)
        x = jnp.concatenate([features.flat, features.dense], axis=1)
        if not x.shape[1]:
            x = jnp.ones((len(x), 1), x.dtype)  # there are only crosses, so this learns the bias
        return wide + logit(self.mlp(self.hidden, "deep")(x, features.mask, train=train))
