import numpy as np
import pandas as pd
import pytest

import jctr
from tests import helpers


def log(rows=3000, seed=0):
    """Most sites click far less than a few, so that a row of zeros stands for none of them."""
    rng = np.random.default_rng(seed)
    site, price = rng.zipf(2, rows) % 20, rng.gamma(2, 5, rows)
    clicks = rng.random(rows) < np.where(site == 1, 0.03, 0.5)
    return pd.DataFrame({"click": clicks, "site": site, "price": price})


def config(devices=1, **embedding):
    features = {"categorical": ["site"], "dense": [{"name": "price", "transform": "bucket"}]}
    return helpers.config(features=features, embedding=embedding, mesh={"local": devices})


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"ids": "hash", "rows": 500},
        {"ids": "identity", "rows": 50, "devices": 2, "placement": "rows"},
    ],
)
def test_a_row_that_training_never_read_is_the_mean_of_those_it_did(settings):
    rows = log()
    run = jctr.fit(config(**settings), train=rows)
    (field, _), known = run._encoding.schema.fields, run.embeddings("site")
    vectors = np.array(known["vector"].to_pylist())
    mean = np.average(vectors, axis=0, weights=known["count"])
    new = np.array(run.embeddings("site", data={"site": [33]})["vector"].to_pylist()[0])
    missing = helpers.table(run.spec, run.state, "site")[field.missing_row]
    np.testing.assert_array_equal(new, missing)
    assert np.linalg.norm(new - mean) < 0.2 * np.linalg.norm(vectors - mean, axis=1).mean()
    for broken in rows.assign(site=None), rows.assign(price=None), rows.assign(site=33):
        assert 0.5 < run.predict(broken).mean() / rows["click"].mean() < 1.2


def test_a_row_that_was_trained_is_left_alone_also_by_a_later_day(tmp_path):
    rows = log()
    with_nulls = rows.assign(site=rows["site"].where(rows["site"] != 1))
    first = jctr.fit(config() | {"output": tmp_path / "run"}, train=with_nulls)
    assert first.predict({"site": [None], "price": [5]}) < 0.1
    second = jctr.fit(config(), train=log(300, 1), overrides={"train.warm_start": tmp_path / "run"})
    before, after = (
        helpers.table(run.spec, run.state, "site")[run._encoding.schema.fields[0].missing_row]
        for run in (first, second)
    )
    np.testing.assert_array_equal(before, after)
