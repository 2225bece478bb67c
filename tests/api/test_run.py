"""What a notebook can ask of a run."""

import base64
import dataclasses
import html.parser
import io
import json

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn import calibration, metrics

import jctr
from jctr.training.storage import to_static
from tests import helpers
from tests.serving import cases

MARKUP = '<img src=x onerror="alert(1)">'


def frame(count=200, seed=0):
    rows = pd.DataFrame(helpers.clicks(count, seed=seed))
    return rows.assign(user="u" + rows["user"].astype(str)).rename(columns={"click": MARKUP})


TRAIN, TEST = frame(), frame(400, seed=1)
LABELS = TEST[MARKUP]


@pytest.fixture(scope="module")
def run():
    config = cases.config(features={"label": MARKUP}, embedding={"min_count": 2})
    return jctr.fit(config, train=TRAIN, valid=TEST)


def test_the_summary_shows_metrics_and_curves_and_keeps_text_as_text(run):
    tags, texts, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(run._repr_html_())
    assert {"deepfm", MARKUP, f"{run.metrics['valid']['auc']:.4f}"} <= set(texts)
    (image,) = (attributes for tag, attributes in tags if tag == "img")
    pixels = pyplot.imread(io.BytesIO(base64.b64decode(image["src"].partition(",")[2])))
    assert pixels.std() > 0.05
    assert not pyplot.get_fignums()
    assert "<img" not in dataclasses.replace(run, history=(), metrics={})._repr_html_()


def test_curves_follow_the_history(run):
    losses, aucs = run.plot_curves(label="_a $\\b$")
    assert losses.lines[0].get_xydata().tolist() == [[r["step"], r["loss"]] for r in run.history]
    assert list(aucs.lines[0].get_ydata()) == [r["valid"]["auc"] for r in run.history]
    assert len(aucs.get_legend().get_texts()) == 1
    aucs.figure.canvas.draw()  # fails if the label is taken for mathematics
    with pytest.raises(jctr.Error, match="no history"):
        dataclasses.replace(run, history=()).plot_curves()


def test_roc_and_calibration_match_scikit_learn(run):
    scores = run.predict(TEST)
    false, true, _ = metrics.roc_curve(LABELS, scores, drop_intermediate=False)
    np.testing.assert_allclose(run.plot_roc(TEST).lines[1].get_xydata().T, [false, true])
    # 8 doesn't divide the 399 gaps between scores, so no edge is left to rounding.
    observed, predicted = calibration.calibration_curve(
        LABELS, scores, n_bins=8, strategy="quantile"
    )
    drawn = run.plot_calibration(TEST, bins=8).lines[1].get_xydata().T
    np.testing.assert_allclose(drawn, [predicted, observed])
    with pytest.raises(jctr.Error, match="both clicks and non-clicks"):
        run.plot_roc(TEST[LABELS == 1])


def test_slices_and_grouped_auc_match_scikit_learn(run):
    site = np.random.default_rng(0).choice(["7", " 7.0", "b", "c", None], len(TEST))
    site[np.flatnonzero(LABELS)[:3]] = "only clicks"
    rows = TEST.assign(site=site)
    found = run.evaluate(rows, by="site", group="site")
    rows = rows.assign(score=run.predict(rows), site=rows["site"].replace(" 7.0", "7"))
    slices = {str(s["value"]).removesuffix(".0"): s for s in found["slices"]}
    aucs, sizes = [], []
    for value, own in rows.groupby(rows["site"].fillna("None")):
        got = slices.pop(value)
        assert got["rows"] == len(own)
        want = metrics.log_loss(own[MARKUP], own["score"], labels=[0, 1])
        assert got["logloss"] == pytest.approx(want)
        if value == "only clicks":
            assert got["auc"] is None
            continue
        assert got["auc"] == pytest.approx(metrics.roc_auc_score(own[MARKUP], own["score"]))
        if value != "None":
            aucs, sizes = [*aucs, got["auc"]], [*sizes, len(own)]
    assert (slices, found["groups"]) == ({}, 3)
    assert found["grouped_auc"] == pytest.approx(np.average(aucs, weights=sizes))
    assert np.all(np.diff([s["rows"] for s in found["slices"]]) <= 0)
    nothing = run.evaluate(rows[:0], by="site", group="site")
    assert (nothing["slices"], nothing["grouped_auc"]) == ([], None)
    with pytest.raises(jctr.Error, match="Did you mean 'item'"):
        run.evaluate(rows, by="itm")
    with pytest.raises(jctr.Error, match="the name of one column"):
        run.evaluate(rows, by=["item", "user"])


