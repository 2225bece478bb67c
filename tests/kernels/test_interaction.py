import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jctr.kernels.gather import take
from jctr.kernels.interaction import Origin, interact


def reference(bottom, rows, d_result):
    """The result and both gradients, pair by pair in float64."""
    vectors = np.concatenate([bottom[:, None], rows], axis=1)
    d_vectors, dim, products = np.zeros_like(vectors), bottom.shape[1], []
    for i in range(vectors.shape[1]):
        for j in range(i):
            d_product = d_result[:, dim + len(products), None]
            d_vectors[:, i] += d_product * vectors[:, j]
            d_vectors[:, j] += d_product * vectors[:, i]
            products.append((vectors[:, i] * vectors[:, j]).sum(axis=1))
    result = np.column_stack([bottom, *products])
    result = np.pad(result, [(0, 0), (0, -result.shape[1] % 8)])
    return result, d_vectors[:, 0] + d_result[:, :dim], d_vectors[:, 1:]


@pytest.mark.parametrize(
    ("batch", "fields", "dim", "dtype", "from_table"),
    [
        (1, 1, 1, "float32", True),
        (33, 26, 128, "bfloat16", True),
        (5, 26, 128, "bfloat16", False),
        (7, 31, 10, "float32", False),
        (7, 32, 16, "bfloat16", True),
        (3, 70, 130, "float32", True),
    ],
)
def test_interaction_matches_numpy_and_the_twin(capability, batch, fields, dim, dtype, from_table):
    rng = np.random.default_rng(fields)
    table = rng.normal(size=(40, dim)).astype(np.float32)
    indices = rng.integers(-1, 40, (batch, fields)).astype(np.int32)
    indices[0, 0] = 39
    bottom = jnp.asarray(rng.normal(size=(batch, dim)), dtype)
    rows = take(jnp.asarray(table), indices).astype(dtype)
    width = -(-(dim + fields * (fields + 1) // 2) // 8) * 8
    d_result = jnp.asarray(rng.normal(size=(batch, width)), dtype)

    def both_ways(capability):
        @jax.jit
        def run(bottom, rows, origin, d_result):
            with jax.default_matmul_precision("highest"):
                result, back = jax.vjp(
                    lambda *x: interact(*x, origin, capability=capability), bottom, rows
                )
                return result, *back(d_result)

        origin = Origin(table, indices) if from_table else None
        return [np.asarray(x, float) for x in run(bottom, rows, origin, d_result)]

    exact = reference(*(np.asarray(x, float) for x in (bottom, rows, d_result)))
    tolerance = 2**-6 if dtype == "bfloat16" else 2e-6
    for got, want, twin in zip(both_ways(capability), exact, both_ways(None), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max())
        np.testing.assert_allclose(got, twin, rtol=0, atol=tolerance * np.abs(want).max())
