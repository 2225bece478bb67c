import time

import numpy as np
import pytest

import jctr
from jctr.embedding import transfers
from jctr.training.devices import memory
from jctr.training.storage import snapshot
from tests import helpers

HOST = {"embedding.placement": "host", "embedding.cache_rows": 64}
TAGS = {"name": "tags", "separator": "|", "table": "user"}


def clicks(rows, seed):
    return helpers.clicks(rows, seed=seed) | {"user": np.random.default_rng(seed).zipf(1.1, rows)}


TRAIN, VALID = clicks(1500, 0), clicks(200, 1)


def config(optimizer="adagrad", **sections):
    embedding = {"ids": "hash", "rows": 2000, "optimizer": optimizer, "decay": 1}
    columns = {"categorical": ["user", {"name": "item", "rows": 20}]}
    train = {"epochs": 3, "eval_every": 20, "patience": None}
    return helpers.config(
        **{"embedding": embedding, "features": columns, "train": train} | sections
    )


def fitted(settings, overrides=None, **options):
    return jctr.fit(settings, train=TRAIN, valid=VALID, overrides=overrides, **options)


def assert_same_model(got, want, **tolerance):
    helpers.assert_same_arrays(*(snapshot.take(r.spec, r.state) for r in (got, want)), **tolerance)
    np.testing.assert_allclose(got.predict(VALID), want.predict(VALID), atol=1e-6)


@pytest.mark.parametrize("optimizer", helpers.sampled("sgd", "adagrad", "adam", usual=["adam"]))
def test_a_small_cache_trains_the_devices_weights_also_across_a_resume(
    optimizer, tmp_path, monkeypatch
):
    want, fetch = fitted(config(optimizer)), transfers.to_host
    # Evicted rows then reach the host after they have been asked for again.
    monkeypatch.setattr(transfers, "to_host", lambda array: time.sleep(0.002) or fetch(array))
    fitted(config(optimizer, output=tmp_path), HOST | {"train.steps": 40})
    got = fitted(config(optimizer, output=tmp_path), HOST | {"train.steps": None})
    assert isinstance(got.state.tables[0]["weights"], np.ndarray)
    assert got.history[-1]["valid"] == want.history[-1]["valid"]
    assert_same_model(got, want)
    on_device = jctr.load(tmp_path, overrides={"embedding.placement": "auto"})
    np.testing.assert_allclose(on_device.predict(VALID), want.predict(VALID), atol=1e-6)


@pytest.mark.exhaustive
def test_lists_and_a_mesh_share_the_cache_with_tables_on_the_devices(monkeypatch):
    columns = [{"name": "user", "placement": "host"}, TAGS, {"name": "item", "ids": "dynamic"}]
    settings = config(features={"categorical": columns}, mesh={"nodes": 1, "local": 2})
    monkeypatch.setattr(memory, "host_has_room", lambda _: False)  # the best model goes to disk
    got = fitted(settings, {"embedding.cache_rows": 64})
    columns[0] = "user"
    assert_same_model(got, fitted(settings), atol=2e-5)


def test_tables_go_to_the_host_when_only_that_makes_them_fit(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda _: 60_000)
    spec, _ = jctr.prepare(config(), train=TRAIN)
    assert {table.name for table in spec.layout.on_host} == {"user", "item"}
    with pytest.raises(jctr.Error, match="on each device"):
        fitted(config(), {"embedding.placement": "replicated"})
    monkeypatch.setattr(memory, "host_memory", lambda: 60_000)
    with pytest.raises(jctr.Error, match="on each device"):
        fitted(config())
    with pytest.raises(jctr.Error, match="tables on the host need"):
        fitted(config(), HOST)


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ({"ids": "dynamic"}, "dynamic"),
        ({"optimizer": {"name": "adam", "update": "all"}}, "all rows"),
    ],
)
def test_what_cannot_be_cached_is_refused(setting, reason):
    with pytest.raises(jctr.Error, match=f"can't have `placement: host`, since .*{reason}"):
        jctr.prepare(helpers.config(embedding=setting | {"placement": "host"}), train=TRAIN)


@pytest.mark.gpu
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "adam"])
def test_on_a_gpu_groups_of_steps_through_the_cache_train_the_devices_weights(
    gpu, optimizer, monkeypatch
):
    monkeypatch.setattr("jctr.training.devices.dispatch._LONG_RUN", 1)
    settings, rows = config(optimizer, train={"eval_every": 300}), clicks(20_000, 0)
    runs = [
        jctr.fit(settings, train=rows, valid=VALID, overrides={"embedding.rows": 20_000} | own)
        for own in (HOST, {})
    ]
    assert_same_model(*runs, atol=1e-5)
