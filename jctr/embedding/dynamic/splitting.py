"""Enlarges the index of dynamic tables where it lies.

A bucket splits into several, and each of its keys goes to one of them and keeps its place there. So
every new slot starts as a copy of an old one, and is then vacated unless the key belongs in it.
"""

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Int32, UInt32

from jctr._util.programs import jit_with
from jctr.checkpoint.rows import chunk_rows
from jctr.embedding import transfers
from jctr.embedding.dynamic.admission import Slots
from jctr.embedding.dynamic.directory import Directory
from jctr.kv import index
from jctr.kv.index import WIDTH, Index
from jctr.routing.mesh import SHARDED, sharded

_WORDS = 7 * WIDTH
"""Of a bucket: for each slot its key, score, digest, step and origin."""


def split(mesh: Mesh, old: Directory, slots: Slots, new: Directory) -> Slots:
    if old == new:
        return slots
    total, pairs = new.shards * new.shard_buckets, []
    numbers, counts = np.full(total, -1, np.int32), np.ones(total, np.int32)
    for at, (before, after) in enumerate(zip(old.spaces, new.spaces, strict=True)):
        own = np.arange(after.buckets)
        sources = old.address(old.first_buckets[at] + own % before.buckets, 0) // WIDTH
        targets = new.address(new.first_buckets[at] + own, 0) // WIDTH
        numbers[targets], counts[targets] = own, after.buckets
        pairs.append(np.stack([sources, targets]))
    packed, blank = jit_with(_packed, total, out_shardings=sharded(mesh))(slots)
    size = min(total, chunk_rows(_WORDS))
    cuts = np.split(np.hstack(pairs), range(size, new.first_buckets[-1], size), axis=1)
    copies = transfers.moved(mesh, SHARDED, packed, blank, cuts, size)
    unpacked = jit_with(_unpacked, slots.steps is not None, out_shardings=sharded(mesh))
    return unpacked(copies, numbers, counts)


def _packed(buckets: int, slots: Slots) -> tuple[UInt32[Array, "old words"], Array]:
    """A row for each bucket, and room for that many."""
    (keys, scores, digests), steps, origins = slots
    singles = digests.ravel(), origins if steps is None else steps, origins
    words = jnp.column_stack([keys, scores, *(each.astype(jnp.uint32) for each in singles)])
    return words.reshape(-1, _WORDS), jnp.zeros((buckets, _WORDS), jnp.uint32)


def _unpacked(
    with_steps: bool,
    packed: UInt32[Array, "buckets words"],
    numbers: Int32[Array, " buckets"],
    counts: Int32[Array, " buckets"],
) -> Slots:
    """Each bucket is one of `counts` in its key space, and has one of `numbers` there."""
    words = packed.reshape(len(packed), WIDTH, -1)
    belongs = index.bucket_of(words[..., :2], counts[:, None]) == numbers[:, None]
    words = jnp.where(belongs[..., None], words, 0).reshape(len(packed) * WIDTH, -1)
    digests, steps, origins = words[:, 4:].astype(jnp.int32).T
    keyed = Index(words[:, :2], words[:, 2:4], digests.astype(jnp.uint8).reshape(-1, WIDTH))
    return Slots(keyed, steps if with_steps else None, origins)