def test_the_command_prints_slices(run, command, tmp_path, monkeypatch):
    monkeypatch.setattr("jctr.cli.score.load", lambda *_, **__: run)
    TEST.to_csv(tmp_path / "test.csv", index=False)
    arguments = "evaluate", "run", tmp_path / "test.csv", "--by", "item", "--group", "user"
    want = run.evaluate(TEST, by="item", group="user")
    assert json.loads(command(*arguments, "--json")[1]) == want
    _, grouped, _, largest, *others = command(*arguments)[1].splitlines()
    assert f"grouped AUC {want['grouped_auc']:.4f}" in grouped
    first = want["slices"][0]
    assert largest.split()[:3] == [first["value"], str(first["rows"]), f"{first['auc']:.4f}"]
    assert len(others) == 10


def assert_vectors_are_those_read(run, table, column, source=None):
    """Each id's vector is the row of its table that scoring the id reads."""
    rows = TRAIN[: len(table)].assign(**{source or column: table["id"].to_pylist()})
    spec, _, weights, encoding = to_static.convert(run.spec, run.state, run._encoding)
    block = run._open(rows, labelled=False).first_block(encoding.schema.columns(labelled=False))
    batch = encoding.encode(block, labelled=False)
    read = batch.lists.ids if column == "tags" else batch.keys[:, spec.fields.index(column)]
    want = np.asarray(weights["embedding", column])[read]
    np.testing.assert_array_equal(table["vector"].to_pylist(), want)


def test_embeddings_come_by_raw_id(run):
    users, counts = run.embeddings("user"), TRAIN["user"].value_counts()
    frame = users.to_pandas().set_index("id")
    assert frame["count"].to_dict() == counts.to_dict()
    assert frame["count"].tolist() == counts.tolist()
    assert frame["rare"].to_dict() == (counts < 2).to_dict()
    assert_vectors_are_those_read(run, users, "user")

    tags = run.embeddings("tags")
    assert set(tags["id"].to_pylist()) == set(range(25))
    assert_vectors_are_those_read(run, tags, "tags")

    chosen = run.embeddings("user", data={"user": ["new", "u1", "u1", None]}).to_pydict()
    assert (chosen["id"], chosen["rare"]) == (["u1", "new"], [False, True])
    assert len(run.embeddings("user", data={"user": [None]})) == 0
    with pytest.raises(jctr.Error, match="'price' is not a categorical column"):
        run.embeddings("price")


@pytest.mark.slow
def test_a_saved_sharded_run_gives_embeddings_in_every_id_mode(tmp_path):
    TRAIN.to_csv(tmp_path / "train.csv", index=False)
    modes = "hash", "identity", "dynamic"
    columns = [{"name": ids, "column": "item", "ids": ids, "rows": 400} for ids in modes]
    config = cases.config(
        features={"label": MARKUP, "categorical": columns},
        embedding={"placement": "rows"},
        mesh={"local": 2},
        output=str(tmp_path / "run"),
    )
    trained = jctr.fit(config, train=tmp_path / "train.csv")
    loaded = jctr.load(tmp_path / "run", overrides={"mesh.local": 1})
    for ids in modes:
        items = loaded.embeddings(ids)
        assert sorted(items["id"].to_pylist()) == list(range(11))
        assert not any(items["rare"].to_pylist())
        assert items == trained.embeddings(ids)
        assert_vectors_are_those_read(trained, items, ids, "item")
    with pytest.raises(jctr.Error, match="holds '400', but its ids are the integers from 0 to 399"):
        loaded.embeddings("identity", data={"item": [400]})
