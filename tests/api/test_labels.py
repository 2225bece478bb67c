"""Several labels, from a config to an export."""

import functools
import json

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import jctr
from jctr.cli import score
from jctr.training.storage import snapshot
from tests import helpers

NAMES = ["click", "buy", "minutes", "like"]
LABELS = [
    "click",
    {"name": "buy", "given": "click"},
    {"name": "minutes", "task": "regression", "weight": 0.1},
    {"name": "like", "positive": "up"},
]


def log(rows=400, seed=0):
    frame, rng = pd.DataFrame(helpers.clicks(rows, seed=seed)), np.random.default_rng(seed + 9)
    buy = rng.random(rows) < np.where(frame["item"] % 2, 0.7, 0.2)
    like = np.where(rng.random(rows) < np.where(frame["user"] % 2, 0.8, 0.2), "up", "down")
    return frame.assign(
        buy=pd.Series(buy * 1.0).where(frame["click"] == 1),
        minutes=(0.3 + frame["item"] / 25 + rng.normal(0, 0.02, rows)).mask(rng.random(rows) < 0.2),
        like=pd.Series(like).mask(rng.random(rows) < 0.3),
    )


def config(label=LABELS, **sections):
    return helpers.config(features={"label": label}, **sections)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = config(
        output=str(tmp_path_factory.mktemp("run")),
        train={"epochs": 12, "group": "item"},
        optimizer={"learning_rate": 0.02},
    )
    return jctr.fit(settings, train=log(1500), valid=log(500, 1), verbose=False)


def test_each_label_is_learned_and_measured_as_scikit_learn_does(run):
    rows = log(3000, 2)
    found, predicted = run.evaluate(rows), dict(zip(NAMES, run.predict(rows).T, strict=True))
    truths = rows.assign(buy=rows["buy"].fillna(0), like=rows["like"].map({"up": 1, "down": 0}))
    assert list(found["labels"]) == NAMES
    assert found.items() >= found["labels"]["click"].items()
    for name, own in found["labels"].items():
        pair = truths[name].dropna(), predicted[name][truths[name].notna()]
        assert own["rows"] == len(pair[0])
        if name == "minutes":
            assert own["rmse"] == pytest.approx(metrics.root_mean_squared_error(*pair))
            assert own["mae"] == pytest.approx(metrics.mean_absolute_error(*pair))
            assert own["r2"] == pytest.approx(metrics.r2_score(*pair)) and own["r2"] > 0.8
        else:
            assert own["logloss"] == pytest.approx(metrics.log_loss(*pair))
            assert own["auc"] == pytest.approx(metrics.roc_auc_score(*pair)) and own["auc"] > 0.7
    assert (predicted["buy"] <= predicted["click"]).all()
    losses = [own.get("logloss", 0) for own in found["labels"].values()]
    squared = (found["labels"]["minutes"]["rmse"] / log(1500)["minutes"].std(ddof=0)) ** 2
    assert found["combined_loss"] == pytest.approx(sum(losses) + 0.1 * squared / 2)


def test_the_best_step_is_that_of_all_labels_together(run):
    valid = [record["valid"] for record in run.history]
    assert run.metrics["valid"] == min(valid, key=lambda own: own["combined_loss"])
    assert run.metrics["valid"]["labels"]["like"]["groups"] == 11


@pytest.mark.parametrize("form", helpers.sampled("jax", "tensorflow", usual=["jax"]))
def test_a_folder_an_export_and_a_file_give_the_runs_scores(run, tmp_path, form):
    if form == "tensorflow":
        pytest.importorskip("tensorflow")
    rows = log(seed=2).drop(columns=NAMES)
    want, exported = run.predict(rows), jctr.load(run.export(tmp_path / "model", format=form))
    for model in jctr.load(run.folder, overrides={"mesh": {"nodes": 2, "local": 2}}), exported:
        np.testing.assert_allclose(model.predict(rows), want, rtol=1e-5)
        assert model.predict([]).shape == (0, 4)
    for _ in range(2):  # the second time replaces the first
        exported.write_predictions(rows, tmp_path / "out.csv", keep="user")
    written = pd.read_csv(tmp_path / "out.csv").drop(columns="user")
    kinds = "probability", "probability", "prediction", "probability"
    assert list(written) == [f"{kind}_{name}" for kind, name in zip(kinds, NAMES, strict=True)]
    np.testing.assert_allclose(written, want, rtol=1e-5)


