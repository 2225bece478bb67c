"""Each sparse optimizer against its textbook form, in float64 and one row at a time."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jctr.embedding.optimizers import SparseOptimizer, rule
from jctr.kernels.row_update import grouped, update_rows

RATE, START, L1 = 0.1, 0.05, 0.3
NAMES = ["sgd", "momentum", "nesterov", "adagrad", "rowwise_adagrad", "adam", "ftrl"]


def textbook(name, w, g, state, t, l2):
    """One row's next weights. `state` is that row's, and starts as zeros."""
    if name == "ftrl":
        n = state["n"] + START
        z = state["z"] if state["seen"] else -np.sqrt(n) / RATE * w
        state["z"] = z = z + g - (np.sqrt(n + g**2) - np.sqrt(n)) / RATE * w
        state["n"], state["seen"] = state["n"] + g**2, True
        return np.where(abs(z) <= L1, 0, (L1 * np.sign(z) - z) / (np.sqrt(n + g**2) / RATE + l2))
    g = g + l2 * w
    if name in ("momentum", "nesterov"):
        state["v"] = 0.9 * state["v"] + g
        return w - RATE * (state["v"] if name == "momentum" else g + 0.9 * state["v"])
    if name in ("adagrad", "rowwise_adagrad"):
        state["n"] = state["n"] + (g**2 if name == "adagrad" else np.mean(g**2))
        return w - RATE * g / (np.sqrt(START + state["n"]) + 1e-3)
    if name == "adam":
        state["m"], state["v"] = 0.9 * state["m"] + 0.1 * g, 0.999 * state["v"] + 0.001 * g**2
        return w - RATE * state["m"] / (1 - 0.9**t) / (np.sqrt(state["v"] / (1 - 0.999**t)) + 1e-3)
    return w - RATE * g


@pytest.mark.parametrize(("l2", "clip_norm"), [(0, None), (0.2, 1.5)])
@pytest.mark.parametrize("name", NAMES)
def test_steps_match_the_textbook(name, l2, clip_norm):
    rng = np.random.default_rng(0)
    config = SparseOptimizer(
        name=name,
        learning_rate=2 * RATE,
        initial_accumulator=START,
        epsilon=1e-3,
        l1=L1,
        clip_norm=clip_norm,
    )
    arrays = [np.zeros((9, width), np.float32) for width in config.widths(3).values()]
    arrays[0] = first = rng.normal(size=(9, 3)).astype(np.float32) / 4
    want, states = first.astype(float), [collections.defaultdict(float) for _ in first]

    @jax.jit
    def step(arrays, rows, values, t):
        return update_rows(
            arrays, grouped(rows, values), rule(config, l2, t, jnp.float32(0.5)), capability=None
        )

    for t in range(1, 9):
        rows, values = rng.integers(-1, 8, 7), rng.normal(size=(7, 3)).astype(np.float32)
        arrays = list(step(arrays, rows, values, t))
        for row in set(rows) - {-1}:
            g = values[rows == row].sum(axis=0, dtype=float)
            g = g * min(1, clip_norm / np.linalg.norm(g)) if clip_norm else g
            want[row] = textbook(name, want[row], g, states[row], t, l2)
        np.testing.assert_allclose(arrays[0], want, rtol=0, atol=2e-6)
    np.testing.assert_array_equal(arrays[0][8], first[8])
    assert not any(state[8].any() for state in arrays[1:])
    assert (want == 0).any() == (name == "ftrl")
