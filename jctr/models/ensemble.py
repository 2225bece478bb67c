"""Several models of one kind as one, whose tables lie side by side in wider rows."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jctr.models.features import Features, Vectors


class Ensemble(nn.Module):
    """A weighted sum of the logits of `member_0`, `member_1` and so on."""

    member: nn.Module
    size: int

    @nn.compact
    def __call__(self, features: Features, *, train: bool) -> Float[Array, "batch *labels"]:
        labels = (len(features.labels),) if len(features.labels) > 1 else ()
        shares = self.param("shares", nn.initializers.constant(1 / self.size), (self.size, *labels))
        total = jnp.zeros((len(features.mask), *labels))
        for at in range(self.size):
            own = dataclasses.replace(
                features,
                _vectors=self._part(features._vectors, at),
                _first_order=features._first_order and self._part(features._first_order, at),
            )
            member = self.member.copy(name=f"member_{at}", parent=self)
            logits = member(own, train=train).reshape(total.shape).astype(jnp.float32)
            total += shares[at][None] * logits
        return total

    @nn.nowrap
    def _part(self, vectors: Vectors, at: int) -> Vectors:
        groups = tuple(jnp.split(group, self.size, axis=2)[at] for group in vectors.groups)
        return dataclasses.replace(vectors, groups=groups)
