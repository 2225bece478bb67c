"""The accuracy that docs/accuracy.md reports, held against the peers that it names."""

import functools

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


@functools.cache
def criteo_auc(folder, model, ids="vocabulary"):
    return mean_test_auc("criteo", folder / "criteo", **{"model": model, "embedding.ids": ids})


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
    assert criteo_auc(real_data, model) >= 0.760


@pytest.mark.exhaustive
def test_dynamic_ids_match_a_vocabulary(real_data):
    dynamic = criteo_auc(real_data, "deepfm", "dynamic")
    assert dynamic == pytest.approx(criteo_auc(real_data, "deepfm"), abs=0.003)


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
