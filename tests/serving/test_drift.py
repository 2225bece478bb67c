import dataclasses

import numpy as np
import pandas as pd
import pytest

import jctr
from tests import helpers


def log(rows, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(helpers.clicks(rows, seed=seed)).assign(
        device=rng.integers(0, 500, rows),
        title=list(rng.normal(size=(rows, 3))),
        at=pd.date_range("2024-01-01", periods=rows, freq="min") + pd.Timedelta(days=10 * seed),
    )


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    ids = [
        "user",
        {"name": "device", "ids": "hash", "rows": 50},
        {"name": "tags", "separator": "|"},
    ]
    features = {"categorical": ids, "dense": ["price", "title"], "times": "at"}
    config = helpers.config(features=features, data={"holdout": 0.2}, train={"epochs": 1})
    run = jctr.fit(config, train=log(4000, 0))
    return jctr.load(run.export(tmp_path_factory.mktemp("drift") / "model"))


def said(model, rows, size, capsys):
    model = dataclasses.replace(model)  # which has seen no call yet
    capsys.readouterr()
    for start in range(0, len(rows), size):
        model.predict(rows[start : start + size])
    return capsys.readouterr().err.splitlines()


@pytest.mark.parametrize("size", [4, 400])
@pytest.mark.parametrize(
    ("change", "finding"),
    [
        ({}, None),
        ({"user": None}, "'user' is missing in 100%"),
        ({"tags": None}, "'tags' is missing in 100%"),
        ({"title": None}, "'title' is missing in 100%"),
        ({"price": None}, "'price' is missing in 100%"),
        ({"price": lambda rows: rows["price"] * 365}, "'price' is above"),
        ({"price": lambda rows: rows["price"] / 365}, "'price' is below"),
        ({"price": 3.0}, None),
        ({"title": lambda rows: rows["title"] * 365}, "'title' has far larger numbers"),
        ({"at": "1970-01-01"}, "'at' is years from"),
        ({"price": lambda rows: -rows["price"]}, "'price' is below"),
        ({"user": lambda rows: rows["user"] + 100}, "'user' has an unseen id in 100%"),
        ({"device": lambda rows: rows["device"] + 500}, "'device' has a familiar id in"),
    ],
)
def test_a_change_is_said_once_however_small_the_calls(exported, change, finding, size, capsys):
    lines = said(exported, log(max(2 * size, 240), 1).assign(**change), size, capsys)
    assert [finding in line for line in lines] == ([True] if finding else [])


def test_the_candidates_of_one_new_user_are_no_drift(exported, capsys):
    assert said(exported, log(150, 1).assign(user=1000), 50, capsys) == []
