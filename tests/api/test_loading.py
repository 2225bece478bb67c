"""A run's rows give the same model wherever they are kept, and its programs are compiled once."""

import contextlib

import jax
import pandas as pd
import pytest

import jctr
from jctr.api import defaults
from jctr.api.config_files import load_config
from jctr.data.io import base
from jctr.data.loader import shuffling
from jctr.data.spool import SpoolFile
from jctr.training.callbacks import checkpointer
from jctr.training.devices import dispatch, precompile, resident
from jctr.training.storage import checkpoints, snapshot
from tests import helpers

ROWS = helpers.clicks(1500)


@pytest.fixture
def large(monkeypatch):
    """Makes a thousand rows behave as many millions do."""
    monkeypatch.setattr(base, "CHUNK_ROWS", 50)
    monkeypatch.setattr(shuffling, "WINDOW_ROWS", 400)
    monkeypatch.setattr(shuffling, "SHARD_ROWS", 100)
    monkeypatch.setattr(resident, "_PIECE_ROWS", 128)


@contextlib.contextmanager
def compilations():
    names = []

    def listen(event, *_, fun_name=None, **__):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize(("local", "together"), [(1, 4), (3, 1)])
def test_the_device_the_host_and_the_disk_give_the_same_run(large, monkeypatch, local, together):
    monkeypatch.setattr(dispatch, "batches_together", lambda *_: together)
    used, load, write = set(), resident.load, SpoolFile.write
    monkeypatch.setattr(resident, "load", lambda *given: used.add("device") or load(*given))
    monkeypatch.setattr(SpoolFile, "write", lambda *given: used.add("disk") or write(*given))

    def run(**bounds):
        used.clear()
        sections = {"embedding": {"min_count": 9}, "train": {"batch_size": 50}}
        settings = helpers.config(data={"holdout": 0.2} | bounds, mesh={"local": local}, **sections)
        done = jctr.fit(settings, train=ROWS)
        return set(used), done.metrics, snapshot.take(done.spec, done.state)

    places, metrics, weights = zip(
        run(device_gib=1), run(device_gib=1e-6), run(host_gib=1e-5), strict=True
    )
    assert places == ({"device"}, set(), {"disk"})
    assert metrics[0] == metrics[1] == metrics[2] and metrics[0]["valid"]["unseen"]
    for other in weights[1:]:
        helpers.assert_same_arrays(other, weights[0])


def test_a_large_run_resumes_exactly_in_another_place(large, tmp_path):
    def run(name, steps, **bounds):
        settings = helpers.config(data=bounds, train={"steps": steps}, output=tmp_path / name)
        return helpers.saved(jctr.fit(settings, train=ROWS).folder, steps)

    run("broken", 45, device_gib=1)
    helpers.assert_same_arrays(run("broken", 70, host_gib=0), run("whole", 70))


def test_one_changed_byte_of_a_large_file_is_another_run(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "fingerprint", lambda path: "the sample misses it")
    base.fingerprint.__name__ = "fingerprint"
    job = helpers.write_job(tmp_path)
    jctr.fit(job)
    rows = pd.read_csv(tmp_path / "train.csv")
    rows.assign(click=rows["click"].mask(rows.index == 7, 1 - rows["click"])).to_csv(
        tmp_path / "train.csv", index=False
    )
    with pytest.raises(jctr.Error, match=r"data\.train has other contents"):
        jctr.fit(job)


def test_a_slightly_different_vocabulary_reuses_the_programs():
    settings = helpers.config(data={"holdout": 0.2})
    today = jctr.fit(settings, train=ROWS)
    with compilations() as compiled:
        tomorrow = jctr.fit(settings, train=ROWS | {"user": ROWS["user"] % 57})
    assert today.spec != tomorrow.spec
    assert compiled == []


