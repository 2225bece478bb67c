import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jctr.kernels import dense


def reference(x, layers, d_outputs, dtype):
    """Outputs and gradients in float64, rounded only where an array is stored in `dtype`."""

    def stored(array):
        return np.asarray(array).astype(dtype).astype(float)

    activations = [stored(x)]
    for weights, bias in layers:
        activations.append(stored(np.maximum(activations[-1] @ stored(weights) + bias, 0)))
    d_x, d_layers = stored(d_outputs), []
    for (weights, _), (x, y) in list(zip(layers, itertools.pairwise(activations), strict=True))[
        ::-1
    ]:
        d_y = np.where(y > 0, d_x, 0)
        d_layers.insert(0, (x.T @ d_y, d_y.sum(axis=0)))
        d_x = stored(d_y @ stored(weights).T)
    return activations[-1], (d_x, d_layers)


@pytest.mark.parametrize(
    ("batch", "widths", "dtype"),
    [
        (1, [1, 1], "bfloat16"),
        (333, [13, 130, 27, 8], "float16"),
        (20_001, [429, 400, 520, 128], "bfloat16"),
    ],
)
def test_layers_match_float64_both_ways(capability, batch, widths, dtype):
    if capability not in (None, dense.HOPPER):
        pytest.skip("needs a Hopper GPU")
    rng, dtype = np.random.default_rng(batch), jnp.dtype(dtype)
    x, d_outputs = (rng.normal(size=(batch, n)).astype(dtype) for n in (widths[0], widths[-1]))
    layers = [
        (np.float32(rng.normal(size=(m, n)) * m**-0.5), np.float32(rng.uniform(-0.5, 2, n)))
        for m, n in itertools.pairwise(widths)
    ]

    @jax.jit
    def both_ways(x, layers):
        y, back = jax.vjp(
            lambda *inputs: dense.relu_layers(*inputs, capability=capability), x, layers
        )
        return y, back(d_outputs)

    found, wanted = both_ways(x, layers), reference(x, layers, d_outputs, dtype)
    for got, want in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        assert got.shape == want.shape
        assert np.linalg.norm(np.asarray(got, float) - want) <= 1e-2 * np.linalg.norm(want)
    jax.tree.map(np.testing.assert_array_equal, found, both_ways(x, layers))


@pytest.mark.gpu
def test_every_way_that_a_search_may_choose_gives_one_result(hopper):
    rng = np.random.default_rng(0)
    # Small whole numbers, whose sums are exact in any order.
    x, weights = (rng.integers(-1, 2, (n, 264)).astype(jnp.bfloat16) for n in (3001, 264))
    bias = rng.integers(-9, 9, 264).astype(np.float32)

    def both_ways(tiling):
        y, signs = dense.activate(x, weights, bias, tiling=tiling)
        return y, signs, dense.pass_back(jnp.asarray(x), weights, signs, y, tiling=tiling)

    for tiling in dense.TILINGS:
        got, want = (jax.jit(both_ways, static_argnums=0)(way) for way in (tiling, None))
        jax.tree.map(np.testing.assert_array_equal, got, want)
