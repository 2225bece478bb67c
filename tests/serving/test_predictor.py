import concurrent.futures
import dataclasses
import json

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import jctr
from jctr.serving import drift, inputs
from tests import helpers
from tests.serving import cases


@pytest.mark.parametrize("count", [0, 1, 2500])
def test_an_export_scores_as_its_run_does(run, predictor, count):
    rows = cases.new_rows(count)
    got = predictor.predict(rows)
    assert (got.shape, got.dtype) == ((count,), np.float64)
    np.testing.assert_allclose(got, run.predict(rows), rtol=0, atol=1e-6)


def test_it_evaluates_as_validation_did(run, predictor):
    got, want = predictor.evaluate(helpers.clicks(400, seed=1)), dict(run.metrics["valid"])
    assert got.pop("unseen") == want.pop("unseen")
    assert got == pytest.approx(want, abs=1e-6)
    assert predictor.metrics == run.metrics


def test_no_rows_are_answered_without_the_model(predictor, tmp_path):
    def fail(*_):
        raise AssertionError("the model was called")

    idle = dataclasses.replace(predictor, _program=fail)
    cases.new_rows(0).to_pandas().to_csv(tmp_path / "empty.csv", index=False)
    for nothing in [], cases.new_rows(0), tmp_path / "empty.csv":
        assert idle.predict(nothing).shape == (0,)
    assert (idle.evaluate([])["rows"], idle.evaluate([])["auc"]) == (0, None)
    with pytest.raises(AssertionError, match="was called"):
        idle.predict(cases.new_rows(1))


@pytest.mark.slow
def test_every_size_to_1000_compiles_at_most_11_times(exported):
    predictor, rows, compiled = jctr.load(exported), cases.new_rows(1000), []
    want = predictor.predict(rows)

    def count(event, _, **__):
        compiled.append(event == "/jax/core/compile/backend_compile_duration")

    predictor = dataclasses.replace(jctr.load(exported), metrics={})
    jax.monitoring.register_event_duration_secs_listener(count)
    try:
        for size in range(1, 1001):
            np.testing.assert_allclose(predictor.predict(rows[:size]), want[:size], atol=1e-6)
    finally:
        jax.monitoring.unregister_event_duration_listener(count)
    assert 1 <= sum(compiled) <= 11


def test_long_lists_bring_no_new_shapes_and_lose_no_id(run, predictor):
    lengths = [0, 700, 3, 900, 900, 900, 900, 0, 1]
    rows = cases.new_rows(len(lengths)).to_pydict()
    rows["tags"] = [[n % 7 for n in range(length)] for length in lengths]
    np.testing.assert_allclose(predictor.predict(rows), run.predict(rows), atol=1e-5)

    schema = predictor._encoding.schema
    (batch,) = predictor._batches(predictor._open(rows, labelled=False), labelled=False)
    pieces = [piece for _, piece in inputs.pieces(schema, batch)]
    assert len(pieces) > 1
    assert len({len(piece["list_ids"]) / len(piece["keys"]) for piece in pieces}) == 1


def test_rows_may_be_dicts_or_columns_and_ids_may_be_text(run, predictor):
    rows = [
        {"user": 1, "item": "3", "price": 2.5, "tags": "4|5", "unused": object()},
        {"user": "2", "item": 4.0, "price": "7", "tags": None},
        {"user": "new", "item": None, "tags": "6"},
    ]
    plain = {
        "user": [1, 2, 999],
        "item": [3, 4, None],
        "price": [2.5, 7, None],
        "tags": [[4, 5], [], [6]],
    }
    want = run.predict(pd.DataFrame(plain))
    for given in rows, plain, pa.table(plain):
        np.testing.assert_allclose(predictor.predict(given), want, atol=1e-6)
    np.testing.assert_array_equal(run.predict(rows), want)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"user": 1, "itm": 2, "price": 1, "tags": ""}], "no column 'item'. Did you mean 'itm'"),
        ([{"user": 1, "item": 2, "price": "cheap", "tags": ""}], "row 1, column 'price': 'cheap'"),
        ([{"user": 1, "item": 1e30, "price": 1, "tags": ""}], "row 1, column 'item': 1e\\+30"),
        ({"user": "ab", "item": "cd", "price": "12", "tags": "34"}, "list of one dict"),
        ([{"user": "\ud800", "item": 2, "price": 1, "tags": ""}], "'user': .* is not UTF-8"),
        (pd.Series({"user": 1, "item": 2}), "is a Series"),
        ([1, 2], "a list of dicts"),
    ],
)
def test_a_bad_request_is_named(predictor, rows, message):
    with pytest.raises(jctr.Error, match=message):
        predictor.predict(rows)


