"""Training day by day."""

import gzip

import numpy as np
import pandas as pd
import pytest

import jctr
from jctr.api import fit
from jctr.training.storage import snapshot
from tests import helpers

TUESDAY = helpers.clicks(192, seed=1)
TUESDAY |= {"user": TUESDAY["user"] + 30, "price": 9 * TUESDAY["price"]}
COLUMNS = [
    "user",
    {"name": "item", "ids": "hash", "rows": 4},
    {"name": "recent", "column": "user", "ids": "dynamic"},
    {"name": "numbered", "column": "user", "ids": "identity"},
]


def config(output, warm_start=None, *, columns=COLUMNS, **sections):
    features = {"dense": [{"name": "price", "buckets": 4}], "categorical": columns}
    train = {"warm_start": warm_start, "epochs": 1} | sections.pop("train", {})
    return helpers.config(features=features, train=train, output=output, **sections)


@pytest.fixture(scope="module")
def monday(tmp_path_factory):
    return jctr.fit(config(tmp_path_factory.mktemp("monday")), train=helpers.clicks(192))


def test_it_goes_on_from_the_earlier_step_and_leaves_untouched_rows(monday, tmp_path):
    settings = config(tmp_path, monday.folder)
    run = jctr.fit(settings, train=TUESDAY)
    assert [record["step"] for record in run.history] == [8]
    old, new = helpers.saved(monday.folder, 4), helpers.saved(tmp_path, 8)
    assert run._encoding.schema.numbers == monday._encoding.schema.numbers
    assert new["optimizer", "1", "0", "count"] == 8
    users = set(helpers.clicks(192)["user"]) | set(TUESDAY["user"])
    for name, place, reserved in [
        ("user", ("vocabularies", "user"), 0),
        ("recent", ("keys", "recent", "keys"), 2),
    ]:
        assert set(new[place]) == users
        row = {key: reserved + at for at, key in enumerate(new[place])}
        for array in "weights", "squares":
            was, now = (each["tables", "embedding", name, array] for each in (old, new))
            for at, key in enumerate(old[place], reserved):
                assert (was[at] == now[row[key]]).all() == (key not in TUESDAY["user"])

    times = {path: path.stat().st_mtime_ns for path in (tmp_path / "checkpoints").rglob("*")}
    again = jctr.fit(settings, train=TUESDAY)
    assert {path: path.stat().st_mtime_ns for path in times} == times
    assert again.metrics == run.metrics
    np.testing.assert_array_equal(again.predict(TUESDAY), run.predict(TUESDAY))


@pytest.mark.slow
def test_larger_tables_on_another_mesh_score_as_before(monday):
    columns = [*COLUMNS[:1:-1], COLUMNS[1] | {"rows": 12}, "user"]
    settings = config(
        False, monday.folder, columns=columns, mesh={"local": 3}, train={"score_first": True}
    )
    run = jctr.fit(settings, train=helpers.clicks(192))
    want = monday.evaluate(helpers.clicks(192))["logloss"]
    assert run.metrics["before"]["logloss"] == pytest.approx(want, abs=1e-6)


def test_what_no_longer_fits_is_reported_and_the_rest_is_kept(monday, capsys):
    columns = [
        COLUMNS[0],
        COLUMNS[1] | {"rows": 7},
        {"name": "tags", "separator": "|"},
        *COLUMNS[2:],
    ]
    spec, data = jctr.prepare(config(False, monday.folder, columns=columns), train=TUESDAY)
    got, old = (
        snapshot.take(*fit.first_state(spec, data)),
        helpers.saved(monday.folder, 4),
    )
    report = capsys.readouterr().err.partition("start afresh: ")[2]
    assert report.count(";") == 2 and "table 'item'; table 'tags'" in report and "kernel" in report
    changed = [p for p in old if p[0] == "average" and not np.array_equal(old[p], got[p])]
    assert len(changed) == 1
    rows = old["tables", "first_order", "numbered", "weights"][:-1]
    np.testing.assert_array_equal(
        got["tables", "first_order", "numbered", "weights"][: len(rows)], rows
    )


