"""Whole steps under each of HugeCTR's optimizers, against its formulas in float64."""

import jax
import numpy as np
import pytest

import jctr
from jctr.api.config_files import load_config
from jctr.hugectr import parsing, translation
from jctr.training import schedule
from jctr.training.storage import snapshot
from tests.hugectr.configs import layer, small

RATE, MU, B1, B2, EPSILON, LAMBDA = 0.5, 0.8, 0.7, 0.9, 0.05, 0.3
SCHEDULE = {"warmup_steps": 2, "decay_start": 3, "decay_steps": 4, "end_lr": 0.1}
BLOCKS = {
    "SGD": ("sgd_hparam", {}),
    "MomentumSGD": ("momentum_sgd_hparam", {"momentum_factor": MU}),
    "Nesterov": ("nesterov_hparam", {"momentum_factor": MU}),
    "Adam": ("adam_hparam", {"beta1": B1, "beta2": B2, "epsilon": EPSILON}),
}


def rate_at(t):
    return RATE * t / 2 if t <= 2 else RATE if t <= 3 else max(RATE * (max(7 - t, 0) / 4) ** 2, 0.1)


def stepped(kind, w, m, v, g, t):
    rate = rate_at(t)
    if kind == "Adam":
        m, v = B1 * m + (1 - B1) * g, B2 * v + (1 - B2) * g * g
        return w - rate * np.sqrt(1 - B2**t) / (1 - B1**t) * m / (np.sqrt(v) + EPSILON), m, v
    new = MU * m - rate * g
    change = {"SGD": -rate * g, "MomentumSGD": new, "Nesterov": (1 + MU) * new - MU * m}[kind]
    return w + change, new, v


def lazily(w, m, v, g, t, u):
    k, corrected = t - u, np.sqrt(1 - B2**u) / (1 - B1**u)
    w = w - rate_at(t) / (1 - B1) * corrected * (1 - B1**k) * m / (np.sqrt(v) + EPSILON)
    return w, B1**k * m + (1 - B1) * g, B2**k * v + (1 - B2) * g * g


def linear_model(kind, update):
    """One slot of width 2, into one InnerProduct."""
    tree, (block, settings) = small(), BLOCKS[kind]
    rates = {"learning_rate": RATE, **settings, **SCHEDULE}
    tree["optimizer"] = {"type": kind, "update_type": update, block: rates}
    data, table = (
        tree["layers"][0],
        {"embedding_vec_size": 2, "combiner": 0, "slot_size_array": [9]},
    )
    data["sparse"], data["dense"]["dense_dim"] = [data["sparse"][0] | {"type": "LocalizedSlot"}], 0
    tree["layers"] = [
        data,
        layer("LocalizedSlotSparseEmbeddingOneHot", "a", "rows", sparse_embedding_hparam=table),
        layer("Reshape", "rows", "flat"),
        layer("InnerProduct", "flat", "fc", fc_param={"num_output": 1}),
        layer("BinaryCrossEntropyLoss", ["fc", "label"], "loss", regularizer="L2")
        | {"lambda": LAMBDA},
    ]
    return translation.native(parsing.load(tree).config, seed=0) | {"mesh": {"local": 1}}


@pytest.mark.parametrize(
    ("kind", "update"),
    [
        ("SGD", "Global"),
        *((kind, update) for kind in list(BLOCKS)[1:] for update in ("Local", "Global")),
        ("Adam", "LazyGlobal"),
    ],
)
def test_steps_follow_the_formulas(kind, update):
    rng = np.random.default_rng(0)
    keys, labels = rng.integers(0, 9, (9, 8)), rng.random((9, 8))
    rows = {"label": labels.ravel(), "C1": keys.ravel()}
    spec, data = jctr.prepare(
        linear_model(kind, update), train=rows, overrides={"data.valid": None}
    )
    state = jctr.init(spec, jax.random.key(0))

    def weights():
        found = {
            path[-1]: a for path, a in snapshot.take(spec, state).items() if path[0] == "params"
        }
        return found | {"rows": np.asarray(state.tables[0]["weights"][:9])}

    want = {name: [w.astype(float), 0.0 * w, 0.0 * w] for name, w in weights().items()}
    last = np.ones((9, 1))
    for t, (batch, ids, y) in enumerate(zip(data.batches("train"), keys, labels, strict=True), 1):
        state, info = jctr.train_step(spec, state, batch)
        kernel, bias, table = (want[name][0] for name in ("kernel", "bias", "rows"))
        logits = table[ids] @ kernel[:, 0] + bias
        penalty = LAMBDA / 4  # the config has two GPUs, each with half of the batch
        loss = np.mean(np.logaddexp(0, logits) - y * logits)
        assert info.loss == pytest.approx(
            loss + penalty / 2 * ((kernel**2).sum() + bias[0] ** 2), rel=1e-5
        )
        errors, d_rows = (1 / (1 + np.exp(-logits)) - y)[:, None] / 8, np.zeros((9, 2))
        np.add.at(d_rows, ids, errors * kernel.T)
        want["kernel"] = stepped(kind, *want["kernel"], table[ids].T @ errors + penalty * kernel, t)
        want["bias"] = stepped(kind, *want["bias"], errors.sum() + penalty * bias, t)
        moves = np.isin(np.arange(9), ids)[:, None] | (update == "Global")
        lazy = update == "LazyGlobal"
        new = (
            lazily(*want["rows"], d_rows, t, last)
            if lazy
            else stepped(kind, *want["rows"], d_rows, t)
        )
        want["rows"], last = np.where(moves, new, want["rows"]), np.where(moves, t, last)
    for name, got in weights().items():
        np.testing.assert_allclose(got, want[name][0], atol=1e-5, err_msg=name)


def test_the_schedule_gives_the_rates_of_a_published_log():
    tree = small()
    rates = {"learning_rate": 24, "warmup_steps": 2750, "decay_start": 49315, "decay_steps": 27772}
    tree["optimizer"] = {"type": "SGD", "global_update": False, "sgd_hparam": rates}
    plan = load_config(translation.native(parsing.load(tree).config, seed=0)).optimizer.schedule
    got = 24 * schedule.factor(plan, np.array([1000, 50000, 68000, 90000]) + 1)
    np.testing.assert_allclose(got, [8.736, 22.828991, 2.568871, 0], atol=1e-5)
