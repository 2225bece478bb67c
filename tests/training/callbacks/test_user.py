"""What `fit` offers a user: callbacks, metrics of their own, and silence."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import jctr
from tests import helpers

TRAIN, VALID = helpers.clicks(), pd.DataFrame(helpers.clicks(150, seed=1))


def fit(train=(), output=None, **options):
    settings = helpers.config(train={"epochs": 4, "patience": None} | dict(train), output=output)
    return jctr.fit(settings, train=TRAIN, valid=VALID, **options)


class Recording(jctr.Callback):
    def __init__(self):
        self.losses, self.records, self.runs = {}, [], []

    def on_step(self, step, info):
        assert step not in self.losses
        self.losses[step] = float(info.loss)
        return "a tracker's receipt"

    def on_evaluation(self, record):
        self.records.append(json.loads(json.dumps(record)))
        record["valid"].clear()

    def on_end(self, run):
        self.runs.append(run)


class StopAt(jctr.Callback):
    def __init__(self, step):
        self.step = step

    def on_step(self, step, info):
        return step == self.step


def test_a_callback_sees_every_step_each_line_of_the_history_and_the_run(tmp_path):
    run = fit(output=tmp_path, callbacks=[jctr.Callback(), seen := Recording()])
    lines = (tmp_path / "history.jsonl").read_text().splitlines()
    assert seen.records == list(map(json.loads, lines)) == list(run.history)
    assert (list(seen.losses), seen.runs) == (list(range(1, 21)), [run])
    by_epoch = np.reshape(list(seen.losses.values()), (4, 5)).mean(axis=1)
    assert by_epoch == pytest.approx([record["loss"] for record in run.history])


def test_true_from_an_evaluation_ends_the_run_there():
    class Enough(jctr.Callback):
        def on_evaluation(self, record):
            return np.float32(record["epoch"]) == 2

    run = fit(callbacks=[Enough(), seen := Recording()])
    assert [record["step"] for record in run.history] == [5, 10]
    assert (max(seen.losses), seen.runs) == (10, [run])


def test_a_run_ended_from_a_step_is_evaluated_and_resumes_as_if_unbroken(tmp_path):
    long = {"steps": 60, "eval_every": 30}
    ended = fit(long, tmp_path / "ended", callbacks=[StopAt(3), seen := Recording()])
    (record,) = ended.history
    assert 3 <= record["step"] == int(ended.state.step) == max(seen.losses) < 30
    assert ended.metrics["valid"] == record["valid"] == jctr.load(ended.folder).metrics["valid"]

    resumed, unbroken = fit(long, ended.folder), fit(long, tmp_path / "unbroken")
    helpers.assert_same_arrays(*(helpers.saved(run.folder, 60) for run in (resumed, unbroken)))


def test_own_metrics_are_recorded_wherever_the_others_are(capsys):
    own = {"brier": lambda y, p, weights: metrics.brier_score_loss(y, p, sample_weight=weights)}
    run = fit(metrics=own, test=VALID[:70])
    assert f"brier {run.history[0]['valid']['brier']:.4f}" in capsys.readouterr().err
    for split, rows in ("valid", VALID), ("test", VALID[:70]):
        want = metrics.brier_score_loss(rows["click"], run.predict(rows))
        assert run.metrics[split]["brier"] == pytest.approx(want)
        assert run.evaluate(rows, metrics=own)["brier"] == pytest.approx(want)


def test_early_stopping_follows_an_own_metric_and_passes_over_an_undefined_value():
    values = iter([-3.0, -2.0, np.nan, -2.5, 0.0])
    stopping = {"monitor": "mine", "patience": 2, "epochs": 9}
    run = fit(stopping, metrics={"mine": lambda *_: next(values)})
    assert (len(run.history), int(run.state.step), run.metrics["valid"]["mine"]) == (4, 10, -2.0)


def test_a_finished_run_gets_a_metric_that_is_new(tmp_path):
    fit(output=tmp_path)
    run = fit(output=tmp_path, metrics={"clicks": lambda y, p, w: y.sum()})
    assert run.metrics["valid"]["clicks"] == VALID["click"].sum()


@pytest.mark.parametrize("monitor", ["pr_auc", "grouped_auc", "normalized_entropy"])
def test_the_best_model_is_the_monitors(monitor):
    run = fit({"monitor": monitor, "group": "item"}, overrides={"optimizer.learning_rate": 0.1})
    values = [record["valid"][monitor] for record in run.history]
    best = min(values) if monitor == "normalized_entropy" else max(values)
    assert len(set(values)) > 1
    assert run.evaluate(VALID, group="item")[monitor] == pytest.approx(best)


def test_without_verbose_only_warnings_are_printed(capsys):
    fit(verbose=False)
    assert capsys.readouterr() == ("", "")
    leaky = helpers.config(features={"categorical": ["user", "copy"]})
    jctr.fit(leaky, train=TRAIN | {"copy": TRAIN["click"]}, verbose=False)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("warning: ") and "'copy'" in line
    fit()
    assert "epoch 1 " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"callbacks": [Recording]}, "instances of subclasses of jctr.Callback"),
        ({"callbacks": Recording()}, "Give a list"),
        ({"metrics": [len]}, "Give functions by name"),
        ({"metrics": {"auc": len}}, "has its own metric 'auc'"),
        ({"metrics": {"mae": len}}, "has its own metric 'mae'"),
        ({"train": {"monitor": "mime"}, "metrics": {"mine": len}}, "Did you mean 'mine'"),
        ({"train": {"monitor": "grouped_auc"}}, "train.group=user"),
        ({"train": {"group": "usr"}}, "Did you mean 'user'"),
    ],
)
def test_a_mistake_is_named_before_any_training(options, message, tmp_path):
    with pytest.raises(jctr.Error, match=message):
        fit(output=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