def first_state(settings):
    return snapshot.take(*fit.first_state(*jctr.prepare(settings, train=TUESDAY)))


def test_a_column_that_replaces_another_leaves_the_rest_on_their_own_weights(monday, capsys):
    columns = [*COLUMNS[1:], {"name": "tags"}]
    settings, old = config(False, monday.folder, columns=columns), helpers.saved(monday.folder, 4)
    spec, _ = jctr.prepare(settings, train=TUESDAY)
    assert spec.fields == ("tags", *monday.spec.fields[1:])
    got = first_state(settings)
    shipped = [path for path in old if path[0] == "average"]
    assert all(np.array_equal(got["params", *path[1:]], old[path]) for path in shipped)
    assert "'tags' takes the place of 'user'" in capsys.readouterr().err


def test_dense_weights_start_afresh_if_columns_have_moved_under_them(monday, capsys):
    columns = [*COLUMNS[1:], {"name": "tags", "separator": "|"}]  # lists come after ids
    got, old = (
        first_state(config(False, monday.folder, columns=columns)),
        helpers.saved(monday.folder, 4),
    )
    assert not any(np.array_equal(got[path], old[path]) for path in old if path[0] == "params")
    np.testing.assert_array_equal(
        got[rows := ("tables", "embedding", "item", "weights")], old[rows]
    )
    assert "start afresh: the weights" in capsys.readouterr().err


def test_yesterdays_model_is_scored_under_its_own_sampling(monday):
    settings = config(
        False, monday.folder, data={"negative_sampling": 0.5}, train={"score_first": True}
    )
    rows = helpers.clicks(192)
    metrics, weights = jctr.fit(settings, train=rows).metrics, 2 - rows["click"]
    assert metrics["before"] == monday.evaluate(rows)
    want = weights @ monday.predict(rows) / rows["click"].sum()
    assert metrics["before_unsampled"]["calibration"] == pytest.approx(want, rel=1e-5)


def test_rows_that_yesterdays_model_refuses_cost_only_its_score(monday, capsys):
    run = jctr.fit(config(False, monday.folder, train={"score_first": True}), train=TUESDAY)
    assert "before" not in run.metrics and "can't score the new data" in capsys.readouterr().err


def test_it_begins_as_the_model_that_was_shipped(tmp_path):
    settings = helpers.config(
        train={"epochs": 12, "patience": 2, "calibrate": False},
        embedding={"optimizer": {"learning_rate": 0.5}},
        output=tmp_path,
    )
    old = jctr.fit(settings, train=helpers.clicks(), valid=helpers.clicks(101, seed=1))
    assert int(old.state.step) < old.history[-1]["step"]
    later = {"train": {"warm_start": tmp_path}, "mesh": {"local": 1}}
    spec, data = jctr.prepare(later, train=TUESDAY)
    spec, state = fit.first_state(spec, data)
    got = jctr.Run.from_state(spec, data, state).predict(TUESDAY)
    assert old.evaluate(TUESDAY)["unseen"]["user"] > 20
    np.testing.assert_allclose(got, old.predict(TUESDAY), atol=1e-6)


def test_a_loss_of_ones_own_is_not_forgotten(tmp_path):
    jctr.fit(helpers.config(output=tmp_path), train=TUESDAY, loss=lambda z, y: (z - y) ** 2)
    with pytest.raises(jctr.Error, match="trained with a loss of your own"):
        jctr.fit({"train": {"warm_start": tmp_path}}, train=TUESDAY)


