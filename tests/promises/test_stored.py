"""What a release stored still opens. The fixtures are of synthetic rows, and are never remade."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jctr
from jctr import kv

VERSION_1, VERSION_2 = (Path(__file__).with_name(f"version_{n}") for n in (1, 2))
MODELS = [version / name for version in (VERSION_1, VERSION_2) for name in ("export", "run")]


@pytest.mark.parametrize(
    "folder", [*MODELS, VERSION_2 / "ensemble"], ids=lambda path: "/".join(path.parts[-2:])
)
def test_a_model_scores_as_it_did(folder):
    rows = folder.with_name(f"{folder.name}_scores.csv")
    model = jctr.load(folder, overrides={} if folder.name == "export" else {"mesh.local": 1})
    want = pd.read_csv(rows).filter(regex="^probability|^prediction").squeeze()
    np.testing.assert_allclose(model.predict(rows), want, rtol=1e-6 * (want.ndim > 1), atol=1e-6)


@pytest.mark.parametrize("name", ["export", "run"])
def test_version_1_takes_a_point_as_the_decimal_mark(name, tmp_path):
    rows = pd.read_csv(VERSION_1 / "run_scores.csv", dtype=str).assign(price="3.163")
    rows.to_csv(tmp_path / "rows.csv", sep=";", index=False)
    model = jctr.load(VERSION_1 / name, overrides={"mesh.local": 1} if name == "run" else {})
    np.testing.assert_array_equal(
        model.predict(tmp_path / "rows.csv"), model.predict(rows.assign(price=3.163))
    )


def test_a_graph_with_two_labels_and_attention_scores_as_it_did():
    """Its export only ever scored the first."""
    rows = VERSION_1 / "two_labels" / "scores.csv"
    run = jctr.load(rows.with_name("run"), overrides={"mesh.local": 1})
    exported = jctr.load(rows.with_name("export"))
    for scores in run.predict(rows)[:, 0], exported.predict(rows):
        np.testing.assert_allclose(scores, pd.read_csv(rows)["probability"], atol=1e-6)
    found = run.evaluate(rows)["labels"]
    assert found["click"]["logloss"] == pytest.approx(exported.evaluate(rows)["logloss"])
    assert found["cheap"]["rows"] == 41


def test_a_run_resumes_as_it_did(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(VERSION_1, tmp_path / "copy"))
    last = jctr.fit("job.yaml", overrides={"train.epochs": 3}).history[-1]
    assert (last["step"], last["ids"]["user"]["size"]) == (9, 14)
    assert (last["loss"], last["valid"]["logloss"]) == pytest.approx((0.602077, 0.711839), abs=1e-5)


def test_a_hugectr_run_resumes_as_it_did(tmp_path, monkeypatch, command):
    """Its Adam has a large epsilon. Batch norm leaves a bias no gradient but rounding, which a
    small one would turn into whole steps that differ from CPU to CPU."""
    monkeypatch.chdir(shutil.copytree(VERSION_1 / "hugectr", tmp_path / "copy"))
    assert command("train", "job.json", "output=run", "solver.max_iter=14")[0] == 0
    last = pd.read_json("run/history.jsonl", lines=True).iloc[-1]
    assert (last["loss"], last["valid"]["logloss"]) == pytest.approx((0.726671, 0.789917), abs=1e-5)


def test_a_run_of_two_devices_and_three_labels_resumes_as_it_did(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(VERSION_2, tmp_path / "copy"))
    last = jctr.fit("job.yaml", overrides={"train.epochs": 3, "mesh.local": 1}).history[-1]
    assert (last["step"], last["ids"]["user"]["size"]) == (15, 12)
    losses = last["loss"], last["valid"]["combined_loss"]
    assert losses == pytest.approx((1.369970, 1.170458), abs=1e-4)


def test_a_hash_table_holds_what_it_did():
    """Its format is the same in version 2."""
    table, keys = kv.load(VERSION_1 / "table.kv"), np.array([0, -1, 2**40])
    assert (table.capacity, table.strategy, int(kv.size(table))) == (128, "customized", 3)
    np.testing.assert_array_equal(kv.find(table, keys)[0], [[1, 2], [3, 4], [5, 6]])
    np.testing.assert_array_equal(np.asarray(kv.find_scores(table, keys)[0]), [7, 8, 2**50])


def test_a_run_is_started_from_with_its_own_scores():
    rows = VERSION_1 / "train.csv"
    settings = {
        "train": {"warm_start": VERSION_1 / "run", "score_first": True},
        "mesh": {"local": 1},
    }
    run = jctr.fit(settings, train=rows)
    assert run.metrics["before"] == jctr.load(
        VERSION_1 / "run", overrides={"mesh.local": 1}
    ).evaluate(rows)
    assert run.history[0]["loss"] == pytest.approx(run.metrics["before"]["logloss"], abs=0.05)
