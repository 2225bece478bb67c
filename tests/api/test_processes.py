"""Real jobs of two processes with two devices each, on loopback."""

import contextlib
import json
import os
import shutil
import subprocess
import time

import numpy as np
import pandas as pd
import pytest

import jctr
from jctr.training.storage import checkpoints
from tests import helpers

pytestmark = pytest.mark.slow

SHARDED = "mesh.nodes=2", "mesh.local=2", "embedding.placement=rows"


@contextlib.contextmanager
def two_processes(*arguments, program=("-m", "jctr.train")):
    job = f"mesh.coordinator={helpers.free_address()}", "mesh.processes=2"
    command = *program, *arguments, *job
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    members = [helpers.python(*command, f"mesh.rank={r}", devices=2, **pipes) for r in range(2)]
    try:
        yield members
    finally:
        for member in members:
            member.kill()
            member.wait()


def finish(*arguments, **options):
    """What each process printed, if both succeed."""
    with two_processes(*arguments, **options) as members:
        printed = [member.communicate(timeout=600) for member in members]
        assert [member.returncode for member in members] == [0, 0], printed
    return printed


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_two_processes_train_one_devices_model_and_count_each_row_once(tmp_path):
    job = helpers.write_job(
        tmp_path,
        features={"categorical": ["user", {"name": "tags", "separator": "|"}]},
        model={"name": "deepfm", "hidden": [8], "activation": "tanh"},
    )
    (out, err), (other_out, other_err) = finish(job, *SHARDED)
    assert ("valid  AUC" in out, "AUC" in other_out) == (True, False)
    assert ("epoch 2" in err, "epoch" in other_err) == (True, False)
    alone = jctr.fit(job, overrides={"output": False}).metrics
    for split, scores in metrics(tmp_path / "run").items():
        assert scores.pop("unseen") == alone[split].pop("unseen")
        assert scores == pytest.approx(alone[split], abs=1e-5)

    run, test, scores = jctr.load(tmp_path / "run"), tmp_path / "test.csv", tmp_path / "scores.csv"
    (checkpoint, *_) = (tmp_path / "run" / "checkpoints").iterdir()
    first, second = ((checkpoint / f"rows.{rank}").stat().st_size for rank in range(2))
    assert 0.8 < first / second < 1.25
    finish("predict", run.folder, test, "-o", scores, *SHARDED, program=("-m", "jctr"))
    np.testing.assert_allclose(pd.read_csv(scores)["probability"], run.predict(test), atol=1e-6)


@pytest.mark.exhaustive
def test_two_processes_evaluate_and_export_a_dynamic_model_as_one_does(tmp_path):
    job = helpers.write_job(tmp_path, embedding={"ids": "dynamic", "sketch_size": 1024})
    finish(job, *SHARDED)
    run, test, command = jctr.load(tmp_path / "run"), tmp_path / "test.csv", ("-m", "jctr")
    (out, _), (other, _) = finish("evaluate", run.folder, test, "--json", program=command)
    got, want = json.loads(out.splitlines()[-1]), run.evaluate(test)
    assert (got.pop("unseen"), "auc" in other) == (want.pop("unseen"), False)
    assert got == pytest.approx(want, abs=1e-5)
    finish("export", run.folder, tmp_path / "model", program=command)
    exported = jctr.load(tmp_path / "model")
    np.testing.assert_allclose(exported.predict(test), run.predict(test), atol=1e-6)


DIES_IN_ITS_SECOND_SAVE = """
import itertools, os, sys, jctr.cli, jctr.checkpoint.row_files as files
saves, write, rank = itertools.count(), files.write, sys.argv.pop(1)
def dying(path, arrays):
    entries = write(path, arrays)
    if next(saves) == 1 and sys.argv[-1] == f"mesh.rank={rank}":
        os.kill(os.getpid(), 9)
    return entries
files.write = dying
jctr.cli.main()
"""


