"""Layers that the models share. Each computes in the type of its input."""

from collections.abc import Callable
from typing import Annotated, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from pydantic import Field, PositiveInt

from jctr._util.settings import Several
from jctr.models import fusion

Activation = Literal["relu", "gelu", "silu", "tanh"]
Probability = Annotated[float, Field(ge=0, lt=1)]
Widths = Several[PositiveInt]


@jax.custom_jvp
def relu(x: Array) -> Array:
    """ReLU with its slope read from its output, which the next layer keeps in any case."""
    return jnp.maximum(x, 0)


relu.defjvps(lambda dx, y, _: jnp.where(y > 0, dx, 0))

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": relu,
    "gelu": nn.gelu,
    "silu": nn.silu,
    "tanh": nn.tanh,
}


class MLP(nn.Module):
    """Hidden layers: each is a product, then batch norm, the activation and dropout."""

    widths: Widths
    activation: Activation = "relu"
    dropout: Probability = 0.0
    batch_norm: bool = False

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch inputs"], mask: Bool[Array, " batch"], *, train: bool
    ) -> Float[Array, "batch outputs"]:
        plain = self.activation == "relu" and not (self.batch_norm or (self.dropout and train))
        if plain and not self.is_initializing():
            params = [self.variables["params"][f"Dense_{n}"] for n in range(len(self.widths))]
            if (fused := fusion.relu_layers(x, params)) is not None:
                return fused
        for width in self.widths:
            x = nn.Dense(width, use_bias=not self.batch_norm, dtype=x.dtype)(x)
            if self.batch_norm:
                norm = nn.BatchNorm(use_running_average=not train, momentum=0.9, dtype=x.dtype)
                x = norm(x, mask=mask[:, None])
            x = ACTIVATIONS[self.activation](x)
            x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return x


def layer_name(kind: str, column: str) -> str:
    """A slash would read as a step in the layer's path."""
    return f"{kind}_{column}".replace("/", "_")


def logit(x: Float[Array, "batch inputs"], name: str = "logit") -> Float[Array, " batch"]:
    """The output unit. It sums in float32, since logits rounded to bfloat16 would tie."""
    return nn.Dense(1, dtype=jnp.float32, name=name)(x)[:, 0]


class LinearTerm(nn.Module):
    """The first-order weights of the ids, plus a weight for each dense input."""

    @nn.compact
    def __call__(
        self, first_order: Float[Array, "batch terms"], dense: Float[Array, "batch dense"]
    ) -> Float[Array, " batch"]:
        total = first_order.sum(axis=1)
        if dense.shape[1]:
            weights = self.param("dense", nn.initializers.zeros, dense.shape[1:])
            total += dense.astype(jnp.float32) @ weights
        return total
