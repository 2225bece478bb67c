import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jctr.kernels import fill


@pytest.mark.parametrize("mark", [np.int32(-7), np.array([2**32 - 1, 3], np.uint32)])
def test_stamp_marks_the_slots_named_and_no_other(capability, mark):
    rng = np.random.default_rng(0)
    array = rng.integers(0, 5, (5000, *mark.shape)).astype(mark.dtype)
    slots = (np.minimum(rng.zipf(1.2, 20_001), 5000) - 2).astype(np.int32)
    got = jax.jit(functools.partial(fill.stamp, capability=capability))(array, slots, mark)
    array[slots[slots >= 0]] = mark
    np.testing.assert_array_equal(got, array)


@pytest.mark.parametrize("scored", [1, 301])
def test_occupy_writes_the_slots_named_and_no_other(capability, scored):
    rng = np.random.default_rng(0)
    slots = np.where(rng.random(301) < 0.7, rng.permutation(384)[:301], -1).astype(np.int32)
    *held, keys, scores = (rng.integers(0, 2**32, (n, 2), "u4") for n in (384, 384, 301, scored))
    index, digests = (*held, np.ones((3, 128), np.uint8)), rng.integers(2, 256, 301, np.uint8)
    occupy = jax.jit(functools.partial(fill.occupy, capability=capability))
    got = jax.device_get(occupy(index, slots, keys, scores, digests))
    entries = *np.broadcast_arrays(keys, scores), digests
    for array, new in zip((*held, index[2].ravel()), entries, strict=True):
        array[slots[slots >= 0]] = new[slots >= 0]
    jax.tree.map(np.testing.assert_array_equal, got, index)


@pytest.mark.parametrize(("dim", "dtype"), [(1, "float32"), (130, "float32"), (16, "bfloat16")])
def test_fill_rows_writes_noise_or_zeros_to_the_rows_named(capability, dim, dtype):
    rng, count = np.random.default_rng(0), 40_001
    rows = np.where(rng.random(count) < 0.6, rng.permutation(count), -1).astype(np.int32)
    noise = fill.Noise(*rng.integers(0, 2**32, (2, count), np.uint32), rng.random(count, "f4"))
    ones = np.ones((count, dim), jnp.dtype(dtype))
    values = np.asarray(fill.uniform(noise.seeds, noise.numbers, dim)) * noise.scales[:, None]
    for given, written in (noise, values[rows >= 0]), (None, 0):
        want = ones.copy()
        want[rows[rows >= 0]] = written
        got = jax.jit(functools.partial(fill.fill_rows, capability=capability))(ones, rows, given)
        np.testing.assert_array_equal(got, want)