@pytest.mark.exhaustive
@pytest.mark.parametrize("rank", [0, 1])
def test_a_process_that_is_killed_in_a_save_leaves_the_last_checkpoint_whole(tmp_path, rank):
    job = helpers.write_job(tmp_path, train={"checkpoint_every": 2, "eval_every": 100})
    program = "-c", DIES_IN_ITS_SECOND_SAVE, rank, "train"
    with two_processes(job, *SHARDED, program=program) as members:
        for member in members:
            member.communicate(timeout=200)
        assert 0 not in [member.returncode for member in members]
    assert checkpoints.steps(tmp_path / "run" / "checkpoints") == [2]
    (_, err), _ = finish(job, *SHARDED)
    assert "Resuming from step 2" in err
    assert [path.name for path in (tmp_path / "run" / "checkpoints").iterdir()] == ["10"]
    whole = jctr.fit(job, overrides={"output": False}).metrics["test"]["logloss"]
    assert metrics(tmp_path / "run")["test"]["logloss"] == pytest.approx(whole, abs=1e-5)


@pytest.mark.exhaustive
def test_if_one_process_is_killed_the_other_exits_and_a_restart_resumes(tmp_path):
    job = helpers.write_job(tmp_path, train={"eval_every": 20, "patience": None})
    saved = tmp_path / "run" / "checkpoints"
    with two_processes(job, *SHARDED, "train.steps=1000000") as (first, second):
        while not list(saved.glob("*0")):
            assert (first.poll(), second.poll()) == (None, None)
            time.sleep(0.2)
        second.kill()
        first.communicate(timeout=120)
        assert first.returncode != 0
    step = max(int(path.name) for path in saved.glob("*0") if path.name.isdecimal())
    (_, err), _ = finish(job, *SHARDED, f"train.steps={step + 20}")
    assert f"Resuming from step {step:,}" in err
    assert jctr.load(tmp_path / "run").history[-1]["step"] == step + 20


def test_a_bad_row_in_one_share_ends_both_processes(tmp_path):
    job = helpers.write_job(tmp_path)
    rows = pd.read_csv(tmp_path / "valid.csv").astype({"click": str})
    rows.loc[40, "click"] = "maybe"
    rows.to_csv(tmp_path / "valid.csv", index=False)
    with two_processes(job, *SHARDED) as members:
        errors = [member.communicate(timeout=120)[1] for member in members]
        assert 0 not in [member.returncode for member in members]
    assert "valid.csv, line 42" in "".join(errors)


@pytest.fixture(scope="module")
def criteo(real_data):
    """The arguments of a run, and its test AUC on one device."""
    paths = {f"data.{s}": real_data / "criteo" / f"{s}.tsv.gz" for s in ("train", "valid", "test")}
    alone = jctr.fit("criteo", overrides=paths | {"mesh.local": 1}).metrics["test"]["auc"]
    return ["criteo", *(f"{key}={path}" for key, path in paths.items())], alone


@pytest.mark.exhaustive
def test_criteo_on_loopback(criteo, tmp_path):
    finish(*criteo[0], f"output={tmp_path}")
    print("AUC", criteo[1], metrics(tmp_path)["test"]["auc"])
    assert metrics(tmp_path)["test"]["auc"] == pytest.approx(criteo[1], abs=0.002)


@pytest.mark.exhaustive
@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI's mpirun")
def test_criteo_under_mpirun(criteo, tmp_path):
    as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
    launcher = "mpirun", *as_root, "--oversubscribe", "--bind-to", "none", "-n", "2"
    arguments = *criteo[0], f"output={tmp_path}", f"mesh.coordinator={helpers.free_address()}"
    job = helpers.python(
        "-m", "jctr.train", *arguments, launcher=launcher, devices=2, stderr=subprocess.PIPE
    )
    _, err = job.communicate(timeout=600)
    assert (job.returncode, "2 x 2 cpu" in err) == (0, True), err
    print("AUC", criteo[1], metrics(tmp_path)["test"]["auc"])
    assert metrics(tmp_path)["test"]["auc"] == pytest.approx(criteo[1], abs=0.002)
