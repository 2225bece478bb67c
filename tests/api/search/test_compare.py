import numpy as np
import pytest

import jctr
from jctr.api import plan
from tests import helpers
from tests.serving import cases

ROWS = {"train": helpers.clicks(1500), "test": helpers.clicks(600, seed=1)}


@pytest.mark.slow
def test_each_cell_is_what_fit_gives_on_one_encoding(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    config = cases.config(train={"epochs": 2, "seed": 5}, data={"holdout": 0.2})
    idle = {"optimizer.learning_rate": 1e-9, "embedding.optimizer": None, "embedding.dim": 2}
    models = {"deepfm": {}, "same": {}, "<b>idle</b>": idle, "own": cases.Own(), "dcn": "dcn"}
    fitted, fit = [], plan.fit
    monkeypatch.setattr(plan, "fit", lambda *arguments: fitted.append(1) or fit(*arguments))
    found = jctr.compare(config, models, **ROWS, seeds=6, overrides={"output": "unused"})
    assert (len(fitted), list(tmp_path.iterdir()), found.split) == (1, [], "test")

    rows = {row["model"]: row for row in found.table.to_pylist()}
    for name, model in ("deepfm", None), ("own", cases.Own()):
        runs = [jctr.fit(config, **ROWS, model=model, overrides={"train.seed": s}) for s in (5, 8)]
        for metric in "auc", "logloss":
            want = [run.metrics["test"][metric] for run in runs]
            assert rows[name][f"{metric}_by_seed"][::3] == pytest.approx(want, abs=1e-6)
    assert [row["verdict"] for row in rows.values()][:3] == ["baseline", "unclear", "worse"]
    gain = np.mean(rows["dcn"]["auc_by_seed"]) - np.mean(rows["deepfm"]["auc_by_seed"])
    assert rows["dcn"]["auc_difference"] == pytest.approx(gain)
    assert rows["dcn"]["auc_low"] < gain < rows["dcn"]["auc_high"]

    assert f"{gain:+.4f} [" in repr(found).splitlines()[5]
    assert "&lt;b&gt;idle" in found._repr_html_()
    assert "<b>" not in found._repr_html_()


@pytest.mark.slow
def test_without_test_rows_it_scores_the_holdout_with_its_negatives_restored():
    config = cases.config(data={"holdout": 0.3, "negative_sampling": 0.5})
    found = jctr.compare(config, {"a": {}, "b": {}}, train=ROWS["train"], seeds=2)
    want = jctr.fit(config, train=ROWS["train"]).metrics["valid"]["logloss"]
    assert found.table["logloss_by_seed"][0].as_py()[0] == pytest.approx(want, abs=1e-6)
    assert "valid split, which also chose" in repr(found)


@pytest.mark.slow
def test_a_column_can_be_ablated_and_ids_can_change():
    changes = {"no user": {"features.ignore": "user"}, "hashed": {"embedding.ids": "hash"}}
    config = helpers.config(features={"crosses": [["user", "item"]]}, train={"epochs": 3})
    rows = {"train": helpers.clicks(1000), "test": helpers.clicks(2000, seed=1)}
    found = jctr.compare(config, {"all": {}} | changes, **rows, seeds=3).table
    without = {"features.categorical": ["item"], "features.crosses": []}
    for at, overrides in enumerate([without, changes["hashed"]], 1):
        want = jctr.fit(config, **rows, overrides=overrides).metrics["test"]["auc"]
        assert found["auc_by_seed"][at].as_py()[0] == pytest.approx(want, abs=1e-6)
    assert found["auc_difference"][1].as_py() < 0


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (["dcn"], {}, "two or more"),
        ("dcn", {}, "two or more"),
        (["dcn", "dlrn"], {}, "Did you mean 'dlrm'"),
        (["dcn", "dlrm"], {"seeds": 1}, "2 or more"),
        (["dcn", "dlrm"], {"confidence": 95}, "such as 0.95"),
        (["dcn", "dlrm"], {"test": None}, "no rows to compare on"),
        ({"a": {}, "b": {"data.holdout": 0.5}}, {}, "'b' changes `data`"),
        ({"a": {}, "b": {"features.label": "user"}}, {}, "'user' is listed 2 times"),
    ],
)
def test_a_mistake_is_named_before_any_training(capsys, models, options, message):
    with pytest.raises(jctr.Error, match=message):
        jctr.compare(cases.config(), models, **ROWS | options)
    assert "seed" not in capsys.readouterr().err
