"""Dynamic tables in whole runs: checkpoints, other meshes and upkeep."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import jctr
from tests import helpers

USER = {"name": "user", "rows": 128}


def config(output, steps, *, columns=(USER, "item"), **sections):
    return helpers.config(
        features={"categorical": list(columns)},
        embedding={"ids": "dynamic", "min_count": 2, "sketch_size": 4096},
        train={"steps": steps, "eval_every": 100, "calibrate": False},
        output=str(output),
        **sections,
    )


@pytest.fixture(scope="module")
def rows():
    return helpers.clicks(960) | {"user": np.random.default_rng(0).integers(0, 400, 960)}


@pytest.fixture(scope="module")
def run(rows, tmp_path_factory):
    settings = config(tmp_path_factory.mktemp("dynamic"), 16)
    return jctr.fit(settings, train=rows, test=helpers.clicks(48))


def test_a_resumed_run_evicts_as_an_unbroken_one_does(run, rows, tmp_path):
    jctr.fit(config(tmp_path, 9), train=rows)
    jctr.fit(config(tmp_path, 16), train=rows)
    helpers.assert_same_arrays(helpers.saved(tmp_path, 16), helpers.saved(run.folder, 16))
    logged = json.loads((run.folder / "history.jsonl").read_text())["ids"]["user"]
    assert logged["size"] == logged["slots"] == logged["admitted"] - logged["evicted"] == 128
    assert logged["evicted"] > 0


@pytest.mark.slow
def test_a_checkpoint_made_while_training_goes_on_is_one_exact_step(run, rows, tmp_path):
    class Halting(jctr.Callback):
        def on_step(self, step, info):
            if step == 19:
                raise TimeoutError

    longer = config(tmp_path, 40)
    with pytest.raises(TimeoutError):
        jctr.fit(
            longer, train=rows, overrides={"train.checkpoint_every": 16}, callbacks=[Halting()]
        )
    helpers.assert_same_arrays(helpers.saved(tmp_path, 16), helpers.saved(run.folder, 16))


@pytest.mark.slow
def test_a_run_grows_on_four_devices_and_restores_on_one_and_three(tmp_path):
    rows = helpers.clicks(40_000) | {"user": np.arange(40_000) // 2 * 2**40}
    settings = config(tmp_path, 10, columns=["user", "item"], mesh={"nodes": 2, "local": 2})
    overrides = {"train.batch_size": 4000, "train.shuffle": False, "embedding.sketch_size": 1 << 20}
    run = jctr.fit(settings, train=rows, overrides=overrides)
    assert run.spec.layout.key_spaces["user"].slots > 8192
    assert jctr.dynamic.count(run) == {"user": 20_000, "item": 11}
    for devices in 1, 3:
        loaded = jctr.load(tmp_path, overrides={"mesh.local": devices})
        np.testing.assert_allclose(loaded.predict(rows), run.predict(rows), atol=1e-6)
    with pytest.raises(jctr.Error, match=r"20,000 ids of table 'user' don't all fit.*evicts none"):
        jctr.load(tmp_path, overrides={"embedding.rows": 16_384})


def test_a_table_that_never_evicts_stops_the_run_at_the_step_that_fills_it(tmp_path):
    rows = helpers.clicks(480) | {"user": np.arange(480)}
    column = {"name": "user", "rows": 100, "eviction": "never", "min_count": 1}
    with pytest.raises(jctr.Error, match="'user' is full at step 3: it may hold 100 ids"):
        jctr.fit(config(tmp_path, 10, columns=[column]), train=rows)


def test_predicates_see_keys_rows_and_scores(run):
    every = jctr.dynamic.export(run, table="user").to_pandas()
    lengths = np.linalg.norm(np.stack(every["embedding"]), axis=1)
    limit = float(np.median(lengths))
    wanted = (every["key"] % 2 == 1) & (lengths < limit) & (every["score"] > 12)

    def predicate(key, value, score):
        return (key % 2 == 1) & ((value**2).sum() < limit**2) & (score > 12)

    assert 0 < wanted.sum() < len(every) == 128
    assert jctr.dynamic.count(run, predicate, table="user") == {"user": wanted.sum()}
    left = jctr.dynamic.export(jctr.dynamic.erase(run, predicate, table="user"), table="user")
    pd.testing.assert_frame_equal(left.to_pandas(), every[~wanted].reset_index(drop=True))


def test_the_commands_count_export_and_erase(run, rows, command, tmp_path):
    last_step = {}
    _, data = jctr.prepare(run.config, train=rows)
    for step, batch in zip(range(1, 17), data.batches("train"), strict=False):
        last_step |= dict.fromkeys(batch.wide_keys[:, 0, 0].tolist(), step)
    held = jctr.dynamic.export(run, table="user")["key"].to_pylist()
    recent = [key for key in held if last_step[key] > 14]
    assert 0 < len(recent) < 128

    status, out, _ = command("ids", "count", run.folder, "--stale", 2)
    assert (status, out.split()) == (0, ["user", str(128 - len(recent)), "item", "0"])
    changed = tmp_path / "changed.parquet"
    command("ids", "export", run.folder, "--since", 14, "--table", "user", "-o", changed)
    assert pq.read_table(changed)["key"].to_pylist() == recent
    assert command("ids", "erase", run.folder, "--stale", 2, "-o", tmp_path / "small")[0] == 0
    small = helpers.saved(tmp_path / "small", 16)
    assert small["keys", "user", "keys"].tolist() == recent
    assert small["tables", "embedding", "user", "squares"][2:].min() > 0
    assert jctr.dynamic.count(left := jctr.load(tmp_path / "small"))["user"] == len(recent)
    assert left.metrics == jctr.dynamic.erase(run, since=1).metrics == run.metrics != {}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["count", "--table", "usr"], "Did you mean 'user'"),
        (["erase", "-o", "new"], "Nothing says which ids to erase"),
        (["erase", "--stale", 1, "-o", "."], "exists. Name a new folder"),
        (["export", "-o", "rows.csv"], "Name a .parquet file"),
    ],
)
def test_a_mistaken_command_says_why(run, command, arguments, message):
    status, _, err = command("ids", arguments[0], run.folder, *arguments[1:])
    assert status == 2 and message in err