def drifting_day(day, rows):
    """Each day, 60 of the 400 ads are new. Clicked rows weigh more."""
    world, rng = np.random.default_rng(0), np.random.default_rng(day + 1)
    user, ad = rng.zipf(1.3, rows) % 5000, 60 * day + rng.integers(0, 400, rows)
    logits = 0.6 * world.normal(size=5000)[user] + 0.6 * world.normal(size=2000)[ad] - 2.5
    click = rng.random(rows) < 1 / (1 + np.exp(-logits))
    return pd.DataFrame({"user_id": user, "ad_id": ad, "click": click, "count": 1.0 + click})


@pytest.mark.slow
@pytest.mark.parametrize("days", helpers.sampled(3, 10, usual=[3]))
def test_days_that_name_only_their_data_stay_calibrated_and_learn_new_ids(tmp_path, days):
    settings = {
        "features": {"label": "click", "weight": "count"},
        "data": {"negative_sampling": 0.25},
        "embedding": {"rows": 700},
    }
    run = None
    for day in range(days):
        log = drifting_day(day, 60_000)
        log = log[log.click | (np.random.default_rng(day).random(len(log)) < 0.25)]
        place = {"output": tmp_path / str(day), "mesh.local": 1}
        earlier, run = run, jctr.fit(settings, train=log, overrides=place)
        fresh = run.evaluate(drifting_day(day, 200_000)[60_000:])
        print("day", day, fresh)
        assert fresh["calibration"] == pytest.approx(1, abs=0.05)
        assert "ad_id" not in fresh["unseen"]
        assert earlier is None or run.metrics["before"] == earlier.evaluate(log)
        settings = {"train": {"warm_start": run.folder, "score_first": True}}


def test_a_mistaken_folder_is_named(monday, tmp_path):
    with pytest.raises(jctr.Error, match="holds no checkpoint"):
        jctr.fit(config(False, tmp_path), train=TUESDAY)
    with pytest.raises(jctr.Error, match="warm_start and output are both"):
        jctr.fit(config(monday.folder, monday.folder), train=TUESDAY)


def test_negative_sampling_is_undone_in_probabilities_and_in_held_out_metrics():
    rows = helpers.clicks(30_000)
    kept = (rows["click"] == 1) | (np.random.default_rng(5).random(30_000) < 0.2)
    sampled = {name: np.array(column)[kept] for name, column in rows.items()}
    data, train = {"negative_sampling": 0.2, "holdout": 0.2}, {"batch_size": 256, "epochs": 8}
    settings = helpers.config(data=data, train=train, optimizer={"learning_rate": 0.01})
    run = jctr.fit(settings, train=sampled)
    assert np.mean(sampled["click"]) > 1.5 * np.mean(rows["click"])
    assert run.predict(rows).mean() == pytest.approx(np.mean(rows["click"]), rel=0.05)
    assert run.metrics["valid"]["calibration"] == pytest.approx(1, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("ids", helpers.sampled("vocabulary", "dynamic", usual=["vocabulary"]))
def test_four_days_of_criteo_beat_the_last_alone(real_data, tmp_path, ids):
    lines = gzip.decompress((real_data / "criteo" / "train.tsv.gz").read_bytes()).splitlines(True)
    valid, test = (real_data / "criteo" / f"{split}.tsv.gz" for split in ("valid", "test"))
    settings, earlier = {"embedding.ids": ids, "mesh.local": 1}, None
    for day, part in enumerate(np.array_split(np.arange(len(lines)), 4)):
        (log := tmp_path / f"{day}.tsv").write_bytes(b"".join(lines[part[0] : part[-1] + 1]))
        own = {"output": tmp_path / str(day), "train.warm_start": earlier}
        run = jctr.fit("criteo", train=log, valid=valid, test=test, overrides=settings | own)
        earlier = run.folder
    alone = jctr.fit("criteo", train=log, valid=valid, test=test, overrides=settings)
    print("AUC", ids, run.metrics["test"]["auc"], alone.metrics["test"]["auc"])
    assert run.metrics["test"]["auc"] > alone.metrics["test"]["auc"]
