"""Each pooling layer against a loop over one sequence's items, which never sees padding."""

import jax
import numpy as np
import pytest

from jctr.models.config import ModelConfig
from jctr.models.sequences import GRU, Attention, Conv, Part, Transformer, UnscaledAttention


def dense(params, x):
    return x @ params["kernel"] + params.get("bias", 0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def unscaled_attention(params, items, candidate):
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
    ("layer", "reference"),
    [(UnscaledAttention(), unscaled_attention), (GRU(), gru), (Conv(), conv)],
)
def test_a_layer_matches_numpy_however_much_padding_there_is(layer, reference, length):
    rng, lengths = np.random.default_rng(0), np.array([0, 1, 2, 5, 3])
    present = np.arange(length) < lengths[:, None]
    items = (rng.normal(size=(5, length, 4)) * present[..., None]).astype(np.float32)
    candidates = rng.normal(size=(5, 4)).astype(np.float32)
    others = (present, candidates) if reference is unscaled_attention else (present,)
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


def direction(vector):
    return vector / np.sqrt(np.mean(vector**2) + 1e-6)


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum()


def attention_weights(params, items, candidate):
    """Of two aligned lists, 4 and 2 wide, only the first has a candidate."""
    scores = []
    for age, item in zip(range(len(items))[::-1], items, strict=True):
        key, query = direction(item[:4]), direction(candidate)
        scores.append(10 * (params["by_age"][age] + params["by_cosine_0"] * (key @ query) / 4))
        if "compare" in params:
            pair = np.concatenate([key, query, key * query, direction(item[4:])])
            scores[-1] += dense(params["score"], np.maximum(dense(params["compare"], pair), 0))[0]
    return softmax(scores)


def attention(params, items, candidate, held):
    """What is compared comes from `held`, since no gradient passes that way."""
    return attention_weights(params, *held[1:]) @ items


def block(params, items, candidate, held):
    tokens, compared = ([np.pad(c, (0, 2)), *own] for own, c in [(items, candidate), held[1:]])
    places = [0, *range(len(items), 0, -1)]
    seen = [direction(x) + params["by_place"][at] for x, at in zip(compared, places, strict=True)]
    results = []
    for item, own in zip(items, seen[1:], strict=True):
        for head in range(2):
            to_query, to_key, to_value = (
                params[name]["kernel"][:, head] for name in ("query", "key", "value")
            )
            query = own @ to_query + params["query"]["bias"][head]
            weights = softmax([query @ (other @ to_key) / np.sqrt(3) for other in seen])
            item = item + weights @ (tokens @ to_value) @ params["mix"]["kernel"][head]
        hidden = dense(params["up"], item)
        results.append(item + dense(params["down"], np.maximum(hidden, hidden / 100)))
    return np.array(results)


def transformer(params, items, candidate, held):
    weights = attention_weights(params["pool"], block(*held, held), held[2])
    return weights @ block(params, items, candidate, held)


@pytest.mark.parametrize("length", [4, 40])
@pytest.mark.parametrize(
    ("layer", "reference"), [(Attention(3), attention), (Transformer(), transformer)]
)
def test_comparing_layers_and_their_gradients_match_float64(layer, reference, length):
    rng, lengths = np.random.default_rng(0), np.array([0, 1, 4, 3])
    present = np.arange(length) < lengths[:, None]
    items, candidates = (
        rng.normal(size=(4, length, 6)) * present[..., None],
        rng.normal(size=(4, 4)),
    )
    d_pooled = rng.normal(size=(4, 6)).astype(np.float32)

    def parts(items, candidates):
        return [Part(items[..., :4], candidates), Part(items[..., 4:], None)]

    shapes = jax.eval_shape(layer.init, jax.random.key(0), parts(items, candidates), present)
    point = jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape), shapes["params"]), items, candidates

    @jax.jit
    @jax.default_matmul_precision("highest")
    def run(*point):
        def pooled(params, *inputs):
            return layer.apply({"params": params}, parts(*inputs), present)

        result, backward = jax.vjp(pooled, *point)
        return result, backward(d_pooled)

    def exact(moved):
        def row(own, at):
            return own[0], own[1][at, : lengths[at]], own[2][at]

        return np.array(
            [[0] * 6, *(reference(*row(moved, at), row(point, at)) for at in (1, 2, 3))]
        )

    got, gradients = run(*point)
    np.testing.assert_allclose(got, exact(point), atol=2e-5)
    leaves, tree = jax.tree.flatten(point)
    for at, gradient in enumerate(jax.tree.leaves(gradients)):
        for step in rng.normal(0, 1e-6, (2, *leaves[at].shape)):
            above, below = (
                exact(tree.unflatten([*leaves[:at], leaves[at] + own, *leaves[at + 1 :]]))
                for own in (step, -step)
            )
            want = np.vdot(above - below, d_pooled) / 2
            assert np.vdot(gradient, step) == pytest.approx(want, rel=2e-3, abs=1e-11)
    assert all(np.any(leaf) for leaf in jax.tree.leaves(gradients[:2]))
    assert not gradients[1][~present].any()


@pytest.mark.parametrize(
    ("name", "pooling"), [("din", "attention"), ("bst", "transformer"), ("DIEN", "gru")]
)
def test_a_model_that_is_a_pooling_here_is_pointed_to_it(name, pooling):
    with pytest.raises(ValueError, match=f"pooling: {pooling}"):
        ModelConfig(name=name)