def test_programs_compiled_ahead_are_those_that_the_run_calls(large, monkeypatch):
    monkeypatch.setattr(dispatch, "batches_together", lambda *_: 4)
    monkeypatch.setattr(dispatch, "_LONG_RUN", 1)
    model = {"name": "deepfm", "hidden": [13]}
    settings = helpers.config(data={"holdout": 0.2, "device_gib": 1}, model=model)
    with compilations() as ahead:
        precompile.programs(*jctr.prepare(settings, train=ROWS), steps=50)
    with compilations() as later:
        jctr.fit(settings, train=ROWS)
    main = {f"jit({name})" for name in ("init_from", "one_step", "each_step", "score")}
    assert (main - set(ahead), main & set(later)) == (set(), set())


@pytest.mark.parametrize("ends", ["by itself", "in an error"])
def test_a_large_state_is_saved_seldom_but_its_best_is_never_lost(monkeypatch, tmp_path, ends):
    monkeypatch.setattr(checkpointer, "_SMALL_BYTES", 0)
    monkeypatch.setattr(checkpointer, "_BYTES_A_SECOND", 1e-9)
    saved, save = [], checkpoints.save
    monkeypatch.setattr(
        checkpoints, "save", lambda *a: saved.append(a[1].progress.step) or save(*a)
    )
    values = iter([1, 3, 2, 2] if ends == "by itself" else [1, 3, 2])
    settings = helpers.config(
        train={"monitor": "mine", "epochs": 9, "patience": 2, "calibrate": False}, output=tmp_path
    )
    options = {"train": helpers.clicks(), "valid": ROWS}
    with contextlib.suppress(StopIteration):
        jctr.fit(settings, **options, metrics={"mine": lambda *_: next(values)})
    assert saved == ([10, 20] if ends == "by itself" else [10])
    want = jctr.fit(helpers.config(train={"calibrate": False}), train=helpers.clicks()).predict(
        ROWS
    )
    assert (jctr.load(tmp_path, overrides={"mesh.local": 1}).predict(ROWS) == want).all()


@pytest.mark.parametrize(
    ("rows", "valid", "want"),
    [
        (10, 1, (32, None, 1024)),
        (20_000, 1, (512, None, 4)),
        (40_000, 1, (1024, None, 1)),
        (5_000_000, 500_000, (1024, 0.25, 1)),
        (20_000_000, 1000, (4096, None, 1 / 16)),
        (10**10, 10**6, (16_384, 0.25, 1 / 256)),
    ],
)
def test_defaults_follow_the_rows_and_leave_what_is_stated(rows, valid, want):
    def chosen(**overrides):
        config = load_config(helpers.config(train={"batch_size": "auto"}), overrides)
        config = defaults.resolved(config, {"train": rows, "valid": valid}, sparse=False)
        stacks = jctr.prepare(config, train=ROWS)[0].layout.stacks
        starts = [stack.like.optimizer.start for stack in stacks]
        return config.train.batch_size, config.train.eval_every, starts

    batch, every, scale = want
    assert chosen() == (batch, every, [1e-4 * scale, 1e-6 * scale])
    assert chosen(train={"batch_size": 8192, "eval_every": 7}) == (8192, 7, [1e-4, 1e-6])
    assert chosen(**{"embedding.optimizer.initial_accumulator": 0.5})[2] == [0.5, 0.5]


def test_a_share_of_an_epoch_between_evaluations_meets_each_epochs_end():
    settings = helpers.config(train={"batch_size": 20, "eval_every": 0.25})
    steps = [record["step"] for record in jctr.fit(settings, train=helpers.clicks()).history]
    assert steps == [3, 5, 8, 10, 13, 15, 18, 20]


@pytest.mark.parametrize(
    ("sparse", "overrides", "want"),
    [
        (True, {}, (3, 3)),
        (True, {"features.categorical": list("abcdefgh")}, (1.5, 1.5)),
        (False, {}, (0, 1)),
        (True, {"embedding.optimizer.learning_rate": 0.1}, (0, 1)),
        (True, {"train.warm_start": "monday"}, (0, 1)),
        (True, {"embedding.decay": 0.5}, (0.5, 1)),
    ],
)
def test_only_a_fresh_log_of_rare_ids_decays_unasked(sparse, overrides, want):
    config = load_config(helpers.config(), overrides)
    found = defaults.resolved(config, {"train": 50_000}, sparse=sparse).embedding
    assert (found.decay, found.rate_scale) == want
