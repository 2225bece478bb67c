"""Behaviour sequences: layers that pool an ordered list of vectors into one.

A sequence's vectors come oldest first, and then padding, which is zeros. No layer's weights depend
on how much padding there is, nor does its result. An empty sequence gives a zero vector.

Layers that compare vectors do so by `_direction`, through which no gradient reaches a table.
"""

import dataclasses
import functools
import itertools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jctr.models.features import Features
from jctr.models.layers import layer_name

Items = Float[Array, "batch length dim"]
Present = Bool[Array, "batch length"]
Pooled = Float[Array, "batch dim"]

_AGES, _QUICKER = 32, 10
"""Adam moves a weight by about its learning rate a step, and these must move by 1 in an epoch."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sequence:
    """A field that is an ordered list, and how it is pooled."""

    name: str
    pooling: str | None
    """None if it is pooled with the sequence that it is along."""
    length: int
    candidate: str | None = None
    along: tuple[str, ...] = ()


class Part(NamedTuple):
    """One of some aligned lists."""

    items: Items
    candidate: Pooled | None


class Attention(nn.Module):
    """DIN's pooling (Zhou et al., 2018, arXiv:1706.06978), as a weighted mean that starts out even.

    An item's weight follows from its age, its cosine with the candidate, and an MLP of the two.
    """

    hidden: int = 32

    @nn.compact
    def __call__(self, parts: list[Part], present: Present) -> Pooled:
        items, inputs = _joined([part.items for part in parts]), []
        scores = _by_age(self, present)
        for at, (own, candidate) in enumerate(parts):
            inputs.append(keys := _direction(own))
            if candidate is not None:
                query = jnp.broadcast_to(_direction(candidate)[:, None], keys.shape)
                by_cosine = self.param(f"by_cosine_{at}", nn.initializers.zeros, ())
                scores += _QUICKER * by_cosine * (keys * query).mean(axis=2)
                inputs += query, keys * query
        if self.hidden:
            dense = functools.partial(nn.Dense, dtype=items.dtype)
            score = dense(1, use_bias=False, kernel_init=nn.initializers.zeros, name="score")
            scores += score(nn.relu(dense(self.hidden, name="compare")(_joined(inputs))))[..., 0]
        weights = nn.softmax(scores, axis=1, where=present)
        return (weights[..., None] * items).sum(axis=1).astype(items.dtype)


class Transformer(nn.Module):
    """BST's block (Chen et al., 2019, arXiv:1905.06874) over the candidate and the items, whose
    results `Attention` pools.

    It starts as the identity, and its values are neither normalised nor shifted. So they stay
    comparable with the table's rows, as a model's products of two fields need.
    """

    heads: int = 2

    @nn.compact
    def __call__(self, parts: list[Part], present: Present) -> Pooled:
        items = _joined([part.items for part in parts])
        first = _joined([jnp.zeros_like(own[:, 0]) if c is None else c for own, c in parts])
        x, width = jnp.concatenate([first[:, None], items], axis=1), items.shape[2]
        visible = jnp.pad(present, [(0, 0), (1, 0)], constant_values=True)
        places = jnp.pad(1 + _ages(present).clip(0, _AGES - 1), [(0, 0), (1, 0)])
        by_place = self.param("by_place", nn.initializers.normal(0.1), (1 + _AGES, width))
        seen = (_direction(x) + by_place[places]).astype(x.dtype)

        dense = functools.partial(nn.DenseGeneral, use_bias=False, dtype=x.dtype)
        added = functools.partial(dense, width, kernel_init=nn.initializers.zeros)
        shape = self.heads, -(-width // self.heads)
        queries = dense(shape, use_bias=True, name="query")(seen[:, 1:])
        keys, values = dense(shape, name="key")(seen), dense(shape, name="value")(x)
        scores = jnp.einsum("bqhd,bkhd->bhqk", queries, keys).astype(jnp.float32) / shape[1] ** 0.5
        weights = nn.softmax(scores, where=visible[:, None, None]).astype(x.dtype)
        items += added(axis=(2, 3), name="mix")(jnp.einsum("bhqk,bkhd->bqhd", weights, values))
        items += added(name="down")(nn.leaky_relu(dense(width, name="up")(items)))

        results = [
            p._replace(items=own) for p, own in zip(parts, _split(items, parts), strict=True)
        ]
        return Attention(hidden=0, name="pool")(results, present)


class UnscaledAttention(nn.Module):
    """`attention` as the runs of format version 1 learned it, with weights of any sign and sum."""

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
        weights = nn.softmax(_by_age(self, present), axis=1, where=present)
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


def pooled(features: Features, sequences: tuple[Sequence, ...]) -> Features:
    """`features` with one vector for each sequence, and the mean of its first-order terms."""
    by_name, vectors, linear = (
        {s.name: s for s in sequences},
        features._vectors,
        features._first_order,
    )
    runs, found = {s.name: vectors.run(s.name, s.length) for s in sequences}, dict[str, Pooled]()
    for sequence in (own for own in sequences if own.pooling):
        group = [by_name[name] for name in (sequence.name, *sequence.along)]
        parts = [Part(runs[s.name], features[s.candidate] if s.candidate else None) for s in group]
        whole = _pool(sequence, parts, features._present[sequence.name])
        shares = zip(group, _split(whole, parts), strict=True)
        found |= {own.name: share for own, share in shares if own is sequence or not own.pooling}
    for sequence in sequences:
        name = sequence.name
        if linear is not None:
            count = jnp.maximum(features._present[name].sum(axis=1, keepdims=True), 1)
            terms = linear.run(name, sequence.length).sum(axis=1) / count
            linear = linear.with_run(name, terms[:, None])
        vectors = vectors.with_run(name, found[name][:, None])
    items = {s.name: _joined([runs[name] for name in (s.name, *s.along)]) for s in sequences}
    return dataclasses.replace(features, _vectors=vectors, _first_order=linear, _items=items)


def _pool(sequence: Sequence, parts: list[Part], present: Present) -> Pooled:
    name, items = layer_name("pool", sequence.name), _joined([part.items for part in parts])
    match sequence.pooling:
        case "sum":
            return items.sum(axis=1)
        case "mean":
            return items.sum(axis=1) / jnp.maximum(present.sum(axis=1, keepdims=True), 1)
        case "attention":
            return Attention(name=name)(parts, present)
        case "transformer":
            return Transformer(name=name)(parts, present)
        case "unscaled_attention":
            assert parts[0].candidate is not None
            return UnscaledAttention(name=name)(items, present, parts[0].candidate)
    layer = {"recent": Recent, "gru": GRU, "conv": Conv}[str(sequence.pooling)]
    return layer(name=name)(items, present)


def _joined(arrays: list[Array]) -> Array:
    return jnp.concatenate(arrays, axis=-1) if len(arrays) > 1 else arrays[0]


def _split(joined: Array, parts: list[Part]) -> list[Array]:
    ends = list(itertools.accumulate(part.items.shape[2] for part in parts[:-1]))
    return jnp.split(joined, ends, axis=-1) if ends else [joined]


def _direction(vectors: Float[Array, "*n dim"]) -> Float[Array, "*n dim"]:
    """Normalising would magnify the gradient of a short row, and rare ids have the shortest. They
    would then turn to suit the few rows that hold them."""
    return normalised(jax.lax.stop_gradient(vectors).astype(jnp.float32))


def _by_age(layer: nn.Module, present: Present) -> Float[Array, "batch length"]:
    """A score for each item, which the layer learns from its age."""
    scores = layer.param("by_age", nn.initializers.zeros, (_AGES,))
    return _QUICKER * scores[_ages(present).clip(0, _AGES - 1)]


def _ages(present: Present) -> Array:
    """How many items follow each."""
    return present.sum(axis=1, keepdims=True) - 1 - jnp.arange(present.shape[1])[None]


def normalised(vectors: Float[Array, "*n dim"]) -> Float[Array, "*n dim"]:
    """Rows start tiny, and products of two would be too faint to learn from."""
    exact = vectors.astype(jnp.float32)
    return (exact / jnp.sqrt((exact**2).mean(axis=-1, keepdims=True) + 1e-6)).astype(vectors.dtype)
