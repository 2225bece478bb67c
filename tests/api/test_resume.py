"""A run's folder: resuming it, refusing to, and opening it on other meshes."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import jctr
from jctr.checkpoint import storage
from jctr.training.storage import checkpoints, snapshot
from tests import helpers

EVERYTHING = {
    "features": {"categorical": ["user", "item", {"name": "tags", "separator": "|"}]},
    "model": {"name": "deepfm", "hidden": [8], "dropout": 0.2, "batch_norm": True},
    "embedding": {"optimizer": "adam"},
    "optimizer": {"schedule": {"warmup_steps": 4, "decay": "cosine", "decay_steps": 20}},
    "train": {"steps": 20, "eval_every": 4, "patience": None},
}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    job = helpers.write_job(tmp_path_factory.mktemp("unbroken"), **EVERYTHING)
    return job, jctr.fit(job)


@pytest.fixture
def copy(unbroken, tmp_path):
    return shutil.copytree(unbroken[1].folder, tmp_path / "run")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_ten_steps_and_ten_more_in_a_new_process_give_the_same_bits(unbroken, tmp_path):
    job, whole = unbroken
    jctr.fit(job, overrides={"output": tmp_path, "train.steps": 10})
    assert helpers.python("-m", "jctr.train", job, f"output={tmp_path}").wait() == 0
    helpers.assert_same_arrays(helpers.saved(tmp_path, 20), helpers.saved(whole.folder, 20))
    assert jctr.load(tmp_path).metrics == whole.metrics


def test_the_folder_holds_what_is_promised(unbroken):
    job, run = unbroken
    assert json.loads((run.folder / "metrics.json").read_text()) == run.metrics
    history = (run.folder / "history.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in history] == [4, 8, 12, 16, 20]
    assert jctr.prepare(run.folder / "config.yaml")[0] == run.spec
    rows = job.with_name("test.csv")
    opened = jctr.load(run.folder, overrides={"mesh.local": 1})
    np.testing.assert_array_equal(opened.predict(rows), run.predict(rows))


def test_a_finished_run_says_so_and_changes_nothing(unbroken, copy, capsys):
    before = contents(copy)
    assert jctr.fit(unbroken[0], overrides={"output": copy}).metrics == unbroken[1].metrics
    assert "already finished" in capsys.readouterr().err
    assert contents(copy) == before


def test_another_run_lists_the_differences_and_touches_nothing(unbroken, copy):
    before, other = contents(copy), pd.DataFrame(helpers.clicks(seed=9))
    with pytest.raises(jctr.Error, match=r"dim was 4 and is now 2\n  data.train has other"):
        jctr.fit(unbroken[0], train=other, overrides={"output": copy, "embedding.dim": 2})
    assert contents(copy) == before


def test_overwrite_starts_afresh_and_keeps_the_users_files(unbroken, copy):
    (copy / "checkpoints").rename(elsewhere := copy.with_name("elsewhere"))
    (copy / "checkpoints").symlink_to(elsewhere)
    for folder in copy, elsewhere:
        (folder / "notes.txt").write_text("mine")
    jctr.fit(unbroken[0], overrides={"output": copy, "train.steps": 4, "overwrite": True})
    assert sorted(path.name for path in elsewhere.iterdir()) == ["4", "notes.txt"]
    assert (copy / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("split", ["valid", "test"])
def test_a_bad_cell_in_other_data_is_met_before_anything_is_replaced(unbroken, copy, split):
    before, rows = contents(copy), helpers.clicks() | {"price": ["1"] * 199 + ["12 EUR"]}
    with pytest.raises(jctr.Error, match=f"the {split} table, row 200"):
        jctr.fit(unbroken[0], **{split: rows}, overrides={"output": copy, "overwrite": True})
    assert contents(copy) == before


def test_a_finished_run_keeps_its_scores_and_works_out_those_it_lacks(unbroken, copy):
    job, run = unbroken
    assert jctr.fit(job, overrides={"output": copy, "data.test": None}).metrics == run.metrics
    (copy / "metrics.json").unlink()
    assert jctr.fit(job, overrides={"output": copy}).metrics == run.metrics


def test_the_latest_checkpoint_stands_in_for_a_best_one_that_is_gone(tmp_path, capsys):
    rows, optimizer = helpers.clicks(), {"learning_rate": 0.05}
    opposite = rows | {"click": 1 - rows["click"]}
    settings = helpers.config(train={"calibrate": False}, optimizer=optimizer, output=tmp_path)
    run = jctr.fit(settings, train=rows, valid=opposite)
    assert run.state.step == 5
    shutil.rmtree(tmp_path / "checkpoints" / "5")
    opened = jctr.load(tmp_path, overrides={"mesh.local": 1})
    assert (opened.state.step, opened.metrics) == (10, {})
    assert "is gone. That of step 10 takes its place" in capsys.readouterr().err
    again = jctr.fit(settings, train=rows, valid=opposite)
    assert again.metrics["valid"] == run.history[-1]["valid"]
    assert (
        jctr.fit(settings, train=rows, valid=opposite, overrides={"train.epochs": 3}).state.step
        == 15
    )


@pytest.mark.parametrize("key", ["features.weight", "features.label", "embedding.min_count"])
def test_an_override_of_the_fitted_encoding_is_refused(unbroken, key):
    with pytest.raises(jctr.Error, match=f"so {key} can't change"):
        jctr.load(unbroken[1].folder, overrides={key: "2"})


def test_a_tilde_is_the_home_folder(unbroken, copy, monkeypatch):
    monkeypatch.setenv("HOME", str(copy.parent))
    assert jctr.fit(unbroken[0], overrides={"output": "~/run/"}).folder == copy
    assert jctr.load("~/run").folder == copy


def test_a_folder_that_jctr_did_not_write_is_left_alone(unbroken, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(jctr.Error, match="jctr didn't write"):
        jctr.fit(unbroken[0], overrides={"output": tmp_path, "overwrite": True})


def rewrite(folder, keep=lambda path: True, **changes):
    for checkpoint in list((folder / "checkpoints").iterdir()):
        document = storage.read_document(checkpoint)
        arrays = snapshot.copied(storage.read_arrays(checkpoint, keep))
        shutil.rmtree(checkpoint)
        storage.save(checkpoint, arrays, document | changes)


def test_a_checkpoint_that_lacks_a_table_is_refused_by_name(copy):
    rewrite(copy, lambda path: path[:3] != ("tables", "embedding", "item"))
    with pytest.raises(jctr.Error, match="lacks the embedding table 'item'"):
        jctr.load(copy)


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_checkpoint_is_named(copy, damage):
    # Orbax packs an array this large as it is, where the test can find it.
    weights, folder = np.arange(2000, dtype=np.float32), copy / "checkpoints" / "20"
    arrays, document = helpers.saved(copy, 20), storage.read_document(folder)
    shutil.rmtree(folder)
    storage.save(folder, {**arrays, ("params", "large"): weights}, document)
    (path, data), *_ = [item for item in contents(folder).items() if weights.tobytes() in item[1]]
    at = data.index(weights.tobytes()) + 100
    flipped = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
    path.write_bytes(flipped if damage == "flip" else data[:at])
    if damage == "remove":
        path.unlink()
    with pytest.raises(jctr.Error, match="checkpoints/20 is damaged"):
        helpers.saved(copy, 20)


def test_a_changed_digit_in_the_document_is_damage(copy):
    path = copy / "checkpoints" / "20" / "document" / "metadata"
    path.write_text(path.read_text().replace('"shift": 0.0', '"shift": 0.1'))
    with pytest.raises(jctr.Error, match="checkpoints/20 is damaged: its document"):
        helpers.saved(copy, 20)
    with pytest.raises(jctr.Error, match="checkpoints/20 is damaged: its document"):
        checkpoints.read_manifest(path.parents[1])


def test_damaged_metrics_are_named_and_the_model_opens_without_them(copy):
    (path := copy / "metrics.json").write_text('{"valid": {"au')
    with pytest.raises(jctr.Error, match=r"metrics.json is damaged. Remove it"):
        jctr.load(copy)
    path.unlink()
    assert jctr.load(copy).metrics == {}


def test_a_newer_format_is_refused_by_name(copy):
    rewrite(copy, format_version=3)
    with pytest.raises(jctr.Error, match=r"format version 3.*Upgrade jctr"):
        jctr.load(copy)


def test_uneven_tables_saved_on_four_devices_open_on_one_and_on_three(tmp_path):
    rng = np.random.default_rng(0)
    rows = helpers.clicks() | {"user": rng.integers(0, 4090, 200), "item": rng.integers(0, 2, 200)}
    config = helpers.config(
        features={"categorical": [{"name": "user", "rows": 4090}, "item"]},  # and a missing row
        embedding={"ids": "identity", "placement": "rows"},
        model={"name": "dcn", "hidden": [8]},
        train={"epochs": 1},
        mesh={"nodes": 2, "local": 2},
        output=str(tmp_path),
    )
    want = jctr.fit(config, train=rows).predict(rows)
    for local in 1, 3:
        opened = jctr.load(tmp_path, overrides={"mesh.local": local})
        assert opened.spec.layout.mesh.size == local
        np.testing.assert_allclose(opened.predict(rows), want, atol=1e-6)
    longer = {"mesh.nodes": 1, "mesh.local": 1, "train.epochs": 2}
    assert [r["step"] for r in jctr.fit(config, train=rows, overrides=longer).history] == [5, 10]
