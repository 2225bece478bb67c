"""Each pooling layer against a loop over one sequence's items, which never sees padding."""

import jax
import numpy as np
import pytest

from jctr.models.config import ModelConfig
from jctr.models.sequences import GRU, Attention, Conv


def dense(params, x):
    return x @ params["kernel"] + params.get("bias", 0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def attention(params, items, candidate):
    total, query = np.zeros(4), candidate / np.sqrt(np.mean(candidate**2) + 1e-6)
    for item in items:
        key = item / np.sqrt(np.mean(item**2) + 1e-6)
        hidden = dense(params["hidden"], np.concatenate([key, query, key - query, key * query]))
        total += dense(params["weight"], np.maximum(hidden, 0)) * item
    return total


def gru(params, items, _):
    cell, state = params["cell"], np.zeros(4)
    for item in items:
        reset = sigmoid(dense(cell["ir"], item) + dense(cell["hr"], state))
        keep = sigmoid(dense(cell["iz"], item) + dense(cell["hz"], state))
        new = np.tanh(dense(cell["in"], item) + reset * dense(cell["hn"], state))
        state = keep * state + (1 - keep) * new
    return state


def conv(params, items, _):
    padded, total, weights = np.concatenate([np.zeros((2, 4)), items]), 0, 0
    for at in range(len(items)):
        found = np.tensordot(padded[at : at + 3], params["windows"]["kernel"])
        weight = np.exp(-np.exp(params["log_rates"]) * (len(items) - 1 - at))
        total += weight * np.maximum(found + params["windows"]["bias"], 0)
        weights += weight
    return dense(params["mix"], total / weights) if len(items) else np.zeros(4)


@pytest.mark.parametrize("length", [5, 40])
@pytest.mark.parametrize(
    ("layer", "reference"), [(Attention(), attention), (GRU(), gru), (Conv(), conv)]
)
def test_a_layer_matches_numpy_however_much_padding_there_is(layer, reference, length):
    rng, lengths = np.random.default_rng(0), np.array([0, 1, 2, 5, 3])
    present = np.arange(length) < lengths[:, None]
    items = (rng.normal(size=(5, length, 4)) * present[..., None]).astype(np.float32)
    candidates = rng.normal(size=(5, 4)).astype(np.float32)
    others = (present, candidates) if reference is attention else (present,)
    shapes = jax.eval_shape(layer.init, jax.random.key(0), items, *others)
    variables = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(x.dtype), shapes)

    @jax.jit
    @jax.default_matmul_precision("highest")
    def run(variables, items):
        pooled, backward = jax.vjp(lambda *x: layer.apply(*x, *others), variables, items)
        return pooled, backward(pooled + 1)

    got, gradients = run(variables, items)

    rows = zip(np.float64(items), lengths, np.float64(candidates), strict=True)
    want = [reference(variables["params"], row[:n], candidate) for row, n, candidate in rows]
    np.testing.assert_allclose(got, want, atol=2e-5)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    assert not gradients[1][~present].any()


@pytest.mark.parametrize(("name", "pooling"), [("din", "attention"), ("DIEN", "gru")])
def test_a_model_that_is_a_pooling_here_is_pointed_to_it(name, pooling):
    with pytest.raises(ValueError, match=f"pooling: {pooling}"):
        ModelConfig(name=name)