def test_threads_can_share_a_predictor(predictor):
    rows = cases.new_rows(64).to_pylist()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        got = np.concatenate(list(pool.map(lambda row: predictor.predict([row]), rows)))
    np.testing.assert_allclose(got, predictor.predict(rows), atol=1e-6)


def test_encode_gives_the_documented_arrays(predictor):
    rows = {"user": [1, 1], "item": [2, 2], "price": [0, np.e - 1], "tags": ["", "3|4|3"]}
    got = predictor.encode(rows)
    assert (got["keys"].shape, got["keys"].dtype) == ((2, 2), np.int32)
    np.testing.assert_allclose(got["dense"], [[0], [1]], atol=1e-7)
    assert got["list_bags"].tolist() == [1, 1, 1, 0]
    np.testing.assert_allclose(got["list_weights"], [1 / 3, 1 / 3, 1 / 3, 0])
    assert (got["list_ids"][0] == got["list_ids"][2], got["list_ids"][3]) == (True, -1)


def test_an_export_can_read_other_files_but_not_change_its_model(predictor, exported, tmp_path):
    (tmp_path / "bare.txt").write_text("3;1;2.5;4\n")
    bare = jctr.load(exported, overrides={"data.columns": ["item", "user", "price", "tags"]})
    want = predictor.predict([{"item": 3, "user": 1, "price": 2.5, "tags": "4"}])
    np.testing.assert_array_equal(bare.predict(tmp_path / "bare.txt"), want)
    with pytest.raises(jctr.Error, match=r"precision\.compute is fixed"):
        jctr.load(exported, overrides={"precision.compute": "bfloat16"})
    with pytest.raises(jctr.Error, match=r"data\.negative_sampling is fixed"):
        jctr.load(exported, overrides={"data.negative_sampling": 0.5})


@pytest.mark.parametrize("which", ["run", "predictor"])
def test_ids_in_another_format_are_warned_of(request, capsys, which):
    model, rows = request.getfixturevalue(which), helpers.clicks(300, seed=2)
    capsys.readouterr()
    model.predict(rows)
    assert "Warning" not in capsys.readouterr().err
    rows["user"] = [f"u{user}" for user in rows["user"]]
    rows["tags"] = [tags.replace("|", "/") for tags in rows["tags"]]
    for score in dataclasses.replace(model).predict, dataclasses.replace(model).evaluate:
        score(rows)
        lines = [line for line in capsys.readouterr().err.splitlines() if "Warning" in line]
        assert len(lines) == 2
        assert "'user' has an unseen id in 100% of the rows" in lines[0]
        assert "'tags' has 0." in lines[1]


@pytest.mark.parametrize(
    ("usual", "share", "rows", "warns"),
    [
        (0.0, 1.0, 99, False),
        (0.0, 1.0, 100, True),
        (0.0, 0.15, 100, False),
        (0.0, 0.15, 10_000, True),
        (0.01, 0.05, 100_000, False),
        (0.3, 0.45, 100_000, False),
        (0.3, 0.7, 100_000, True),
        (0.8, 1.0, 100_000, True),
    ],
)
def test_only_a_large_and_certain_rise_is_a_warning(predictor, usual, share, rows, warns):
    valid = {"rows": 10_000, "unseen": {"user": round(usual * 10_000)}}
    found = drift.unseen_ids(predictor._encoding.schema, {"user": round(share * rows)}, rows, valid)
    assert len(list(found)) == warns


def test_the_commands_export_evaluate_and_predict(run, command, tmp_path):
    rows, model = pd.DataFrame(helpers.clicks(60, seed=3)), tmp_path / "model"
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    assert command("export", run.folder, model)[:2] == (0, f"{model}\n")
    status, out, _ = command("evaluate", model, file, "--json")
    assert (status, json.loads(out)["auc"]) == (0, pytest.approx(run.evaluate(rows)["auc"]))
    assert command("predict", model, file, "-o", tmp_path / "p.csv", "--keep", "user")[0] == 0
    written = pd.read_csv(tmp_path / "p.csv")
    assert written["user"].tolist() == rows["user"].tolist()
    np.testing.assert_allclose(written["probability"], run.predict(rows), atol=1e-6)

    status, _, err = command("export", model, tmp_path / "again")
    assert (status, "is an export" in err) == (2, True)
    status, _, err = command("export", run.folder, tmp_path / "other", "--format", "torch")
    assert (status, "no export format 'torch'" in err) == (2, True)
