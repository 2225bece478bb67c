"""Progressive layered extraction: Tang et al., 2020, doi:10.1145/3383313.3412236."""

import itertools

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import NonNegativeInt, PositiveInt

from jctr.models.base import Model
from jctr.models.experts import Hidden, mixed, towers
from jctr.models.features import Features
from jctr.models.layers import Widths, layer_name


class PLE(Model):
    """Levels of MLPs, some shared and some a label's own, and then a tower for each label.

    A label's gate mixes its own experts with the shared ones. The shared experts of the next level
    read a mixture of all.

    Attributes:
        levels: How many levels. With one, this is the paper's CGC.
        shared_experts: How many MLPs of a level all labels share.
        own_experts: How many each label has to itself.
        hidden: Each one's layers.
        tower: Each tower's layers.
    """

    levels: PositiveInt = 2
    shared_experts: PositiveInt = 2
    own_experts: NonNegativeInt = 1
    hidden: Widths = (128,)
    tower: Widths = (64,)

    @nn.compact
    def __call__(self, features: Features, *, train: bool) -> Float[Array, "batch *labels"]:
        def experts(x: Hidden, count: int, name: str) -> list[Hidden]:
            mlps = (self.mlp(self.hidden, f"{name}_{at}") for at in range(count))
            return [mlp(x, features.mask, train=train) for mlp in mlps]

        common = jnp.concatenate([features.flat, features.dense], axis=1)
        inputs = dict.fromkeys(features.labels, common)
        for level in range(self.levels):
            shared = experts(common, self.shared_experts, f"shared_{level}")
            own = {
                label: experts(x, self.own_experts, layer_name(f"own_{level}", label))
                for label, x in inputs.items()
            }
            inputs = {
                label: mixed(x, own[label] + shared, layer_name(f"gate_{level}", label))
                for label, x in inputs.items()
            }
            if level + 1 < self.levels:
                common = mixed(common, [*itertools.chain(*own.values(), shared)], f"gate_{level}")
        return towers(self, self.tower, list(inputs.values()), features, train)
