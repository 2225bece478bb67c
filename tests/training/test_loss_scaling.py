"""Training in float16."""

import dataclasses
import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jctr
from jctr.metrics.auc import auc
from jctr.precision import scaling
from jctr.training.storage import snapshot
from tests import helpers

HALF = {"compute": "float16"}
TAGS = {"name": "tags", "separator": "|"}
SHARDED = {"nodes": 2, "local": 2, "route": "rail"}


def with_scale(state, scale):
    scale = jax.device_put(np.float32(scale), state.step.sharding)
    return state.replace(loss_scale=state.loss_scale._replace(scale=scale))


def step(spec, state, batch):
    return jax.block_until_ready(jctr.train_step(spec, state, batch))


@pytest.mark.parametrize("mesh", [{}, pytest.param(SHARDED, marks=pytest.mark.slow)], ids=str)
def test_an_overflow_changes_no_weight_row_or_optimizer_state(mesh):
    config = helpers.config(
        features={"categorical": [{"name": "user", "placement": "rows"}, "item", TAGS]},
        embedding={"optimizer": "adam", "l2": 0.01},
        model={"name": "deepfm", "hidden": [8], "batch_norm": True},
        precision=HALF,
        mesh=mesh,
    )
    spec, data = jctr.prepare(config, train=helpers.clicks())
    first, second, *_ = data.batches("train")
    state, info = step(spec, with_scale(jctr.init(spec, jax.random.key(0)), 64), first)
    assert not info.skipped

    # Only the first row, which one device holds, has any gradient to overflow.
    lone = second._replace(weights=np.eye(48, dtype=np.float32)[0])
    after, info = step(spec, with_scale(state, 2**30), lone)

    assert info.skipped and np.isfinite(info.loss)
    assert (after.step, *after.loss_scale) == (2, 2**29, 0)
    unchanged = after.replace(step=state.step, loss_scale=state.loss_scale)
    helpers.assert_same_arrays(snapshot.take(spec, unchanged), snapshot.take(spec, state))
    for old, new in zip(*map(jax.tree.leaves, (state, unchanged)), strict=True):
        for a, b in zip(old.addressable_shards, new.addressable_shards, strict=True):
            np.testing.assert_array_equal(a.data, b.data)


def test_the_scale_halves_on_overflow_and_doubles_after_a_clean_streak():
    overflows = np.zeros(4600, bool)
    overflows[[0, 1, 500]] = True

    def advance(state, overflowed):
        state = scaling.adjusted(state, overflowed)
        return state, state.scale

    scales = jax.lax.scan(advance, scaling.init(None), overflows)[1]
    want = np.repeat(2.0 ** np.array([15, 14, 13, 14, 15]), [1, 499, 2000, 2000, 100])
    np.testing.assert_array_equal(scales, want)
    assert scaling.adjusted(scaling.init(1), jnp.bool_(True)).scale == 1


class Sum(nn.Module):
    """A logit of `gain` times the sum of the embeddings, plus a bias."""

    gain: float

    @nn.compact
    def __call__(self, features, *, train):
        bias = self.param("bias", nn.initializers.zeros, ())
        return self.gain * features.flat.astype(jnp.float32).sum(axis=1) + bias


def one_id(model, precision, **sections):
    """A spec and its batch, in which every row is a click on the same id."""
    config = helpers.config(
        features={"dense": [], "categorical": ["user"]},
        optimizer={"name": "sgd", "learning_rate": 1},
        precision=precision,
        **sections,
    )
    config["embedding"] |= {"init_scale": 0, "optimizer": None}
    spec, data = jctr.prepare(config, train={"click": [1] * 64, "user": [7] * 64}, model=model)
    return dataclasses.replace(spec, prior=None), next(data.batches("train"))


