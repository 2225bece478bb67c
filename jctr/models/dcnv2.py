"""DCN V2: Wang et al., 2020, arXiv:2008.13535."""

from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import NonNegativeInt, PositiveInt

from jctr.models.base import Model
from jctr.models.features import Features
from jctr.models.layers import Widths, logit


class MatrixCross(nn.Module):
    """x0 * (W x + b) + x, where W is U V if it has a `rank`."""

    rank: int | None = None

    @nn.compact
    def __call__(
        self, x0: Float[Array, "batch width"], x: Float[Array, "batch width"]
    ) -> Float[Array, "batch width"]:
        narrow = (
            nn.Dense(self.rank, use_bias=False, dtype=x.dtype, name="down")(x) if self.rank else x
        )
        return x0 * nn.Dense(x.shape[1], dtype=x.dtype, name="up")(narrow) + x


class DCNv2(Model):
    """Cross layers with a weight matrix each, and an MLP after or beside them.

    Attributes:
        cross_layers: How many cross layers.
        rank: The rank of their matrices, or None for full ones.
        hidden: The MLP's layers.
        structure: Whether the MLP reads the cross layers' output or their input.
        bottom: Hidden layers over the dense inputs before anything else, as in MLPerf's model.
    """

    cross_layers: NonNegativeInt = 2
    rank: PositiveInt | None = None
    hidden: Widths = (256, 128)
    structure: Literal["stacked", "parallel"] = "parallel"
    bottom: Widths = ()

    @nn.compact
    def __call__(self, features: Features, *, train: bool) -> Float[Array, " batch"]:
        dense = features.dense
        if dense.shape[1]:
            dense = self.mlp(self.bottom, "bottom")(dense, features.mask, train=train)
        x = x0 = jnp.concatenate([features.flat, dense], axis=1)
        for layer in range(self.cross_layers):
            x = MatrixCross(self.rank, name=f"cross_{layer}")(x0, x)
        mlp = self.mlp(self.hidden, "deep")
        if self.structure == "stacked":
            return logit(mlp(x, features.mask, train=train))
        return logit(jnp.concatenate([x, mlp(x0, features.mask, train=train)], axis=1))
