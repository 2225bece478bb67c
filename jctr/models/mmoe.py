"""Multi-gate mixture of experts: Ma et al., 2018, doi:10.1145/3219819.3220007."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import PositiveInt

from jctr.models.base import Model
from jctr.models.experts import mixed, towers
from jctr.models.features import Features
from jctr.models.layers import Widths, layer_name


class MMoE(Model):
    """MLPs that all labels share. Each label has a gate that mixes them, and then a tower.

    Attributes:
        experts: How many MLPs.
        hidden: Each one's layers.
        tower: Each tower's layers.
    """

    experts: PositiveInt = 4
    hidden: Widths = (128,)
    tower: Widths = (64,)

    @nn.compact
    def __call__(self, features: Features, *, train: bool) -> Float[Array, "batch *labels"]:
        x = jnp.concatenate([features.flat, features.dense], axis=1)
        experts = [
            self.mlp(self.hidden, f"expert_{at}")(x, features.mask, train=train)
            for at in range(self.experts)
        ]
        inputs = [mixed(x, experts, layer_name("gate", label)) for label in features.labels]
        return towers(self, self.tower, inputs, features, train)