def test_slices_plots_and_importance_know_each_label(run, tmp_path, capsys):
    rows, own = log(seed=2), {"count": lambda labels, *_: len(labels)}
    (first, *_) = run.evaluate(rows, by="item", metrics=own)["slices"]
    alone = run.evaluate(rows[rows["item"] == int(first["value"])], metrics=own)["labels"]
    for name in NAMES:
        assert first["labels"][name] == pytest.approx(alone[name], rel=1e-5)
    assert alone["like"]["count"] == alone["like"]["rows"] and "count" not in alone["minutes"]

    def legend(ax):
        return [text.get_text().partition(",")[0] for text in ax.get_legend().get_texts()]

    assert legend(run.plot_roc(rows)) == ["click", "buy", "like"]
    assert legend(run.plot_calibration(rows, target="minutes")) == ["minutes"]
    assert legend(run.plot_curves()[1]) == NAMES
    assert "valid, minutes" in run._repr_html_()
    for target, column in ("minutes", "item"), ("like", "user"):
        table = run.importance(rows, repeats=2, target=target)
        assert run.plot_importance(table).get_yticklabels()[0].get_text() == column
    with pytest.raises(jctr.Error, match="no label 'likes'"):
        run.plot_roc(rows, target="likes")

    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    score.evaluate(run.folder, str(path), ["mesh.local=1"], by="item")
    assert "minutes  RMSE" in (said := capsys.readouterr().out) and "\nlike:\n" in said


def test_a_finished_run_is_found_from_a_config_that_only_names_its_labels(run):
    settings = {"features": {"label": NAMES}, "output": run.folder, "mesh": {"local": 1}}
    again = jctr.fit(settings, train=log(1500), valid=log(500, 1), verbose=False)
    assert json.dumps(again.metrics) == json.dumps(run.metrics)


@pytest.mark.slow
def test_a_warm_start_keeps_each_labels_tower_and_scale(run):
    rows = log(1500, 3).assign(minutes=lambda own: own["minutes"] + 2 * (own.index == 0))
    train = {"warm_start": run.folder, "score_first": True, "epochs": 1}
    settings = {"train": train, "mesh": {"local": 1}, "optimizer": {"learning_rate": 0.0}}
    settings["embedding"] = {"rate_scale": 1e-9}
    warm = jctr.fit(settings, train=rows, valid=log(500, 1), verbose=False)
    assert warm.spec.heads == run.spec.heads
    assert warm.metrics["before"]["labels"] == run.evaluate(rows)["labels"]
    for name, own in run.metrics["valid"]["labels"].items():
        key = "r2" if name == "minutes" else "auc"
        assert warm.metrics["valid"]["labels"][name][key] == pytest.approx(own[key], abs=0.02)
    with pytest.raises(jctr.Error, match="'like' was number 4"):
        jctr.fit(settings | {"features": {"label": ["click", "like"]}}, train=rows)


@pytest.mark.slow
def test_a_warm_start_may_drop_and_add_labels(run, tmp_path):
    def warm(folder, label, **own):
        settings = {"train": {"warm_start": folder, "epochs": 1}, "mesh": {"local": 1}, **own}
        return jctr.fit(settings | {"features": {"label": label}}, train=log(), valid=log(500, 1))

    one = warm(run.folder, "click", output=tmp_path)
    assert (one.config.train.monitor, one.predict(log()).shape) == ("logloss", (400,))
    assert one.metrics["valid"]["auc"] > 0.7
    spec, data = jctr.prepare(
        {"train": {"warm_start": tmp_path}, "features": {"label": LABELS}}, train=log()
    )
    assert (data.config.train.monitor, len(spec.heads)) == ("combined_loss", 4)


@pytest.mark.exhaustive
def test_a_mesh_gives_one_devices_weights():
    def trained(**mesh):
        settings = config(mesh=mesh, optimizer="sgd", embedding={"placement": "rows"})
        spec, data = jctr.prepare(settings, train=log(200))
        return snapshot.take(spec, helpers.trained(spec, data.batches("train"))[0])

    helpers.assert_same_arrays(trained(nodes=2, local=2), trained(), rtol=0, atol=1e-5)


class Own(nn.Module):
    outputs: int

    def setup(self):
        self.norm, self.out = nn.BatchNorm(), nn.Dense(self.outputs)

    def __call__(self, features, *, train):
        assert list(features.labels) == NAMES
        return self.out(self.norm(features.sequence("tags")[0][:, 0], not train))


@functools.cache
def prepared():
    tags = {"name": "tags", "separator": "|", "pooling": "recent"}
    overrides = {"features.categorical": ["user", "item", tags], "precision.compute": "bfloat16"}
    return jctr.prepare(config(), train=log(), overrides=overrides)[1]


def shapes(**own):
    data = prepared()
    spec, _ = jctr.prepare(data.config, train=log(), **own)
    state, batch = jctr.init.eval_shape(spec, jax.random.key(0)), next(data.batches("train"))
    return state.params, jctr.apply.eval_shape(spec, state, batch).shape


@pytest.mark.parametrize("name", helpers.MODELS)
def test_every_model_has_a_tower_for_each_label(name):
    params, shape = shapes(overrides={"model": helpers.small_model(name)})
    assert shape == (48, 4) and params.keys() >= {f"tower_{label}" for label in NAMES[1:]}


def test_a_model_of_ones_own_gives_one_output_or_all():
    assert shapes(model=Own(4))[0].keys() == {"norm", "out", "pool_tags"}
    params, shape = shapes(model=Own(1))
    assert (shape, params["tower_like"]["out"]) == ((48, 4), params["out"])
    with pytest.raises(jctr.Error, match=r"one for each label, as \[batch, 4\]"):
        shapes(model=Own(2))


