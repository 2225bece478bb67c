import re

import jax
import numpy as np
import pytest

from jctr import kv
from jctr.kv import Status
from tests.kv.model import contents


def rows_of(keys):
    return np.stack([keys, -keys], axis=1).astype(np.float32)


def test_a_batch_far_beyond_the_capacity_keeps_the_best_and_refuses_the_rest():
    keys, scores = np.arange(1000), np.random.default_rng(0).permutation(1000)
    table = kv.create(capacity=64, dim=2, strategy="customized")

    table, status = kv.insert_or_assign(table, keys, rows_of(keys), scores)

    best = scores >= 1000 - 64
    np.testing.assert_array_equal(status, np.where(best, Status.INSERTED, Status.REFUSED))
    assert contents(table) == {k: ((k, -k), scores[k]) for k in keys[best].tolist()}


def test_no_row_gets_another_keys_delta_when_accumulating_beyond_capacity():
    rng, table = np.random.default_rng(0), kv.create(128, 2, strategy="customized")
    times, seen = {}, set()
    for _ in range(8):
        keys = rng.choice(np.arange(1, 400), 200)
        held = np.asarray(kv.contains(table, keys))
        table, status = kv.accum_or_assign(table, keys, rows_of(keys), held, rng.permutation(200))
        for key, was_held in zip(keys.tolist(), held, strict=True):
            times[key] = times[key] + 1 if was_held else 1
        rows = {key: row for key, (row, _) in contents(table).items()}
        assert rows == {key: (key * times[key], -key * times[key]) for key in rows}
        seen |= set(status.tolist())
    assert seen == set(Status) - {Status.SKIPPED}


def test_every_key_is_usable_under_jit_and_the_old_table_stays_valid():
    keys = np.array([0, -1, -2, -3, -4, 5, 2**32 + 5, 2**40 + 5, -(2**63), 2**63 - 1])
    values, empty = rows_of(np.arange(10)), kv.create(capacity=256, dim=2)

    table, _ = jax.jit(kv.insert_or_assign)(empty, kv.keys(keys), values)

    assert {key: row for key, (row, _) in contents(table).items()} == {
        key: (n, -n) for n, key in enumerate(keys.tolist())
    }
    np.testing.assert_array_equal(kv.find(table, keys.view(np.uint64))[0], values)
    assert not kv.find(empty, keys)[1].any()
    assert not jax.config.jax_enable_x64


def test_no_keys_do_nothing():
    table, none = kv.create(128, 2), np.zeros((0, 2))
    for operation in (kv.insert_or_assign, kv.insert_and_evict, kv.find_or_insert, kv.assign):
        after, first, *_ = operation(table, [], none)
        assert len(first) == 0
        jax.tree.map(np.testing.assert_array_equal, after, table)
    assert kv.find(table, [])[0].shape == (0, 2)


@pytest.mark.slow
def test_a_table_fed_as_many_random_keys_as_it_has_slots_keeps_96_percent():
    table, inserted = kv.create(1 << 18, 1), 0
    for keys in np.random.default_rng(0).integers(0, 2**64, (8, 1 << 15), np.uint64):
        table, status = kv.insert_or_assign(table, keys, np.ones((len(keys), 1)))
        inserted += int((status == Status.INSERTED).sum())
    assert 0.96 <= kv.load_factor(table) == inserted / 2**18 < 0.97


@pytest.mark.slow
@pytest.mark.parametrize(
    "operation",
    [
        kv.insert_or_assign,
        kv.insert_and_evict,
        kv.find_or_insert,
        lambda table, keys, rows: kv.accum_or_assign(table, keys, rows, rows[:, 0] > 0),
        kv.assign,
        lambda table, keys, _: kv.erase(table, keys),
    ],
)
def test_a_donated_table_is_never_copied(operation, capability):
    if operation is kv.insert_and_evict and jax.default_backend() == "cpu":
        pytest.skip("XLA's CPU back end drops the barrier between reading victims and writing")
    table = jax.eval_shape(lambda: kv.create(6_400_000, 2))
    table = kv.Table(**vars(table) | {"capability": capability})
    inputs = kv.keys(np.arange(100)), np.zeros((100, 2), np.float32)
    compiled = jax.jit(operation, donate_argnums=0).lower(table, *inputs).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < table.capacity / 2
    assert not re.search(r"= \w+\[(6400000|50000,128)\S* copy\(", compiled.as_text())


@pytest.mark.gpu
def test_a_table_is_not_copied_between_calls_in_one_program(gpu):
    def in_turn(table, batches):
        results = []
        for keys in batches:
            table, *result = kv.find_or_insert(table, keys, np.zeros((100, 2)))
            results.append(result)
        return table, results

    table, batches = jax.eval_shape(lambda: kv.create(6_400_000, 2)), [kv.keys(np.arange(100))] * 3
    compiled = jax.jit(in_turn, donate_argnums=0).lower(table, batches).compile()
    assert not re.search(r"= \w+\[6400000\S* copy\(", compiled.as_text())
