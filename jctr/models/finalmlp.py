"""FinalMLP: Mao et al., 2023, arXiv:2304.00902."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import PositiveInt

from jctr._util.settings import Several
from jctr.errors import Error
from jctr.models.base import Model
from jctr.models.features import Features
from jctr.models.layers import Widths, logit

_CONTEXT_WIDTH = 16


class FinalMLP(Model):
    """Two MLPs, each behind a gate of its own on the inputs, joined by a bilinear form.

    Attributes:
        first: The first MLP's layers.
        second: The second's.
        gate: The hidden layers of each gate.
        first_context: The fields that the first gate reads. With none, it reads a learned vector.
        second_context: Likewise.
        heads: How many blocks the bilinear form has. It divides both MLPs' last widths.
    """

    first: Widths = (256, 128)
    second: Widths = (128,)
    gate: Widths = (64,)
    first_context: Several[str] = ()
    second_context: Several[str] = ()
    heads: PositiveInt = 4

    @nn.compact
    def __call__(self, features: Features, *, train: bool) -> Float[Array, " batch"]:
        x = jnp.concatenate([features.flat, features.dense], axis=1)

        def stream(name: str, widths: Widths, context: Several[str]) -> Array:
            if context:
                given = jnp.concatenate([features[field] for field in context], axis=1)
            else:
                learned = self.param(
                    f"{name}_context", nn.initializers.normal(1), (1, _CONTEXT_WIDTH)
                )
                given = learned.astype(x.dtype)
            # One row can't be shared among devices, as a fused layer would have it.
            for at, width in enumerate(self.gate):
                given = nn.relu(nn.Dense(width, dtype=x.dtype, name=f"{name}_gate_{at}")(given))
            gates = 2 * nn.sigmoid(nn.Dense(x.shape[1], dtype=x.dtype, name=f"{name}_gate")(given))
            return self.mlp(widths, name)(gates * x, features.mask, train=train)

        a = stream("first", self.first, self.first_context)
        b = stream("second", self.second, self.second_context)
        if a.shape[1] % self.heads or b.shape[1] % self.heads:
            raise Error(
                f"model.heads is {self.heads}, which must divide the last widths of both MLPs, "
                f"{a.shape[1]} and {b.shape[1]}. Change it, or those."
            )
        left, right = (own.astype(jnp.float32).reshape(len(x), self.heads, -1) for own in (a, b))
        shape = self.heads, left.shape[2], right.shape[2]
        forms = self.param("bilinear", nn.initializers.normal(1 / a.shape[1]), shape)
        products = (jnp.einsum("bhi,hij->bhj", left, forms) * right).sum(axis=(1, 2))
        return logit(jnp.concatenate([a, b], axis=1)) + products
