"""Behaviour sequences: layers that pool an ordered list of vectors into one.

A sequence's vectors come oldest first, and then padding, which is zeros. No layer's weights depend
on how much padding there is, nor does its result. An empty sequence gives a zero vector.
"""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jctr.models.features import Features

Items = Float[Array, "batch length dim"]
Present = Bool[Array, "batch length"]
Pooled = Float[Array, "batch dim"]

_AGES, _QUICKER = 32, 10
"""Adam moves a weight by about its learning rate a step, and these must move by 1 in an epoch."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sequence:
    """A field that is an ordered list, and how it is pooled."""

    name: str
    pooling: str
    length: int
    candidate: str | None = None


class Attention(nn.Module):
    """DIN's pooling (Zhou et al., 2018, arXiv:1706.06978): an MLP weighs each item by how it
    relates to the candidate. The weights needn't add up to one, so the sum shows the interest's
    strength."""

    hidden: int = 32

    @nn.compact
    def __call__(self, items: Items, present: Present, candidate: Pooled) -> Pooled:
        keys = normalised(items)
        query = jnp.broadcast_to(normalised(candidate)[:, None], keys.shape)
        pairs = jnp.concatenate([keys, query, keys - query, keys * query], axis=2)
        hidden = nn.relu(nn.Dense(self.hidden, dtype=items.dtype, name="hidden")(pairs))
        weights = nn.Dense(1, dtype=items.dtype, name="weight")(hidden)
        return (jnp.where(present[..., None], weights, 0) * items).sum(axis=1)


class Recent(nn.Module):
    """A weighted mean, which learns how much an item counts from how many follow it."""

    @nn.compact
    def __call__(self, items: Items, present: Present) -> Pooled:
        by_age = self.param("by_age", nn.initializers.zeros, (_AGES,))
        weights = nn.softmax(
            _QUICKER * by_age[_ages(present).clip(0, _AGES - 1)], axis=1, where=present
        )
        return (weights[..., None] * items).sum(axis=1).astype(items.dtype)


class GRU(nn.Module):
    """A gated recurrent unit's state after the last item."""

    @nn.compact
    def __call__(self, items: Items, present: Present) -> Pooled:
        def read(cell: nn.GRUCell, state: Pooled, item: Pooled, real: Array) -> tuple[Pooled, None]:
            return jnp.where(real[:, None], cell(state, item)[0], state), None

        scan = nn.scan(read, variable_broadcast="params", split_rngs={"params": False}, in_axes=1)
        cell = nn.GRUCell(items.shape[2], dtype=items.dtype, name="cell")
        # The state stays in float32, or rounding would build up along the sequence.
        start = jnp.zeros_like(items[:, 0], jnp.float32)
        return scan(cell, start, items, present)[0].astype(items.dtype)


class Conv(nn.Module):
    """Filters over each run of `window` items, averaged with weights that fade with age.

    Each filter learns how fast: some start out reading only the newest items, and some all alike.
    """

    window: int = 3
    filters: int = 32

    @nn.compact
    def __call__(self, items: Items, present: Present) -> Pooled:
        windows = nn.Conv(
            self.filters, [self.window], padding="CAUSAL", dtype=items.dtype, name="windows"
        )
        log_rates = self.param("log_rates", lambda _: jnp.linspace(-5.0, 1.0, self.filters))
        fading = -_ages(present)[..., None] * jnp.exp(log_rates)[None, None]
        weights = nn.softmax(fading, axis=1, where=present[..., None])
        found = (weights * nn.relu(windows(items))).sum(axis=1)
        return nn.Dense(items.shape[2], use_bias=False, dtype=items.dtype, name="mix")(found)


def pooled(features: Features, sequence: Sequence) -> Features:
    """`features` with one vector for `sequence`, and the mean of its first-order terms."""
    name, linear = sequence.name, features._first_order
    items, present = features._vectors.run(name, sequence.length), features._present[name]
    layer = f"pool_{name}".replace("/", "_")
    if sequence.pooling == "attention":
        vector = Attention(name=layer)(items, present, features[str(sequence.candidate)])
    else:
        vector = {"recent": Recent, "gru": GRU, "conv": Conv}[sequence.pooling](name=layer)(
            items, present
        )
    if linear is not None:
        count = jnp.maximum(present.sum(axis=1, keepdims=True), 1)
        terms = linear.run(name, sequence.length).sum(axis=1) / count
        linear = linear.with_run(name, terms[:, None])
    vectors = features._vectors.with_run(name, vector[:, None])
    return dataclasses.replace(features, _vectors=vectors, _first_order=linear)


def _ages(present: Present) -> Array:
    """How many items follow each."""
    return present.sum(axis=1, keepdims=True) - 1 - jnp.arange(present.shape[1])[None]


def normalised(vectors: Float[Array, "*n dim"]) -> Float[Array, "*n dim"]:
    """Rows start tiny, and products of two would be too faint to learn from."""
    exact = vectors.astype(jnp.float32)
    return (exact / jnp.sqrt((exact**2).mean(axis=-1, keepdims=True) + 1e-6)).astype(vectors.dtype)
