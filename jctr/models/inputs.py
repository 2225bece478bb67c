"""The layers that come before any model, and give each field one vector of the usual width."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jctr.models.features import Features
from jctr.models.layers import layer_name
from jctr.models.sequences import Sequence, normalised, pooled
from jctr.models.towers import for_each_label

_FIRST_SIZE = 0.1
"""Of a projection's output. Embeddings start small, and products of two must not swamp a logit."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Projection:
    """A linear map of vectors from outside: a pretrained table's rows, or else a column's own."""

    name: str
    width: int
    dim: int
    scale: float = 1.0
    """The table's root mean square."""
    fields: tuple[tuple[str, int], ...] = ()
    """Those that read the table, each with its number of places."""
    start: int = 0
    """The column's place among the dense inputs."""


class WithInputs(nn.Module):
    """Runs the layers `project_NAME`, then the layers `pool_NAME`, then `model` for each label."""

    model: nn.Module
    projections: tuple[Projection, ...]
    sequences: tuple[Sequence, ...]

    def setup(self) -> None:
        nn.share_scope(self, self.model)  # the model's weights keep the paths they have without us

    @nn.compact
    def __call__(self, features: Features, *, train: bool) -> Any:
        for projection in self.projections:
            features = _projected(features, projection)
        return for_each_label(self, self.model, pooled(features, self.sequences), train=train)


def _projected(features: Features, projection: Projection) -> Features:
    """A column's length is among the dense inputs already, so its field has the direction alone."""
    layer = nn.Dense(
        projection.dim,
        use_bias=False,
        dtype=features.dense.dtype,
        kernel_init=nn.initializers.normal(_FIRST_SIZE / projection.width**0.5),
        name=layer_name("project", projection.name),
    )
    vectors = features._vectors
    for name, length in projection.fields:
        vectors = vectors.with_run(name, layer(_scaled(vectors.run(name, length), projection)))
    if not projection.fields:
        own = features.dense[:, None, projection.start :][..., : projection.width]
        vectors = vectors.with_run(projection.name, layer(normalised(own)))
    return dataclasses.replace(features, _vectors=vectors)


def _scaled(rows: Float[Array, "*n width"], projection: Projection) -> Float[Array, "*n width"]:
    return (rows.astype(jnp.float32) / projection.scale).astype(rows.dtype)