@pytest.mark.parametrize(("scale", "share"), [(1, 0), (1024, 1), (None, 1)])
def test_scaling_saves_gradients_that_would_round_to_zero(scale, share):
    # Each sample's gradient is 2^-20 * 0.5 / 64, and float16 has nothing below 2^-24.
    spec, batch = one_id(Sum(2.0**-20), HALF | {"loss_scale": scale}, train={"batch_size": 64})
    state, _ = helpers.trained(spec, [batch])
    np.testing.assert_allclose(helpers.table(spec, state, "user")[0], share * 2.0**-21, rtol=1e-3)
    np.testing.assert_allclose(state.params["bias"], 0.5)


def test_a_fixed_scale_skips_an_overflow_and_stays():
    spec, batch = one_id(Sum(2.0**20), HALF | {"loss_scale": 1024})
    state, (info,) = helpers.trained(spec, [batch])
    assert (info.skipped, state.loss_scale.scale, state.params["bias"]) == (True, 1024, 0)


@pytest.mark.parametrize("placement", ["rows", "replicated"])
def test_gradients_travel_in_float16_and_their_sums_cannot_overflow(placement):
    # Each sample's scaled gradient is 2^15, so that any two add up to more than float16 holds.
    sections = {"mesh": SHARDED, "embedding": {"placement": placement}, "train": {"batch_size": 64}}
    spec, batch = one_id(Sum(64.0), HALF, **sections)
    state, (info,) = helpers.trained(spec, [batch])
    assert not info.skipped
    np.testing.assert_array_equal(helpers.table(spec, state, "user")[0], 32)
    text = jctr.train_step.lower(spec, state, batch).as_text()
    sent = set(re.findall(r"all_to_all.*-> tensor<.*x(f\d+)>", text))
    assert sent == ({"f16"} if placement == "rows" else set())


def test_no_step_makes_an_array_of_a_tables_size_but_by_writing_rows():
    config = helpers.config(embedding={"ids": "hash", "rows": 49_999}, precision=HALF)
    spec, data = jctr.prepare(config, train=helpers.clicks())
    state, batch = jctr.init.eval_shape(spec, jax.random.key(0)), next(data.batches("train"))
    text = jctr.train_step.lower(spec, state, batch).as_text()
    assert "tensor<100000x4xf32>" in text
    assert not re.findall(r"stablehlo\.(select|is_finite|multiply|divide).*100000x", text)


@pytest.mark.slow
def test_a_resumed_run_goes_on_with_its_scale(tmp_path):
    def fit(steps, output):
        config = helpers.config(precision=HALF, train={"steps": steps}, output=str(output))
        config["features"]["dense"] = [{"name": "price", "transform": "none"}]
        run = jctr.fit(config, train=helpers.clicks())
        return snapshot.take(run.spec, run.state)

    stopped = fit(8, tmp_path / "parts")
    assert stopped["loss_scale", "scale"] < scaling.FIRST_SCALE
    helpers.assert_same_arrays(fit(12, tmp_path / "parts"), fit(12, tmp_path / "whole"))


@pytest.mark.slow
def test_a_deep_wide_and_deep_with_a_tiny_epsilon_learns_as_in_float32_from_any_seed():
    def aucs(compute):
        config = helpers.config(
            model={"name": "wide_deep", "hidden": [32] * 8},
            embedding={"optimizer": None},
            optimizer={"name": "adam", "learning_rate": 0.003, "eps": 1e-7},
            train={"batch_size": 200},
            precision={"compute": compute},
        )
        splits = {"train": helpers.clicks(10_000), "test": helpers.clicks(4000, seed=1)}
        spec, data = jctr.prepare(config, **splits)
        for seed in range(10):
            state, _ = helpers.trained(spec, list(data.batches("train")) * 4, seed=seed)
            assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))
            logits = np.concatenate([jctr.apply(spec, state, b) for b in data.batches("test")])
            yield auc(logits, splits["test"]["click"], np.ones(4000))

    half, full = list(aucs("float16")), list(aucs("float32"))
    assert min(full) > 0.75
    np.testing.assert_allclose(half, full, rtol=0, atol=0.002)
