"""Runs that are killed, interrupted, short of disk or started twice."""

import shutil
import signal
import subprocess
import threading
import time

import numpy as np
import pytest

import jctr
from jctr.api import run_folder
from jctr.training.storage import checkpoints
from tests import helpers

STEPS = 40
KINDS = {
    "static": {"model": {"name": "deepfm", "hidden": [8], "dropout": 0.2}},
    "on the host": {"embedding": {"ids": "hash", "rows": 500, "placement": "host"}},
    "dynamic on four devices": {
        "embedding": {"ids": "dynamic", "min_count": 2, "sketch_size": 1024, "rows": 128},
        "mesh": {"nodes": 2, "local": 2},
    },
}


def start(job, *overrides, **options):
    return helpers.python(
        "-m", "jctr.train", job, *overrides, devices=4, stderr=subprocess.PIPE, **options
    )


def wait_for(process, folder, pattern):
    while not any(folder.glob(f"checkpoints/{pattern}")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


@pytest.fixture(scope="module")
def unbroken(request, tmp_path_factory):
    train = {"steps": STEPS, "checkpoint_every": 2, "eval_every": 10, "patience": None}
    sections = KINDS[getattr(request, "param", "static")]
    job = helpers.write_job(tmp_path_factory.mktemp("crashes"), train=train, **sections)
    return job, helpers.saved(jctr.fit(job).folder, STEPS)


def assert_resumes_exactly(unbroken, folder):
    job, want = unbroken
    jctr.fit(job, overrides={"output": folder})
    helpers.assert_same_arrays(helpers.saved(folder, STEPS), want)


@pytest.mark.slow
@pytest.mark.parametrize("unbroken", helpers.sampled(*KINDS, usual=["static"]), indirect=True)
@pytest.mark.parametrize("kills", helpers.sampled(2, 10, usual=[2]))
def test_runs_killed_at_random_moments_resume_exactly(unbroken, tmp_path, kills):
    rng, cut_saves = np.random.default_rng(0), 0
    for number in range(10):
        if number >= kills and cut_saves:
            break
        with start(unbroken[0], f"output={(folder := tmp_path / str(number))}") as process:
            wait_for(process, folder, "*")
            time.sleep(rng.uniform(0, 1))
            if number % 2:
                wait_for(process, folder, ".draft")
            process.kill()
        assert process.returncode == -signal.SIGKILL
        cut_saves += any(folder.glob("checkpoints/.draft"))
        assert_resumes_exactly(unbroken, folder)
        assert all(path.name.isdecimal() for path in (folder / "checkpoints").iterdir())
    assert cut_saves


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_the_step_and_stops(unbroken, tmp_path, number):
    endless = "train.steps=10000000", "train.checkpoint_every=1000000", "train.eval_every=1000000"
    shutil.copytree(unbroken[0].with_name("run"), folder := tmp_path / "run")
    with start(unbroken[0], f"output={folder}", *endless) as process:
        next(line for line in process.stderr if "samples/s" in line)
        process.send_signal(number)
        said = process.stderr.read()
    step = checkpoints.steps(folder / "checkpoints")[-1]
    assert process.returncode == 128 + number and "Traceback" not in said
    assert step > STEPS and f"Saved step {step:,}, and stopped" in said
    assert helpers.saved(folder, step)["step",] == step


@pytest.mark.slow
def test_a_write_that_fails_is_an_error_and_leaves_the_last_checkpoint(unbroken, tmp_path):
    jctr.fit(unbroken[0], overrides={"output": tmp_path, "train.steps": 10})

    small_files = "sh", "-c", 'ulimit -f 8 && exec "$@"', "sh"
    with start(unbroken[0], f"output={tmp_path}", launcher=small_files) as process:
        said = process.stderr.read()
    assert process.returncode == 2, said
    assert "checkpoints/12 can't be written: " in said and "File too large" in said
    assert "Traceback" not in said
    assert_resumes_exactly(unbroken, tmp_path)


def test_a_signal_during_the_last_save_waits_for_it(tmp_path, monkeypatch):
    def interrupted(*arguments, save=checkpoints.save):
        time.sleep(0.2)  # until the loop has nothing left to do but wait
        signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
        save(*arguments)

    monkeypatch.setattr(checkpoints, "save", interrupted)
    usual = signal.signal(signal.SIGTERM, lambda *_: pytest.fail("the signal wasn't held back"))
    try:
        with pytest.raises(SystemExit, match=str(128 + signal.SIGTERM)):
            jctr.fit(helpers.config(output=tmp_path, train={"epochs": 1}), train=helpers.clicks())
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert helpers.saved(tmp_path, 5)["step",] == 5


def test_two_runs_cannot_write_one_folder(tmp_path):
    with run_folder.claimed(tmp_path), pytest.raises(jctr.Error, match="Another run is writing"):
        jctr.fit(helpers.config(output=tmp_path), train=helpers.clicks())
    assert not any(tmp_path.iterdir())
