"""Counts and click rates as inputs."""

import numpy as np
import pandas as pd
import pytest

import jctr
from tests import helpers

FEATURES = {
    "counts": True,
    "categorical": ["user", "item"],
    "dense": [{"name": "price", "transform": "none"}],
}


def log(rows=600, seed=0):
    return pd.DataFrame(helpers.clicks(rows, seed=seed))


def inputs(rows, split="train", **given):
    config = helpers.config(features=FEATURES, train={"shuffle": False, "batch_size": len(rows)})
    _, data = jctr.prepare(config, train=rows, **given)
    return pd.DataFrame(next(data.batches(split)).dense, columns=data.encoding.schema.dense_names)


@pytest.mark.parametrize("group", ["user", "user*item"])
def test_a_scored_row_reads_the_training_rows_of_its_ids(group):
    rows, new = log(), log(seed=1)
    sums = rows.groupby(group.split("*"))["click"].agg(["size", "sum"]) * 0.9
    seen, clicks = new.join(sums, on=group.split("*"))[["size", "sum"]].fillna(0).to_numpy().T
    usual = rows["click"].mean()
    rate, found = (clicks + 5 * usual) / (seen + 5), inputs(rows, "valid", valid=new)
    want = np.log(rate / (1 - rate) * (1 - usual) / usual)
    np.testing.assert_allclose(found[f"rate of {group}"], want, atol=1e-5)
    assert np.ptp(found[f"count of {group}"] - np.log1p(seen) / 3) < 1e-5


def test_a_training_row_never_reads_its_own_label_in_any_order():
    rows = log()
    a, b = rows.index[rows["click"] == 0][0], rows.index[rows["click"] == 1][0]
    swapped = rows.assign(click=rows["click"].mask(rows.index.isin([a, b]), 1 - rows["click"]))
    changed = (inputs(rows) != inputs(swapped)).any(axis=1)
    assert rows.loc[a, "user"] != rows.loc[b, "user"] and rows.loc[a, "item"] != rows.loc[b, "item"]
    assert changed.any() and not changed[[a, b]].any()
    np.testing.assert_allclose(inputs(rows[::-1])[::-1], inputs(rows), atol=1e-6)


def test_rivals_in_one_impression_are_not_counted():
    rows = log().assign(user=np.arange(600) // 4, click=np.arange(600) % 4 == 0)
    assert "rate of user" not in inputs(rows)


def test_they_are_stored_exported_and_carried_without_a_leak(tmp_path):
    rows, config = log(), helpers.config(features=FEATURES, output=tmp_path / "run")
    run, alone = jctr.fit(config, train=rows), {"mesh.nodes": 1, "mesh.local": 1}
    for stored in jctr.load(run.folder, overrides=alone), jctr.load(run.export(tmp_path / "model")):
        np.testing.assert_allclose(stored.predict(rows[:1]), run.predict(rows)[:1], atol=1e-6)

    def carried(later):
        warm = {"train": {"warm_start": run.folder, "shuffle": False, "batch_size": 600}}
        _, data = jctr.prepare(warm, train=later, overrides=alone)
        return data.encoding.counts["sums"].sum(axis=0)[0], next(data.batches("train")).dense

    assert carried(log(seed=1))[0] == pytest.approx(1.5 * 600 * 3)
    counts = inputs(rows)["count of user*item"]
    unseen = (counts == counts.min()).to_numpy()
    assert unseen.sum() > 50
    np.testing.assert_allclose(carried(rows)[1][unseen, -1], counts.min(), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("lasting", [True, False])
def test_validation_decides(lasting):
    """No id is seen five times, so only counts can know its rate, which may have turned since."""
    rng = np.random.default_rng(0)
    logits, users = rng.normal(0, 3, 3000), np.arange(12_000) % 3000

    def day(sign):
        clicks = rng.logistic(size=len(users)) < sign * logits[users]
        return {
            "click": clicks,
            "user": users,
            "item": rng.integers(0, 9, len(users)),
            "price": rng.random(len(users)),
        }

    config = helpers.config(
        embedding={"min_count": 5}, train={"batch_size": 256, "calibrate": False}
    )
    days = {"train": day(1), "valid": day(1 if lasting else -1)}
    run = jctr.fit(config, **days)
    assert bool(run._encoding.schema.counted) == lasting == (run.metrics["valid"]["auc"] > 0.75)
    assert jctr.prepare(run.config, **days)[0].dense_inputs == run.spec.dense_inputs
