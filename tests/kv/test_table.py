import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jctr
from jctr import kv
from tests.kv.model import contents

KEYS, ROWS = np.arange(3), np.ones((3, 2), np.float32)


def test_capacity_is_whole_buckets_or_one_short_bucket():
    assert [kv.create(n, 1).capacity for n in (1, 64, 128, 129, 1000)] == [1, 64, 128, 256, 1024]


def test_growing_keeps_every_entry_findable():
    keys = np.arange(1000)
    table = kv.create(capacity=64, dim=2, strategy="customized")
    table, _ = kv.insert_or_assign(table, keys, np.stack([keys, keys], 1), keys)

    larger = kv.reserve(table, 1000)

    assert larger.capacity == 1024
    assert contents(larger) == contents(table)
    rows, found = kv.find(larger, keys)
    np.testing.assert_array_equal(found, keys >= 1000 - 64)
    np.testing.assert_array_equal(rows[:, 0], keys * found)
    assert kv.load_factor(larger) == 64 / 1024
    assert kv.reserve(larger, 10) is larger
    assert kv.grow(table, 448, max_capacity=10**6).capacity == 1024
    assert kv.grow(table, 10**6, max_capacity=2047).capacity == 1024
    assert kv.grow(larger, 449, max_capacity=2048).capacity == 2048
    assert kv.grow(larger, 960, max_capacity=2048, max_load_factor=1).capacity == 1024


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_the_device_form_turns_back(dtype):
    array = np.array([0, -1, 2**40 + 5, -(2**63)]).astype(dtype)
    passed = jax.jit(lambda keys: keys)(kv.keys(array))
    np.testing.assert_array_equal(np.asarray(passed), array, strict=True)
    np.testing.assert_array_equal(passed[1:3], array[1:3], strict=True)
    np.testing.assert_array_equal(kv.keys(array[::2]), array[::2], strict=True)
    np.testing.assert_array_equal(kv.keys(passed.join()), array, strict=True)
    assert list(passed) == list(array)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: kv.find(t, np.array([1.0])), "integers, but these are float64"),
        (lambda t: kv.find(t, ["a"]), "must be integers"),
        (lambda t: kv.find(t, [2**64]), "must be integers"),
        (lambda t: kv.find(t, [[1], [1, 2]]), "unequal length"),
        (lambda t: kv.find(t, jnp.ones(2)), "float32"),
        (lambda t: jax.jit(kv.find)(t, KEYS + 2**40), "kv.keys on the NumPy array outside jit"),
        (lambda t: kv.find(t, np.zeros((3, 2), int)), r"shape \(3, 2\)"),
        (lambda t: kv.contains(t, 7), r"shape \(\)"),
        (lambda t: kv.insert_or_assign(t, KEYS, ROWS[:2]), r"\(2, 2\).*need \(3, 2\)"),
        (lambda t: kv.assign_values(t, KEYS, ROWS[:, :1]), r"\(3, 1\).*need \(3, 2\)"),
        (lambda t: kv.assign_values(t, KEYS, ROWS * 1j), "real numbers"),
        (lambda t: kv.insert_or_assign(t, KEYS, ROWS, KEYS), "takes no scores"),
        (lambda t: kv.accum_or_assign(t, KEYS, ROWS, KEYS), "booleans"),
        (lambda t: kv.accum_or_assign(t, KEYS, ROWS, [True]), "3 keys"),
        (lambda t: kv.set_global_epoch(t, 2**32), "epoch is 4294967296"),
        (lambda t: kv.reserve(t, 2**31), "at most"),
        (lambda t: kv.grow(t, 1, max_capacity=9, max_load_factor=2), "max_load_factor is 2"),
        (lambda t: jax.jit(lambda t: kv.grow(t, 1, max_capacity=9))(t), "outside jit"),
        (lambda _: kv.create(0, 2), "capacity is 0"),
        (lambda _: kv.create(128, 2.5), "dim is 2.5"),
        (lambda _: kv.create(128, 2, strategy="custom"), "Did you mean 'customized'"),
        (lambda _: kv.create(128, 2, dtype="float64"), "dtype is 'float64'"),
        (lambda _: kv.create(128, 2, key_dtype="int32"), "key_dtype is 'int32'"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(jctr.Error, match=message):
        call(kv.create(128, 2))


@pytest.mark.parametrize(
    ("scores", "message"),
    [(None, "count to add"), ([1, -2, 3], "is -2"), ([0.5] * 3, "float64"), ([1], "3 keys")],
)
def test_bad_scores_are_explained(scores, message):
    with pytest.raises(jctr.Error, match=message):
        kv.insert_or_assign(kv.create(128, 2, strategy="lfu"), KEYS, ROWS, scores)
