"""The accuracy that docs/accuracy.md reports, held against the peers that it names."""

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model, metrics, preprocessing

import jctr
from jctr.data import synthetic
from jctr.data.config import Synthetic
from tests import helpers

pytestmark = pytest.mark.slow

ADULT = [
    *("age", "workclass", "fnlwgt", "education", "education_num", "marital_status", "occupation"),
    *("relationship", "race", "sex", "capital_gain", "capital_loss", "hours_per_week"),
    *("native_country", "income"),
]


def mean_test_auc(config, folder, **overrides):
    splits = {split: next(folder.glob(f"{split}.*")) for split in ("train", "valid", "test")}
    runs = (
        jctr.fit(config, **splits, overrides=overrides | {"train.seed": seed, "mesh.local": 1})
        for seed in range(3)
    )
    scores = [run.metrics["test"]["auc"] for run in runs]
    print("AUC", folder.name, overrides, np.round(scores, 4), round(np.mean(scores), 4))
    return np.mean(scores)


@pytest.mark.parametrize("model", helpers.sampled(*helpers.MODELS, usual=["deepfm"]))
def test_criteo(real_data, model):
    assert mean_test_auc("criteo", real_data / "criteo", model=model) >= 0.760


@pytest.mark.exhaustive
def test_dynamic_ids_match_a_vocabulary(real_data):
    def auc(ids):
        same = {"model": "deepfm", "features.counts": False}  # only a vocabulary can have counts
        return mean_test_auc("criteo", real_data / "criteo", **same, **{"embedding.ids": ids})

    assert auc("dynamic") == pytest.approx(auc("vocabulary"), abs=0.003)


def test_avazu(real_data):
    assert mean_test_auc("avazu", real_data / "avazu") >= 0.6957


def test_adult(real_data):
    features = {"label": {"name": "income", "positive": ">50K"}, "ignore": ["fnlwgt"]}
    config = {"data": {"columns": ADULT}, "features": features}
    assert mean_test_auc(config, real_data / "adult") >= 0.9201


@pytest.mark.exhaustive
def test_the_demo_closes_most_of_the_gap_that_logistic_regression_leaves():
    found = jctr.fit("demo", overrides={"mesh.local": 1}).metrics["test"]
    rows = Synthetic().rows
    train, test = (
        pd.concat(t.to_pandas() for t in synthetic.chunks(Synthetic(rows=count), stream=stream))
        for count, stream in [(rows, 0), (rows // 10, 2)]
    )

    def ids(frame):
        return np.hstack([(4 * np.log1p(frame.filter(regex="^I"))).round(), frame.filter(like="C")])

    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore").fit(ids(train))
    inputs, held_out = one_hot.transform(ids(train)), one_hot.transform(ids(test))
    linear = max(
        metrics.roc_auc_score(test["label"], model.decision_function(held_out))
        for c in (0.1, 1)
        for model in [
            linear_model.LogisticRegression(C=c, max_iter=300).fit(inputs, train["label"])
        ]
    )
    best = metrics.roc_auc_score(test["label"], test[synthetic.TRUTH])
    print("AUC", linear, found["auc"], best)
    assert found["best_possible_auc"] == pytest.approx(best)
    assert (found["auc"] - linear) / (best - linear) >= 0.8


def parquet_splits(folder):
    return {
        split: pd.read_parquet(folder / f"{split}.parquet") for split in ("train", "valid", "test")
    }


@pytest.mark.exhaustive
def test_two_labels_of_the_census_are_learned_as_well_together_as_alone(real_data):
    splits, both = parquet_splits(real_data / "census"), ["income", "never_married"]

    def aucs(model, labels):
        features = {"label": labels, "ignore": [name for name in both if name not in labels]}
        config = {"features": features, "model": model, "mesh": {"local": 1}}
        found = jctr.fit(config, **splits, verbose=False).metrics["test"]
        scores = [own["auc"] for own in found.get("labels", {0: found}).values()]
        print("AUC", model, labels, np.round(scores, 4))
        return scores

    alone = np.ravel([aucs("deepfm", [name]) for name in both])
    for model in "deepfm", "mmoe", "ple":
        assert (aucs(model, both) > alone - 0.002).all()


def conversions(rows, seed):
    """2% of the clicks convert. What makes a user like an item moves both."""
    world, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    liking, buying = world.normal(size=(2, 2, 500))
    ids = rng.integers(0, 500, (2, rows))
    likes, buys = (own[0, ids[0]] + own[1, ids[1]] for own in (liking, buying))
    click = rng.random(rows) < 1 / (1 + np.exp(1.6 - 0.8 * likes))
    converts = rng.random(rows) < 1 / (1 + np.exp(4.85 - 0.6 * likes - 0.4 * buys))
    columns = {"user": ids[0], "item": ids[1], "click": click, "conversion": click & converts}
    return pd.DataFrame(columns)


@pytest.mark.exhaustive
def test_given_beats_learning_conversions_from_the_clicks_alone():
    train, test = conversions(200_000, 0), conversions(500_000, 1)

    def fit(label, rows):
        features = {"label": label, "categorical": ["user", "item"]}
        return jctr.fit({"features": features, "mesh": {"local": 1}}, train=rows, verbose=False)

    click, both = fit(["click", {"name": "conversion", "given": "click"}], train).predict(test).T
    alone = fit("conversion", train[train["click"]]).predict(test)
    clicked, truth = test["click"], test["conversion"]
    after = [metrics.roc_auc_score(truth[clicked], x[clicked]) for x in (both / click, alone)]
    overall = [metrics.roc_auc_score(truth, x) for x in (both, click * alone)]
    print("rate", truth[clicked].mean(), "AUC on clicks", after, "on all rows", overall)
    print("calibration", calibration := both.mean() / truth.mean())
    assert after[0] > after[1] and overall[0] > overall[1]
    assert calibration == pytest.approx(1, abs=0.1) and (both <= click).all()


@pytest.mark.exhaustive
def test_attention_and_the_transformer_beat_a_mean_on_real_histories(real_data):
    splits = parquet_splits(real_data / "beauty")

    def auc(pooling):
        history = {"name": "history", "candidate": "item_id", "pooling": pooling}
        history |= {} if pooling == "mean" else {"along": "history_categories"}
        side = {"name": "history_categories", "candidate": "category_id"}
        features = {"label": "label", "categorical": ["item_id", "category_id", history, side]}
        config = {"features": features | {"counts": False}, "mesh": {"local": 1}}
        runs = (
            jctr.fit(config | {"train": {"seed": n}}, **splits, verbose=False) for n in range(3)
        )
        scores = [run.metrics["test"]["auc"] for run in runs]
        print("AUC", pooling, np.round(scores, 4), round(np.mean(scores), 4))
        return np.mean(scores)

    mean, *learned = map(auc, ["mean", "attention", "transformer"])
    assert min(learned) > mean and max(learned) >= 0.8
