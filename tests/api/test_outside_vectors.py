"""Times, vectors and pretrained tables: what is learned from them, and how they are kept."""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import jctr
from tests import helpers

WORLD = np.random.default_rng(0)
ITEMS = WORLD.normal(size=(20_000, 24)).astype(np.float32)
DIRECTION = WORLD.normal(size=24) / 24**0.5


def by_hour(rng, rows, later):
    seconds = rng.integers(0, 14 * 86_400, rows) + later * 30 * 86_400
    times = pd.Timestamp("2024-03-01") + pd.to_timedelta(seconds, "s")
    return {"at": times}, 1.5 * np.sin(times.hour.to_numpy() * 0.8)


def by_direction(rng, rows, later):
    vectors = rng.normal(size=(rows, 24))
    logits = 10 * vectors @ DIRECTION / np.linalg.norm(vectors, axis=1)
    return {"title": list(vectors * rng.lognormal(0, 1, (rows, 1)))}, logits


def by_pretrained(rng, rows, later):
    items = rng.integers(0, 10_000, rows) + later * 10_000
    return {"item": items}, 1.5 * ITEMS[items] @ DIRECTION


def log(world, rows, later=0):
    rng = np.random.default_rng(1 + later)
    columns, logits = world(rng, rows, later)
    clicks = rng.logistic(size=rows) < logits - 1
    frame = pd.DataFrame({"click": clicks, "site": rng.choice([*"abcde"], rows)} | columns)
    return frame, roc_auc_score(clicks, logits)


def write_vectors(path, count=20_000, scale=1.0):
    pd.DataFrame({"id": range(count), "vector": list(ITEMS[:count] * scale)}).to_parquet(path)
    return path


def pretrained(path, **settings):
    return {"categorical": ["site", {"name": "item", "pretrained": path, **settings}]}


CASES = [
    (kind, model)
    for kind in ("hour", "direction", "pretrained", "frozen")
    for model in helpers.MODELS
]


@pytest.mark.parametrize(
    ("kind", "model"), helpers.sampled(*CASES, usual=[c for c in CASES if c[1] == "deepfm"])
)
def test_the_defaults_come_close_to_the_best_possible(kind, model, tmp_path):
    world, features = {"hour": by_hour, "direction": by_direction}.get(kind, by_pretrained), {}
    if world is by_pretrained:
        features = pretrained(
            write_vectors(tmp_path / "v.parquet", scale=0.05), frozen=kind == "frozen"
        )
    (train, _), (test, best) = log(world, 20_000), log(world, 10_000, later=1)
    run = jctr.fit(
        {"features": {"label": "click"} | features, "model": model}, train=train, test=test
    )
    print(kind, model, run.metrics["test"]["auc"], best)
    assert run.metrics["test"]["auc"] > best - 0.02


@pytest.fixture
def small(tmp_path):
    """A log whose items and histories share a pretrained table, with a vector and a time."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(helpers.clicks(300)).assign(
        site="a",
        history=[rng.integers(0, 40, n) for n in rng.integers(0, 4, 300)],
        title=list(rng.normal(size=(300, 5))),
        at=pd.date_range("2024-01-01", periods=300, freq="h"),
    )

    def config(devices=1, **settings):
        features = pretrained(write_vectors(tmp_path / "v.parquet", 50), **settings)
        features["categorical"].append(
            {"name": "history", "candidate": "item", "pooling": "attention"}
        )
        features |= {"dense": ["title", "price"], "times": "at"}
        placement = {"placement": "rows" if devices > 1 else "auto"}
        return helpers.config(features=features, mesh={"local": devices}, embedding=placement)

    return rows, config


def vectors_of(run, count=50):
    found = run.embeddings("item", data={"item": range(count)}).sort_by("id")
    return np.array(found["vector"].to_pylist(), np.float32)


@pytest.mark.parametrize(("frozen", "devices"), [(True, 1), (False, 2)])
def test_a_pretrained_table_starts_from_its_file_and_is_stored(small, tmp_path, frozen, devices):
    rows, config = small
    settings = config(devices, frozen=frozen)
    run = jctr.fit(settings | {"output": tmp_path / "run"}, train=rows)
    moved = (vectors_of(run) != ITEMS[:50]).any(axis=1)
    assert moved.tolist() == [not frozen and item < 40 for item in range(50)]
    spec, data = jctr.prepare(settings, train=rows)
    fresh = jctr.Run.from_state(spec, data, jctr.init(spec, jax.random.key(0)))
    np.testing.assert_array_equal(vectors_of(fresh), ITEMS[:50])

    write_vectors(tmp_path / "v.parquet", 49)
    with pytest.raises(jctr.Error, match="vectors of 'item' has other contents"):
        jctr.fit(settings | {"output": tmp_path / "run"}, train=rows)
    (tmp_path / "v.parquet").unlink()
    for stored in tmp_path / "run", run.export(tmp_path / "model"):
        alone = {"mesh.nodes": 1, "mesh.local": 1} if stored.name == "run" else None
        got = jctr.load(stored, overrides=alone).predict(rows)
        np.testing.assert_allclose(got, run.predict(rows), atol=1e-6)


def test_a_warm_start_keeps_what_was_learned_and_takes_new_ids_from_the_file(small, tmp_path):
    rows, config = small
    first = jctr.fit(config() | {"output": tmp_path / "run"}, train=rows)
    write_vectors(tmp_path / "v.parquet", 60)
    later = rows[rows["item"] < 5].assign(history=lambda own: [[0]] * len(own))
    second = jctr.fit(
        {"train": {"warm_start": tmp_path / "run"}, "mesh": {"local": 1, "nodes": 1}}, train=later
    )
    np.testing.assert_array_equal(vectors_of(second, 60)[5:50], vectors_of(first)[5:])
    np.testing.assert_array_equal(vectors_of(second, 60)[50:], ITEMS[50:60])


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ({"id": [1, 1], "vector": [[0.5], [0.5]]}, "1 rows repeat an id"),
        ({"id": [1, 2], "vector": [[0.5, 1], [0.5]]}, "row 2, column 'vector'.*not a vector of 2"),
        ({"id": ["x"], "vector": [[0.5]]}, "none of the ids of column 'item'"),
        ({"item": [1], "vector": [[0.5]]}, "has no column 'id'"),
    ],
)
def test_a_file_of_vectors_that_cannot_be_right_is_refused(small, tmp_path, table, problem):
    rows, config = small
    settings = config()
    pd.DataFrame(table).to_parquet(tmp_path / "v.parquet")
    with pytest.raises(jctr.Error, match=problem):
        jctr.prepare(settings, train=rows)
