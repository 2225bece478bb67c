"""The hash table's kernels, each against plain Python or its twin."""

import dataclasses
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jctr import kv
from jctr.kernels import launch
from jctr.kernels.duplicates import last_copy
from jctr.kernels.probe import probe
from jctr.kernels.row_copy import put_rows, take_or_put
from jctr.kernels.slot_assignment import Newcomers, choose_slots


def run(function, *inputs, **options):
    return jax.device_get(jax.jit(functools.partial(function, **options))(*inputs))


@pytest.mark.parametrize("dim", [None, 8, 67])
def test_probe_tells_apart_keys_of_one_digest(capability, dim):
    rng = np.random.default_rng(0)
    held = np.stack(np.divmod(rng.permutation(384), 20), axis=1).astype(np.uint32)
    digests = rng.choice(np.array([1, 2, 127, 128, 129, 255], np.uint8), 384)
    vacant = rng.random(384) < 0.2
    values = dim and rng.normal(size=(384, dim)).astype(np.float32)
    asked = np.concatenate([np.arange(384), rng.integers(0, 384, 3999)])
    buckets = np.concatenate([np.arange(384) // 128, rng.integers(-1, 3, 3999)]).astype(np.int32)
    table = held, np.where(vacant, 0, digests).reshape(3, 128)

    slots, rows = run(
        probe, *table, held[asked], digests[asked], buckets, values, capability=capability
    )

    want = np.where((buckets == asked // 128) & ~vacant[asked], asked, -1)
    np.testing.assert_array_equal(slots, want)
    np.testing.assert_array_equal(rows, dim and values[want] * (want >= 0)[:, None])


@pytest.mark.parametrize(("count", "spread"), [(1, 1), (1024, 2**32), (20_001, 40)])
def test_last_copy_matches_a_dict(capability, count, spread):
    rng = np.random.default_rng(0)
    keys = (spread * rng.random((count, 2)) ** 4).astype(np.uint32)
    buckets = rng.integers(-1, 3, count, np.int32)
    entries = [(*key, bucket) for key, bucket in zip(keys.tolist(), buckets, strict=True)]
    last = {entry: n if entry[2] >= 0 else -1 for n, entry in enumerate(entries)}
    assert run(last_copy, keys, buckets, capability=capability).tolist() == [
        last[e] for e in entries
    ]


@pytest.mark.parametrize(("dim", "dtype"), [(1, "float32"), (130, "float32"), (16, "bfloat16")])
def test_rows_are_read_before_any_is_replaced(capability, dim, dtype):
    rng, count = np.random.default_rng(0), 3001
    held, values = rng.normal(size=(2, count, dim)).astype(jnp.dtype(dtype))
    found, given, chosen = rng.permuted(np.tile(np.arange(count, dtype="i4"), (3, 1)), axis=1)
    found[rng.random(count) < 0.5] = -1
    chosen[(found >= 0) | (rng.random(count) < 0.2)] = -1

    exchanged, rows = run(take_or_put, held, found, values, given, chosen, capability=capability)
    replaced = run(put_rows, held, chosen, values[given], capability=capability)

    np.testing.assert_array_equal(rows, np.where(found[:, None] >= 0, held[found], values[given]))
    held[chosen[chosen >= 0]] = values[given[chosen >= 0]]
    np.testing.assert_array_equal(exchanged, held)
    np.testing.assert_array_equal(replaced, held)


@pytest.mark.gpu
@pytest.mark.parametrize(("always", "scored"), [(False, None), (True, None), (False, 1)])
@pytest.mark.parametrize(("buckets", "count"), [(1, 301), (40, 203), (4096, 100_003), (3000, 500)])
def test_choose_slots_equals_its_twin(gpu, always, scored, buckets, count):
    rng, slots = np.random.default_rng(0), 128 * buckets
    keys = rng.integers(0, 2**32, (slots + count, 2), np.uint32)
    scores = rng.choice(np.array([0, 1, 2**31, 2**32 - 1], np.uint32), (slots + count, 2))
    digests = rng.random((buckets, 128)) > rng.choice([0, 0.02, 0.5], (buckets, 1))
    homes = np.where(rng.random(count) < 0.1, -1, rng.integers(0, buckets, count, np.int32))
    newcomers = Newcomers(keys[slots:], scores[slots:][:scored], homes, homes % 5 != 4)
    inputs = keys[:slots], scores[:slots], digests.astype(np.uint8), newcomers

    got, want = (run(choose_slots, *inputs, always=always, capability=t) for t in (gpu, None))

    np.testing.assert_array_equal(got, want)
    assert want[1].any()


@pytest.mark.gpu
def test_kernels_and_twins_give_the_same_table(gpu):
    rng, empty = np.random.default_rng(0), kv.create(1 << 18, 8)
    tables = [dataclasses.replace(empty, capability=capability) for capability in (gpu, None)]
    for insert in [kv.insert_or_assign, kv.find_or_insert] * 3:
        keys, rows = rng.zipf(1.1, 1 << 18), rng.normal(size=(1 << 18, 8))
        results = [insert(table, keys, rows) for table in tables]
        tables, *_, statuses = zip(*results, strict=True)
        for got, want in zip(*map(jax.tree.leaves, results), strict=True):
            np.testing.assert_array_equal(got, want)
    assert (statuses[0] == kv.Status.EVICTED).any()


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(
    ("strategy", "dim", "dtype", "count"),
    [("lru", 64, "float32", 1 << 20), ("lfu", 67, "bfloat16", 1001), ("lru", 1, "float16", 1)],
)
def test_the_kernels_compile(capability, strategy, dim, dtype, count):
    if obstacle := launch.obstacle(capability):
        pytest.skip(f"the kernels can't be compiled: {obstacle}")

    def step(table, keys):
        rows, _ = kv.find(table, keys)
        return kv.insert_or_assign(table, keys, rows, keys if strategy == "lfu" else None)

    table = jax.eval_shape(lambda: kv.create(1 << 26, dim, strategy=strategy, dtype=dtype))
    inputs = dataclasses.replace(table, capability=capability), kv.keys(np.arange(count))
    text = jax.jit(step).trace(*inputs).lower(lowering_platforms=("cuda",)).as_text()
    # Two probes, the copies, three to choose slots, two to write, and for LRU the stamps.
    assert text.count("triton_kernel_call") == 8 + (strategy == "lru")
    assert not re.search(rf"tensor<{count}x128x", text)
