import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn.metrics

import jctr
from jctr.training.storage import snapshot
from tests import helpers

VALID = helpers.clicks(101, seed=1)
FAST = {"optimizer": {"learning_rate": 0.03}, "embedding": {"optimizer": {"learning_rate": 0.3}}}


@pytest.fixture(scope="module")
def run():
    config = helpers.config(train={"epochs": 40, "monitor": "auc", "patience": 2}, **FAST)
    return jctr.fit(config, train=helpers.clicks(), valid=VALID, test=helpers.clicks(70, seed=2))


def test_it_stops_early_and_keeps_the_best_model(run):
    scores = [record["valid"]["auc"] for record in run.history]
    assert len(scores) == np.argmax(scores) + 3 < 40
    assert run.evaluate(VALID) == run.metrics["valid"]
    assert run.metrics["valid"]["auc"] == max(scores) > 0.65
    assert run.metrics["test"]["rows"] == 70


def test_each_row_counts_once_although_the_last_batch_is_padded(run):
    chances, metrics = run.predict(VALID), run.metrics["valid"]
    assert chances.shape == (101,)
    assert metrics["auc"] == pytest.approx(sklearn.metrics.roc_auc_score(VALID["click"], chances))
    assert metrics["logloss"] == pytest.approx(sklearn.metrics.log_loss(VALID["click"], chances))


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_predict_takes_any_table_and_needs_no_label(run, kind):
    rows = kind({name: column for name, column in VALID.items() if name != "click"})
    np.testing.assert_array_equal(run.predict(rows), run.predict(VALID))


def test_unseen_ids_get_the_rare_row_are_counted_and_change_nothing(run):
    before = snapshot.take(run.spec, run.state)
    rows = {"click": [0, 1, 0, 1, 0], "user": [1] * 5, "price": [3.0] * 5}
    rows["item"] = ["14", "104", "-1", "new", "3"]
    chances = run.predict(rows)
    assert len(set(chances[:4])) == 1
    assert chances[4] != chances[0]
    assert run.evaluate(rows)["unseen"] == {"item": 4}
    helpers.assert_same_arrays(snapshot.take(run.spec, run.state), before)


def test_one_class_leaves_auc_undefined_and_training_goes_on():
    rows, settings = VALID | {"click": np.zeros(101, int)}, helpers.config(train={"monitor": "auc"})
    run = jctr.fit(settings, train=helpers.clicks(), valid=rows)
    assert run.metrics["valid"]["auc"] is None
    assert run.metrics["valid"]["logloss"] == min(r["valid"]["logloss"] for r in run.history)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"click": np.zeros(200, int)}, "no training row that has a weight is a click"),
        ({"w": helpers.clicks()["click"]}, "every training row that has a weight is a click"),
        ({"w": np.zeros(200)}, "'w' gives no training row any weight"),
    ],
)
def test_rows_with_nothing_to_learn_are_refused(changes, message):
    rows = helpers.clicks() | {"w": np.ones(200)} | changes
    with pytest.raises(jctr.Error, match=message):
        jctr.fit(helpers.config(features={"weight": "w"}), train=rows)


def test_a_plateau_lowers_the_learning_rate():
    config = helpers.config(train={"epochs": 40, "patience": 3}, **FAST)
    plateau = {"optimizer.schedule.plateau.factor": 0.5}
    history = jctr.fit(config, train=helpers.clicks(), valid=VALID, overrides=plateau).history
    rates = [record["learning_rate"] for record in history]
    assert rates[0] == pytest.approx(0.03)
    assert rates[-3:] == pytest.approx([rates[-3], rates[-3] / 2, rates[-3] / 4])


def test_a_loop_of_ones_own_gives_the_model_of_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config, rows = helpers.config(train={"calibrate": False}, **FAST), helpers.clicks()
    spec, data = jctr.prepare(config, train=rows)
    state, _ = helpers.trained(spec, [b for n in (0, 1) for b in data.batches("train", epoch=n)])
    own = jctr.Run.from_state(spec, data, state).predict(VALID)
    np.testing.assert_array_equal(own, jctr.fit(config, train=rows).predict(VALID))
    assert not list(tmp_path.iterdir())


class Pairs(nn.Module):
    scale: float = 1.0

    @nn.compact
    def __call__(self, features, *, train):
        match = self.scale * (features["user"] * features["item"]).sum(axis=1)
        return match + nn.Dense(1)(features.flat)[:, 0]


def test_a_module_loss_and_optimizer_of_ones_own_plug_in():
    def squared_error(logits, labels):
        return (jax.nn.sigmoid(logits) - labels) ** 2

    run = jctr.fit(
        helpers.config(train={"epochs": 8}, **FAST),
        train=helpers.clicks(),
        model=Pairs(2.0),
        loss=squared_error,
        optimizer=optax.lion(0.01),
    )
    assert run.history[-1]["loss"] < 0.75 * run.history[0]["loss"] < 0.2
    assert (run.config.model.name, run.config.model.scale) == (f"{__name__}:Pairs", 2.0)


def test_columns_are_guessed_and_shown_as_yaml(capsys):
    rows = helpers.clicks()
    rows["user_id"], rows["hour"] = rows.pop("user"), rows.pop("item")
    rows["size"] = ["1.5", "2", "3", "-"] * 50
    _, data = jctr.prepare({"features": {"label": "click"}}, train=rows)
    features, shown = data.config.features, capsys.readouterr().err
    assert [(c.name, c.transform) for c in features.dense] == [
        ("price", "auto"),
        ("hour", "auto"),
    ]
    assert "categorical:\n  - {name: tags, separator: '|'}\n  - user_id\n  - size\n" in shown
    assert "'size' looks like numbers, but is read as ids because of '-'" in shown
    assert (data.rows("train"), data.rows("valid")) == (180, 20)


class Fuse(nn.Module):
    """Its logits stop being finite in the eighth step."""

    @nn.compact
    def __call__(self, features, *, train):
        calls = self.variable("counters", "calls", jnp.zeros, ())
        if train:
            calls.value += 1
        return nn.Dense(1)(features.flat)[:, 0] / (calls.value < 8)


def test_a_loss_that_is_not_finite_stops_the_run_and_leaves_the_last_checkpoint(tmp_path):
    with pytest.raises(jctr.Error, match=r"loss is (nan|inf) at step 8.*checkpoint, of step 5"):
        jctr.fit(helpers.write_job(tmp_path), model=Fuse())
    assert np.isfinite(jctr.load(tmp_path / "run", model=Fuse()).predict(VALID)).all()


def test_a_model_that_cannot_fit_is_refused_with_the_numbers():
    config = helpers.config(embedding={"ids": "hash", "rows": 10**9, "dim": 4096})
    with pytest.raises(jctr.Error, match=r"needs 59.6 TiB on each device.*lower `dim` or `rows`"):
        jctr.fit(config, train=helpers.clicks())


def test_importing_changes_no_setting_and_starts_no_device():
    program = (
        "import jax, flax.linen, optax; before = dict(jax.config.values)\n"
        "import jctr, jctr.cli\n"
        "assert all(jax.config.values[name] == value for name, value in before.items())\n"
        "assert not jax._src.xla_bridge.backends_are_initialized()"
    )
    assert helpers.python("-c", program).wait() == 0
