import dataclasses

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import jctr
from jctr.training.storage import snapshot
from tests import helpers

TAGS = {"name": "tags", "separator": "|"}


class Sum(nn.Module):
    """Adds up every vector, so that each row's gradient is plain to see."""

    @nn.compact
    def __call__(self, features, *, train):
        return features.flat.sum(axis=1) + self.param("bias", nn.initializers.zeros, ())


def prepared(rows=None, module=None, **sections):
    spec, data = jctr.prepare(
        helpers.config(**sections), train=rows or helpers.clicks(), model=module
    )
    return spec, list(data.batches("train"))


def test_a_weighted_step_over_a_padded_batch_equals_numpy():
    rows = {"click": [1, 0, 0], "a": [0, 2, 0], "b": [[2, 1], [], [2]], "w": [1.0, 3.0, 0.5]}
    sgd = {"name": "sgd", "learning_rate": 0.5}
    spec, (batch,) = prepared(
        rows,
        Sum(),
        features={
            "weight": "w",
            "dense": [],
            "categorical": [{"name": c, "table": "t"} for c in "ab"],
        },
        embedding={"ids": "identity", "optimizer": None, "l2": 0},
        optimizer=sgd,
    )
    before = jctr.init(spec, jax.random.key(0))
    after, info = jctr.train_step(spec, before, batch)

    table = helpers.table(spec, before, "t").astype(float)  # also shows that `before` is intact
    reads = np.zeros((3, len(table)))
    reads[:, :3] = [[1, 0.5, 0.5], [0, 0, 1], [1, 0, 1]]
    labels, weights = np.array(rows["click"]), np.array(rows["w"]) / 4.5
    base = np.log((1 + 0.75) / (3.5 + 0.75))  # each class gains half of an average row
    chance = 1 / (1 + np.exp(-base - reads @ table.sum(axis=1)))
    loss = -weights @ np.log(np.where(labels, chance, 1 - chance))
    d_logits = weights * (chance - labels)
    np.testing.assert_allclose(info.loss, loss, rtol=1e-6)
    np.testing.assert_allclose(after.params["bias"], -0.5 * d_logits.sum(), rtol=1e-5)
    want = table - 0.5 * (d_logits @ reads)[:, None]
    np.testing.assert_allclose(helpers.table(spec, after, "t"), want, atol=1e-7)


def test_empty_lists_give_zero_vectors_and_touch_no_row():
    rows = {"click": [1, 0, 1, 0, 1, 0], "tags": [["a"], ["b"], ["a", "b"], [], None, [""]]}
    spec, (full, empty) = prepared(
        rows,
        Sum(),
        features={"dense": [], "categorical": ["tags"]},
        embedding={"optimizer": "adam", "l2": 0.1},
        train={"batch_size": 3, "shuffle": False},
    )
    np.testing.assert_array_equal(jctr.apply(spec, jctr.init(spec, jax.random.key(0)), empty), 0)
    before, _ = helpers.trained(spec, [full])
    after, info = jctr.train_step(spec, before, empty)
    assert np.isfinite([info.loss, after.params["bias"]]).all()
    jax.tree.map(np.testing.assert_array_equal, after.tables, before.tables)


@pytest.mark.parametrize("absent", ["dense", "categorical"])
@pytest.mark.parametrize("name", helpers.MODELS)
def test_trains_without_one_kind_of_column(name, absent):
    spec, batches = prepared(features={absent: []}, model={"name": name})
    _, infos = helpers.trained(spec, batches[1:2] * 30)
    assert infos[-1].loss < infos[0].loss - 0.01


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "rowwise_adagrad"])
def test_a_larger_table_needs_no_more_working_memory_and_is_updated_in_place(optimizer):
    def compiled(rows):
        spec, batches = prepared(
            features={"categorical": ["user", TAGS]},
            embedding={"ids": "hash", "rows": rows, "optimizer": optimizer},
        )
        state = jctr.init.eval_shape(spec, jax.random.key(0))
        step = jax.jit(jctr.train_step, static_argnums=0, donate_argnums=1)
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))
        return step.lower(spec, state, batches[0]).compile().memory_analysis(), size

    (small, _), (large, size) = compiled(100_000), compiled(1_000_000)
    assert large.temp_size_in_bytes == small.temp_size_in_bytes < 200_000
    assert large.alias_size_in_bytes >= size


def test_columns_may_differ_in_width_and_optimizer():
    seen = {}

    class Probe(nn.Module):
        first_order = True

        def __call__(self, features, *, train):
            seen.update({name: features[name].shape[1] for name in features.names})
            with pytest.raises(jctr.Error, match="'item' has 2 and 'tags' has 4"):
                _ = features.embeddings
            return features["item"][:, 0] + features.flat[:, 3] + features.first_order[:, 1]

    columns = [TAGS, "user", {"name": "item", "dim": 2, "optimizer": "adam"}]
    spec, batches = prepared(
        module=Probe(),
        features={"categorical": columns},
        embedding={"l2": 0, "first_order": {"optimizer": "ftrl"}},
    )
    before = snapshot.take(spec, jctr.init(spec, jax.random.key(0)))
    after = snapshot.take(spec, helpers.trained(spec, batches)[0])
    assert seen == {"user": 4, "item": 2, "tags": 4}
    moved = {
        path[1:]: (after[path] != before[path]).any(0).tolist()
        for path in after
        if path[0] == "tables"
    }
    assert moved["embedding", "item", "mean"] == [True, False]
    assert moved["embedding", "user", "weights"] == [False, False, False, True]
    assert [moved["first_order", name, "linear"] for name in ("user", "item")] == [[False], [True]]


