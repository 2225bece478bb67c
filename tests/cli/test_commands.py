import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jctr
from tests import helpers


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return helpers.write_job(tmp_path, output=None)


def test_train_evaluate_and_predict(job, command):
    status, out, _ = command("train", job)
    (folder,) = Path("runs").iterdir()
    assert (status, out.splitlines()[-1].split()) == (0, ["saved", str(folder)])

    status, out, _ = command("evaluate", folder, "test.csv", "--json", "mesh.local=1")
    assert json.loads(out) == json.loads((folder / "metrics.json").read_text())["test"]

    pd.read_csv("test.csv").drop(columns="click").to_csv("new.csv", index=False)
    assert command("predict", folder, "new.csv", "--output", "scores.csv")[0] == 0
    want = jctr.load(folder).predict("test.csv")
    np.testing.assert_allclose(pd.read_csv("scores.csv")["probability"], want, rtol=1e-12)
    assert command("predict", folder, "new.csv", "--output", "new.csv")[0] == 2


def test_output_false_writes_nothing(job, command):
    status, out, _ = command("train", job, "output=false")
    assert (status, out.split()[:2], Path("runs").exists()) == (0, ["valid", "AUC"], False)


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("data.train=nowhere.csv", ["nowhere.csv"]),
        ("train.epoch=3", ["train", "'epoch'", "Did you mean 'epochs'?"]),
        ("model.hiden=[4]", ["'hiden'", "Did you mean 'hidden'?"]),
        ("model.name=deepfn", ["Did you mean 'deepfm'?"]),
        ("model.name=no.such:Model", ["no.such:Model", "Python's path"]),
        ("optimizer.name=adamm", ["Did you mean 'adam'?"]),
        ("train.batch_size=0", ["train.batch_size is 0", "greater than 0"]),
        ("features.categorical=[usr]", ["train.csv", "'usr'", "Did you mean 'user'?"]),
        ("features.label=[click, item]", ["'item' is listed 2 times"]),
        ("mesh.local=99", ["99 devices", "mesh.local"]),
        ("embedding={ids: identity, rows: 5}", ["train.csv, line", "from 0 to 4", "`rows`"]),
        ("epochs", ["key=value"]),
    ],
)
def test_a_wrong_setting_exits_with_2_and_one_message(job, command, override, words):
    status, out, err = command("train", job, override, "output=false")
    assert (status, out, err.count("error: ")) == (2, "", 1)
    assert [word for word in words if word not in err.partition("error: ")[2]] == []


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("maybe,1,2,3.5,4", ["column 'click'", "'maybe'"]),
        ("1,1,2,cheap,4", ["column 'price'", "'cheap'"]),
        ("1,1,2", ["3 fields", "5"]),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(job, command, row, words):
    lines = Path("train.csv").read_text().splitlines()
    Path("train.csv").write_text("\n".join([*lines[:120], row, *lines[120:]]))
    status, _, err = command("train", job)
    assert (status, Path("runs").exists()) == (2, False)
    assert [word for word in ["train.csv, line 121", *words] if word not in err] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("features: {label: y\ntrain: 3", "line 2"),
        ("features: {label: y}\nfeatures: {label: z}", "features is given twice"),
        ("[1, 2]", "must map keys"),
        ("data: {train: a.csv}", "features.label is required"),
        ("features: !!python/object/apply:os.getcwd []", "line 1"),
    ],
)
def test_a_bad_config_file_is_named(tmp_path, command, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    status, _, err = command("train", tmp_path / "bad.yaml")
    assert (status, "bad.yaml" in err, message in err) == (2, True, True)


def test_inspect_shows_memory_and_refuses_what_cannot_fit(job, command):
    hashed = "embedding.ids=hash", "embedding.dim=128", "mesh.nodes=2", "mesh.local=2"
    status, out, _ = command("inspect", job, *hashed, "embedding.rows=1048575")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0
    assert "user embedding adagrad rows 1,048,576 128 1.0 GiB" in lines
    assert "tables 258.0 MiB" in lines  # a quarter of two tables, each 128 + 1 wide
    assert [line for line in lines if line.startswith("network")]
    status, out, err = command("inspect", job, *hashed, "embedding.rows=2000000000")
    assert (status, "Memory on each device" in out, "lower `dim`" in err) == (2, True, True)


def test_inspect_plans_for_devices_that_are_not_here(job):
    arguments = "-m", "jctr", "inspect", job, "mesh.nodes=4", "mesh.local=8"
    out, _ = helpers.python(*arguments, stdout=subprocess.PIPE).communicate()
    assert "4 x 8 cpu" in out
    assert "CPUs stood in" in out


def test_generate_writes_what_train_reads(job, command):
    assert command("generate", "made.parquet", "--rows", 500, "--sizes", "30,5")[0] == 0
    _, data = jctr.prepare({"features": {"label": "label"}}, train="made.parquet")
    assert data.rows("train") + data.rows("valid") == 500
    assert command("generate", "made.parquet")[0] == 2


def test_version(command):
    assert command("--version")[:2] == (0, f"jctr {jctr.__version__}\n")
