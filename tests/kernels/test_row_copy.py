import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jctr.kernels.row_copy import put_rows, take_or_put


@pytest.mark.parametrize(("dim", "dtype"), [(1, "float32"), (130, "float32"), (16, "bfloat16")])
def test_rows_are_read_before_any_is_replaced(capability, dim, dtype):
    rng, count = np.random.default_rng(0), 3001
    held, values = rng.normal(size=(2, count, dim)).astype(jnp.dtype(dtype))
    found, given, chosen = rng.permuted(np.tile(np.arange(count, dtype="i4"), (3, 1)), axis=1)
    found[rng.random(count) < 0.5] = -1
    chosen[(found >= 0) | (rng.random(count) < 0.2)] = -1

    def run(function, *inputs):
        return jax.device_get(jax.jit(functools.partial(function, capability=capability))(*inputs))

    exchanged, rows = run(take_or_put, held, found, values, given, chosen)
    replaced = run(put_rows, held, chosen, values[given])

    np.testing.assert_array_equal(rows, np.where(found[:, None] >= 0, held[found], values[given]))
    held[chosen[chosen >= 0]] = values[given[chosen >= 0]]
    np.testing.assert_array_equal(exchanged, held)
    np.testing.assert_array_equal(replaced, held)