@pytest.mark.slow
def test_a_regression_may_be_the_only_label(tmp_path):
    rows, label = log(1500).dropna(subset="minutes"), {"name": "minutes", "task": "regression"}
    rows = rows.assign(minutes=rows["minutes"] * -1e6)
    settings = config(label, data={"holdout": 0.2}, train={"epochs": 8}, model="mmoe")
    run = jctr.fit(settings, train=rows)
    assert run.config.train.monitor == "rmse" and run.metrics["valid"]["r2"] > 0.9
    assert run.predict(rows).mean() == pytest.approx(rows["minutes"].mean(), rel=0.01)
    run.write_predictions(rows, tmp_path / "out.csv")
    assert list(pd.read_csv(tmp_path / "out.csv")) == ["prediction"]
    assert "R2" in run._repr_html_()


@pytest.mark.slow
@pytest.mark.parametrize("calibrate", helpers.sampled(True, False, usual=[False]))
def test_every_label_is_calibrated_despite_sampling_and_unknown_conversions(calibrate):
    def drawn(rows, seed):
        frame, chance = log(rows, seed), np.random.default_rng(seed + 20).random((2, rows))
        like = np.where(chance[0] < np.where(frame["click"], 0.8, 0.1), "up", "down")
        minutes = 5 + 50 * frame["click"] * chance[0]
        return frame.assign(like=like, minutes=minutes, buy=frame["buy"].mask(chance[1] < 0.5))

    train, whole = drawn(20_000, 0), drawn(20_000, 1)
    settings = config(
        data={"negative_sampling": 0.2, "holdout": 0.1},
        train={"batch_size": 128, "epochs": 6, "calibrate": calibrate},
    )
    run = jctr.fit(settings, train=train[(train["click"] == 1) | (train.index % 5 == 0)])
    truths = [
        whole["click"],
        log(20_000, 1)["buy"].fillna(0),
        whole["minutes"],
        whole["like"] == "up",
    ]
    np.testing.assert_allclose(run.predict(whole).mean(axis=0), np.mean(truths, axis=1), rtol=0.06)
    for found in run.metrics["valid"], run.evaluate(whole):
        ratios = [own["calibration"] for own in found["labels"].values()]
        np.testing.assert_allclose(ratios, 1, atol=0.1)


@pytest.mark.slow
def test_compare_has_a_row_for_each_label():
    models = {"still": {"optimizer.learning_rate": 0, "embedding.rate_scale": 1e-9}, "moving": {}}
    settings = config(LABELS[2:], train={"epochs": 8}, optimizer={"learning_rate": 0.02})
    found = jctr.compare(settings, models, train=log(1500), valid=log(500, 1), seeds=2)
    table = found.table.to_pandas()
    assert table["label"].tolist() == ["minutes", "minutes", "like", "like"]
    assert table["verdict"][:3].tolist() == ["baseline", "better", "baseline"]
    assert table["mse"].notna().tolist() == table["auc"].isna().tolist() == [1, 1, 0, 0]
    assert "MSE" in repr(found) and "like" in found._repr_html_()


@pytest.mark.slow
def test_an_ensemble_scores_the_mean_of_its_members_for_each_label():
    pytest.importorskip("optuna")
    settings = config(LABELS[2:], train={"monitor": "labels.like.auc", "epochs": 4})
    data, space = {"train": log(1500), "valid": log(500, 1)}, {"train.seed": [0]}
    tuned = jctr.tune(settings, **data, trials=2, ensemble=2, space=space, verbose=False)
    alone = jctr.fit(settings, **data, verbose=False)
    assert tuned.spec.members == 2
    np.testing.assert_allclose(tuned.predict(log()), alone.predict(log()), rtol=1e-4)
    best = max(record["valid"]["labels"]["like"]["auc"] for record in alone.history)
    assert tuned.trials["score"].to_pylist() == pytest.approx([best] * 2)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"features.label": []}, "from 1 to 256 labels"),
        ({"features.label": ["click", "click"]}, "'click' is listed 2 times"),
        ({"features.label.buy.given": "minutes"}, "not a label of two classes"),
        ({"features.label.click.given": "buy"}, "given itself"),
        ({"features.label.like.task": "regression"}, r"label\[3\]: give only one of"),
        ({"features.label.like.weight": -1}, r"features.label\[3\].weight is -1"),
        ({"features.label.like.given": "click"}, "'up' is in a row without 'click'"),
        ({"features.label": LABELS[2:], "data.negative_sampling": 0.5}, "must be binary"),
        ({"features.label": LABELS[2]}, "a missing value is not a regression's label"),
        ({"train.monitor": "labels.minutes.auc"}, "no such metric"),
        ({"features.label": ["click", "never"]}, "'never', no training row is a click"),
        ({"features.label": ["click", "empty"]}, "'empty', no training row has a label"),
        ({"features.label.minutes.name": "never"}, "needs values that differ"),
        ({"features.dense": ["MINUTES"]}, "is the label"),
    ],
)
def test_labels_that_cannot_be_learned_are_refused(overrides, message):
    with pytest.raises(jctr.Error, match=message):
        jctr.fit(config(), train=log().assign(never=0, empty=None), overrides=overrides)
