import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec

from jctr.kv import index, words
from jctr.kv.index import Status
from tests.kv import model
from tests.kv.model import EDGES

N = 2100
locate = jax.jit(index.locate, static_argnames="capability")


def entries(table):
    """Each bucket's {key: score}."""
    keys, scores = words.to_host(table.keys).tolist(), words.to_host(table.scores).tolist()
    buckets = [{} for _ in table.digests]
    for slot in np.flatnonzero(table.occupied):
        assert keys[slot] not in buckets[slot // 128]
        buckets[slot // 128][keys[slot]] = scores[slot]
    return buckets


@functools.partial(jax.jit, static_argnames=("strategy", "capability"))
def admit(table, keys, buckets, scores, step, may_insert=True, may_evict=True, **options):
    options |= {"clock": words.pair(step), "epoch": step // 3}
    return index.admit(
        table, keys, buckets, scores, may_insert=may_insert, may_evict=may_evict, **options
    )


def test_the_hash_is_hierarchical_kvs():
    keys = np.concatenate([EDGES, np.random.default_rng(0).integers(0, 2**64, 50, np.uint64)])
    counts = np.random.default_rng(1).integers(1, 2**24, len(keys), np.int32)
    hashes = [model.mix(key) for key in keys.tolist()]
    assert hashes[:2] == [0, 0xB456BCFC34C2CB2C]
    assert words.to_host(jax.jit(words.mix)(words.from_host(keys))).tolist() == hashes
    buckets = jax.jit(index.bucket_of)(words.from_host(keys), counts)
    want = [h % (128 * count) // 128 for h, count in zip(hashes, counts.tolist(), strict=True)]
    assert buckets.tolist() == want


@pytest.mark.parametrize("strategy", ["lru", pytest.param("lfu", marks=pytest.mark.slow)])
def test_admit_matches_the_model(strategy, capability):
    rng = np.random.default_rng(0)
    pool = np.concatenate([EDGES, rng.integers(0, 2**64, 400, np.uint64)])
    table, want, seen = index.empty(4), [{} for _ in range(4)], set()
    for step in range(12):
        keys = rng.choice(pool[: [20, 408, 60, 200][step % 4]], N)
        buckets = rng.choice(5, N, p=[0.05, 0.55, 0.2, 0.15, 0.05]).astype(np.int32) - 1
        scores = rng.choice(EDGES if step % 4 == 3 else np.arange(4, dtype=np.uint64), N)
        may_insert = rng.random(N) < 0.8
        inputs = words.from_host(keys), buckets, words.from_host(scores), step, may_insert
        table, outcome = admit(
            table, *inputs, buckets != 1, strategy=strategy, capability=capability
        )

        status = np.full(N, Status.SKIPPED)
        for bucket, held in enumerate(want):
            own = buckets == bucket
            offers = list(zip(*(a[own].tolist() for a in (keys, scores, may_insert)), strict=True))
            found, _ = model.admit(held, offers, strategy, step, step // 3, may_evict=bucket != 1)
            status[own] = [found[key] for key in keys[own].tolist()]
        assert entries(table) == want
        np.testing.assert_array_equal(outcome.status, status)
        slots, fresh = np.asarray(outcome.slots), np.asarray(outcome.fresh)
        np.testing.assert_array_equal(slots >= 0, status <= Status.EVICTED)
        np.testing.assert_array_equal(slots, locate(table, *inputs[:2], capability=capability))
        np.testing.assert_array_equal(
            words.to_host(table.keys)[slots][slots >= 0], keys[slots >= 0]
        )
        filled = slots[(status == Status.INSERTED) | (status == Status.EVICTED)]
        assert sorted(slots[fresh]) == sorted(set(filled))
        seen |= set(status)
    assert seen >= set(Status) - {Status.DISPLACED}


@pytest.mark.slow
def test_neither_order_nor_places_nor_devices_change_who_survives():
    rng = np.random.default_rng(0)
    mesh = jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Auto,))
    split, whole = PartitionSpec("x"), PartitionSpec()

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=(split, whole, whole), out_specs=split, check_vma=False)
    def sharded(table, keys, step):
        local = index.bucket_of(keys, 4) - 2 * jax.lax.axis_index("x")
        local = jnp.where((local >= 0) & (local < 2), local, -1)
        return admit(table, keys, local, None, step, strategy="lfu", capability=None)[0]

    one = other = index.empty(4)
    for step in range(5):
        keys = words.from_host(rng.integers(0, 2000, 700))
        buckets = index.bucket_of(keys, 4)
        one, _ = admit(one, keys, buckets, None, step, strategy="lfu", capability=None)
        keys_, scores, digests = jax.device_get(sharded(other, rng.permutation(keys), step))
        places = rng.permutation(128)
        slots = (np.arange(4)[:, None] * 128 + places).ravel()
        other = index.Index(keys_[slots], scores[slots], digests[:, places])
        assert entries(one) == entries(other)
    assert one.occupied.all()


@pytest.mark.slow
def test_splitting_moves_every_entry_to_where_it_is_then_found():
    keys, every = words.from_host(np.arange(N)), np.ones(N, bool)
    inputs = keys, index.bucket_of(keys, 3), keys, 0, every, every
    table, outcome = admit(index.empty(4), *inputs, strategy="lfu", capability=None)
    table = index.vacate(table, table.keys[:, 0] % 5 == 0)

    larger, moved = jax.jit(index.split, static_argnums=2)(table, index.bucket_of(table.keys, 6), 6)

    kept = (outcome.slots >= 0) & (np.arange(N) % 5 != 0)
    slots = locate(larger, keys, index.bucket_of(keys, 6), capability=None)
    np.testing.assert_array_equal(slots, np.where(kept, moved[outcome.slots], -1))
    np.testing.assert_array_equal(larger.scores[slots[kept]], keys[kept])
    assert larger.occupied.sum() == (moved >= 0).sum() == kept.sum() > 250


@pytest.mark.parametrize("strategy", ["lru", pytest.param("lfu", marks=pytest.mark.slow)])
def test_a_donated_index_is_never_copied(strategy):
    table = jax.eval_shape(lambda: index.empty(50_000))
    inputs = np.zeros((100, 2), np.uint32), np.zeros(100, np.int32), None, 0, np.ones(100, bool)
    step = jax.jit(functools.partial(admit, strategy=strategy, capability=None), donate_argnums=0)
    compiled = step.lower(table, *inputs).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < table.digests.size / 2
    assert not re.search(r"\[(6400000|50000,128).* copy\(", compiled.as_text())
