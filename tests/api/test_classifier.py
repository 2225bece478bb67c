import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import base, compose, model_selection, pipeline, preprocessing

import jctr
from tests import helpers

FRAME = pd.DataFrame(helpers.clicks(900)).drop(columns="tags")
Y = FRAME.pop("click").map({0: "skipped", 1: "opened"})
CONFIG = {key: own for key, own in helpers.config(train={"epochs": 6}).items() if key != "features"}


def test_it_is_fit_with_the_second_class_as_the_click_and_it_pickles():
    weights = np.random.default_rng(0).random(len(Y))
    model = base.clone(jctr.Classifier(CONFIG)).fit(FRAME, Y, sample_weight=weights)
    features = {"features": {"label": {"name": "y", "positive": "skipped"}, "weight": "w"}}
    want = jctr.fit(CONFIG | features, train=FRAME.assign(y=Y, w=weights)).predict(FRAME)
    assert base.is_classifier(model)
    assert model.classes_.tolist() == ["opened", "skipped"]
    np.testing.assert_allclose(model.predict_proba(FRAME), np.stack([1 - want, want], 1), atol=1e-6)
    assert model.score(FRAME, Y) == np.mean((want > 0.5) == (Y == "skipped"))
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(copy.predict_proba(FRAME)[:, 1], want, atol=1e-6)


@pytest.mark.slow
def test_it_is_cross_validated_in_a_pipeline():
    columns = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore", max_categories=8), ["user", "item"]),
        (preprocessing.StandardScaler(), ["price"]),
    )
    steps = pipeline.make_pipeline(columns, jctr.Classifier(CONFIG))
    steps.set_params(classifier__config__embedding__dim=2)
    assert (steps[-1].config["embedding"]["dim"], CONFIG["embedding"]["dim"]) == (2, 4)
    assert model_selection.cross_val_score(steps, FRAME, Y, cv=2, scoring="roc_auc").min() > 0.7


def test_mistakes_are_named():
    with pytest.raises(jctr.Error, match="two classes"):
        jctr.Classifier().fit(FRAME, FRAME["item"])
    with pytest.raises(jctr.Error, match="has a missing one"):
        jctr.Classifier().fit(FRAME[:3], ["yes", None, "no"])
    with pytest.raises(jctr.Error, match="X has 900 rows, and y has 899"):
        jctr.Classifier().fit(FRAME, Y[1:])
    with pytest.raises(jctr.Error, match="and sample_weight has 2"):
        jctr.Classifier().fit(FRAME, Y, sample_weight=[1, 2])
    with pytest.raises(jctr.Error, match="isn't fitted"):
        jctr.Classifier().predict(FRAME)


@pytest.mark.parametrize(
    ("label", "y"),
    [(["a", "b"], [0, 1]), ({"name": "a", "task": "regression"}, [0, 1]), ("a", [[0, 1], [1, 0]])],
)
def test_other_labels_are_refused_and_never_become_inputs(label, y):
    with pytest.raises(jctr.Error, match="one binary label"):
        jctr.Classifier({"features": {"label": label}}).fit({"x": [1, 2], "b": [0, 1]}, y)
