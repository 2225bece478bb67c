"""DLRM: Naumov et al., 2019, arXiv:1906.00091."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jctr.models.base import Model
from jctr.models.features import Features
from jctr.models.layers import Widths, logit


class DLRM(Model):
    """Dot products between the fields' vectors and one made from the dense inputs, then an MLP.

    Attributes:
        bottom: Hidden layers over the dense inputs. One more, as wide as an embedding, follows.
        top: Hidden layers over the products.
    """

    bottom: Widths = (64,)
    top: Widths = (256, 128)

    @nn.compact
    def __call__(self, features: Features, *, train: bool) -> Float[Array, " batch"]:
        dense = features.dense
        if not dense.shape[1]:
            dense = jnp.ones((len(dense), 1), dense.dtype)  # the vector is then simply learned
        widths = (*self.bottom, features.embeddings.shape[2]) if features.names else self.bottom
        bottom = self.mlp(widths, "bottom")(dense, features.mask, train=train)
        return logit(
            self.mlp(self.top, "top")(features.interact(bottom), features.mask, train=train)
        )
