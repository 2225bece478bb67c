"""Scores and losses against float64 probabilities, a row at a time."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jctr
from jctr.training import heads
from jctr.training.heads import LOG_LOSS, Head

HEADS = (
    Head("click"),
    Head("order", weight=3, given=2),
    Head("cart", given=0, answered=0.8),
    Head("minutes", scale=5, weight=0.1, given=0),
    Head("like", weight=2),
    Head("age", scale=2),
)
LABELS = np.array(
    [
        [1, 1, 1, 12.5, 0, -3],
        [1, 0, 1, 0, 1, np.nan],
        [1, -1, -1, np.nan, -1, 1],
        [0, 0, 0, 0, 1, -1],
        [0, 0, 0, 0, 0, 4],
        [-1, -1, 0, np.nan, 1, 0],
    ],
    np.float32,
)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def row_loss(outputs, labels, kept):
    def log_loss(chance, label):
        return 0 if label < 0 else -math.log(chance if label else 1 - chance)

    def squared(output, label):
        return 0 if math.isnan(label) else (output - label) ** 2 / 2

    click, order, cart, _, like, _ = sigmoid(outputs)
    clicked, unsampled = labels[0] == 1, 1 if labels[0] == 0 else kept
    return (
        log_loss(click, labels[0])
        + 3 * log_loss(click * cart * order, labels[1])
        + log_loss(click * cart, labels[2]) / (0.8 if clicked else 1)
        + 0.1 * clicked * squared(outputs[3], labels[3] / 5)
        + unsampled * (2 * log_loss(like, labels[4]) + squared(outputs[5], labels[5] / 2))
    )


@pytest.mark.parametrize("kept", [1, 0.25])
def test_losses_and_gradients_match_float64(kept):
    outputs = np.random.default_rng(0).normal(0, 2, LABELS.shape)

    @jax.jit
    def run(outputs):
        each, back = jax.vjp(lambda x: heads.losses(HEADS, LOG_LOSS, x, LABELS, kept), outputs)
        return each, *back(jnp.ones(len(each)))

    def exact(outputs):
        return np.array(
            [row_loss(*row, kept) for row in zip(outputs, np.float64(LABELS), strict=True)]
        )

    losses, gradients = run(outputs)
    np.testing.assert_allclose(losses, exact(outputs), rtol=1e-5)
    slopes = [(exact(outputs + step) - exact(outputs - step)) / 2e-6 for step in np.eye(6) * 1e-6]
    np.testing.assert_allclose(gradients, np.transpose(slopes), rtol=1e-4, atol=1e-6)


def test_scores_multiply_what_is_given_after_undoing_the_sampling():
    outputs = np.random.default_rng(0).normal(0, 2, (50, 6))
    got = np.float64(jax.jit(lambda x: heads.scores(HEADS, x, math.log(0.25)))(outputs))
    _, order, cart, _, like, _ = sigmoid(outputs.T)
    click = 1 / (1 + 4 * np.exp(-outputs[:, 0]))
    chances = [click, click * cart * order, click * cart, like]
    np.testing.assert_allclose(sigmoid(got.T[[0, 1, 2, 4]]), chances, rtol=1e-5)
    means = [click * 5 * outputs[:, 3], 2 * outputs[:, 5]]
    np.testing.assert_allclose(got.T[[3, 5]], means, rtol=1e-5)


def test_a_conversion_is_finite_and_never_above_its_click():
    values = np.array([-1e4, -90, -17, -1e-3, 0, 1e-3, 17, 90, 1e4], np.float32)
    outputs, both = np.stack(np.meshgrid(values, values), -1).reshape(-1, 2), (HEADS[0], HEADS[2])

    def loss(x):
        return heads.losses(both, LOG_LOSS, x, jnp.ones_like(x), 1).sum()

    scores, slopes = jax.jit(lambda x: (heads.scores(both, x, 0), jax.grad(loss)(x)))(outputs)
    assert np.isfinite([scores, slopes]).all()
    assert (scores[:, 1] <= scores[:, 0]).all()


def test_a_loss_of_ones_own_may_be_by_label_or_by_row():
    two, labels = (Head("a", weight=2), Head("b", scale=3)), np.float32([[1, np.nan], [-1, 4]])

    def run(loss):
        total = jax.value_and_grad(lambda x: heads.losses(two, loss, x, labels, 1).sum())
        return jax.jit(total)(jnp.full((2, 2), 0.5))

    total, slopes = run(optax.squared_error)
    assert (total, slopes.tolist()) == (2 * 0.25 + 6.25, [[-2, 0], [0, -15]])
    assert run(lambda scores, _: scores.sum(axis=1))[0] == 4
    with pytest.raises(jctr.Error, match="not their mean"):
        run(lambda scores, _: scores.mean())
