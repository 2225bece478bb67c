import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jctr.kernels import gather


@pytest.mark.parametrize(
    ("batch", "bags", "dim", "weighted", "dtype"),
    [
        (1, 1, 1, False, "float32"),
        (37, 3, 16, True, "float32"),
        (9, 2, 129, True, "float32"),
        (130, 5, 128, False, "bfloat16"),
    ],
)
def test_pool_matches_numpy_and_the_twin(capability, batch, bags, dim, weighted, dtype):
    rng = np.random.default_rng(dim)
    table = rng.normal(size=(50, dim)).astype(np.float32)
    lengths = rng.choice([0, 1, 2, 7, 40], batch * bags)
    lengths[0] = 3
    bounds = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    offsets = bounds[np.arange(batch)[:, None] * bags + np.arange(bags + 1)]
    ids = np.concatenate([rng.integers(-1, 50, bounds[-1]), [-1] * 5]).astype(np.int32)
    weights = rng.normal(size=len(ids)).astype(np.float32) if weighted else None

    def pooled(capability):
        pool = jax.jit(functools.partial(gather.pool, dtype=dtype, capability=capability))
        return np.asarray(pool(table, ids, weights, offsets), float)

    terms = table.astype(float)[ids] * ((ids >= 0) * (weights if weighted else 1))[:, None]
    want = np.reshape(
        [part.sum(0) for part in np.split(terms, bounds[1:])[:-1]], (batch, bags, dim)
    )
    close = {"rtol": 2**-7 if dtype == "bfloat16" else 1e-5, "atol": 1e-5}
    np.testing.assert_allclose(pooled(capability), want, **close)
    np.testing.assert_allclose(pooled(capability), pooled(None), **close)


def test_no_row_reads_zeros_rather_than_the_last_row():
    table = jnp.arange(1.0, 7.0).reshape(3, 2)
    np.testing.assert_array_equal(gather.take(table, jnp.array([2, -1])), [[5, 6], [0, 0]])