def test_wide_and_deep_gives_crosses_to_its_wide_half_alone():
    def tables(name):
        config = helpers.config(features={"crosses": [["user", "item"]]}, model={"name": name})
        paths = snapshot.shapes(jctr.prepare(config, train=helpers.clicks())[0])
        return {path[1] for path in paths if path[0] == "tables" and path[2] == "user*item"}

    assert tables("wide_deep") == {"first_order"}
    assert tables("deepfm") == {"first_order", "embedding"}


def test_scoring_uses_the_moving_average():
    spec, batches = prepared(module=Sum(), optimizer={"average": 0.5, "learning_rate": 0.1})
    spec = dataclasses.replace(spec, prior=spec.prior._replace(base_logit=1.0))  # a bias to undo
    state, average = jctr.init(spec, jax.random.key(0)), 0.0
    for step, batch in enumerate(batches * 4, 1):
        state, _ = jctr.train_step(spec, state, batch)
        average += max(0.5, 10 / (step + 9)) * (float(state.params["bias"]) - average)
    unaveraged = dataclasses.replace(state, average=state.params)
    shift = jctr.apply(spec, state, batch) - jctr.apply(spec, unaveraged, batch)
    np.testing.assert_allclose(shift, average - float(state.params["bias"]), atol=1e-6)
    assert abs(shift[0]) > 1e-3


def test_bfloat16_stays_close_to_float32_and_keeps_float32_weights():
    results = {}
    for compute in ("float32", "bfloat16"):
        spec, batches = prepared(precision={"compute": compute})
        state, _ = helpers.trained(spec, batches)
        results[compute] = jctr.apply(spec, state, batches[1])
        assert {leaf.dtype.name for leaf in jax.tree.leaves((state.params, state.tables))} == {
            "float32"
        }
    assert 0 < np.abs(results["float32"] - results["bfloat16"]).max() < 0.05


def test_a_model_or_loss_of_the_wrong_shape_is_named():
    class Wide(nn.Module):
        def __call__(self, features, *, train):
            return features.flat

    spec, batches = prepared(module=Wide())
    with pytest.raises(jctr.Error, match=r"Wide returned \(48, 8\)"):
        helpers.trained(spec, batches)
    spec = dataclasses.replace(spec, model=Sum(), loss=lambda *x: optax.l2_loss(*x).mean())
    with pytest.raises(jctr.Error, match="one loss a row"):
        helpers.trained(spec, batches)


def test_the_batches_gradients_add_up_to_that_of_the_whole_weighted_loss():
    rng = np.random.default_rng(0)
    rows = helpers.clicks(100) | {"w": rng.zipf(1.5, 100).astype(float)}
    still = {"optimizer": {"name": "sgd", "learning_rate": 0}}
    sgd = {"name": "sgd", "learning_rate": 1}
    spec, batches = prepared(rows, Sum(), features={"weight": "w"}, embedding=still, optimizer=sgd)
    state = jctr.init(spec, jax.random.key(0))
    moves = [jctr.train_step(spec, state, batch)[0].params["bias"] for batch in batches]
    chances = [jax.nn.sigmoid(jctr.apply(spec, state, batch)) for batch in batches]
    whole = sum(np.asarray(p - b.labels) @ b.weights for p, b in zip(chances, batches, strict=True))
    assert len(batches) == 3
    assert -float(sum(moves)) * 48 / 100 == pytest.approx(whole / rows["w"].sum(), rel=1e-3)


def test_sown_losses_count_and_nothing_sown_is_kept():
    class Sowing(nn.Module):
        @nn.compact
        def __call__(self, features, *, train):
            weight = self.param("weight", nn.initializers.ones, ())
            self.variable("state", "pair", lambda: (0.0, 1.0))
            self.sow("losses", "pull", 3 * weight**2)
            self.sow("notes", "seen", features.flat)
            self.sow("state", "seen", features.flat)
            return 0 * features.flat.sum(axis=1)

    spec, (batch, *_) = prepared(module=Sowing(), optimizer={"name": "sgd", "learning_rate": 0.1})
    before = jctr.init(spec, jax.random.key(0))
    after, info = jctr.train_step(spec, before, batch)
    assert before.collections == after.collections == {"state": {"pair": (0.0, 1.0)}}
    assert info.loss == pytest.approx(3 + np.log(2), abs=0.02)
    assert after.params["weight"] == pytest.approx(0.4)


@pytest.mark.parametrize("fields", helpers.sampled(40, 300, usual=[40]))
def test_no_early_step_explodes(fields):
    rng = np.random.default_rng(1)
    rows = {f"f{n}_id": rng.zipf(1.4, 6000) % 50 for n in range(fields)}
    config = {"features": {"label": "click"}, "mesh": {"local": 1}, "train": {"batch_size": 1024}}
    spec, data = jctr.prepare(config, train=rows | {"click": rng.random(6000) < 0.1})
    _, infos = helpers.trained(spec, [b for n in range(4) for b in data.batches("train", epoch=n)])
    entropy = -0.1 * np.log(0.1) - 0.9 * np.log(0.9)
    assert max(info.loss for info in infos) < 1.3 * entropy
