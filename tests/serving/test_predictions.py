import csv

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jctr
from jctr.data.io import base
from tests import helpers


def rows_with(ids, name="id"):
    return pd.DataFrame(helpers.clicks(len(ids), seed=4) | {name: ids})


@pytest.mark.parametrize("which", ["run", "predictor"])
def test_kept_columns_stay_beside_their_rows_across_chunks(request, which, tmp_path, monkeypatch):
    model, rows = request.getfixturevalue(which), rows_with(np.arange(250) + 2**62)
    want = model.predict(rows)
    monkeypatch.setattr(base, "CHUNK_ROWS", 32)
    rows[:99].to_parquet(tmp_path / "in-0.parquet")
    rows[99:].to_parquet(tmp_path / "in-1.parquet")
    report = model.write_predictions(tmp_path / "in-*", tmp_path / "out.parquet", keep=["id"])
    written = pq.read_table(tmp_path / "out.parquet")
    assert (report["rows"], written.column_names) == (250, ["id", "probability"])
    assert written["id"].to_pylist() == rows["id"].tolist()
    np.testing.assert_allclose(written["probability"], want, atol=1e-6)


def test_no_cell_of_a_csv_is_a_formula_and_parquet_is_verbatim(predictor, tmp_path):
    ids = ["=1+1", "@SUM(A1)", "+A1", "-2+3", " =A1", "-5", "007", 'a,"b"', "é"]
    rows_with(ids, "=id, too").to_csv(tmp_path / "in.csv", index=False)
    for output in "out.csv", "out.parquet":
        predictor.write_predictions(tmp_path / "in.csv", tmp_path / output, keep="=id, too")
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        cells = [row[0] for row in csv.reader(file)]
    assert cells == ["'=id, too", *(f"'{formula}" for formula in ids[:5]), *ids[5:]]
    assert pq.read_table(tmp_path / "out.parquet")["=id, too"].to_pylist() == ids


def test_no_rows_give_a_header(predictor, tmp_path):
    predictor.write_predictions(rows_with([1])[:0], tmp_path / "out.csv", keep="id")
    assert (tmp_path / "out.csv").read_text() == "id,probability\n"


def test_a_late_bad_row_leaves_the_old_file(predictor, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "CHUNK_ROWS", 32)
    rows = helpers.clicks(200)
    rows["price"] = [*rows["price"][:-1], "cheap"]
    (tmp_path / "out.csv").write_text("yesterday's")
    with pytest.raises(jctr.Error, match="row 200, column 'price'"):
        predictor.write_predictions(rows, tmp_path / "out.csv")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("out.csv", "yesterday's")]


@pytest.mark.parametrize(
    ("output", "keep", "message"),
    [
        ("folder", (), "Name a .csv, .tsv or .parquet file"),
        ("out.bin", (), "Name a .csv, .tsv or .parquet file"),
        ("in.parquet", (), "holds input for this model"),
        ("out.csv", "idd", "Did you mean 'id'"),
        ("out.csv", "probability", "its own column"),
        ("out.csv", "id", "column 'id' holds list<.*Write Parquet"),
    ],
)
def test_an_output_that_cannot_be_is_refused(predictor, tmp_path, output, keep, message):
    pq.write_table(pa.table(rows_with([[1], [2, 3]])), tmp_path / "in.parquet")
    (tmp_path / "folder").mkdir()
    with pytest.raises(jctr.Error, match=message):
        predictor.write_predictions(tmp_path / "in.parquet", tmp_path / output, keep=keep)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["folder", "in.parquet"]


def test_no_file_of_input_is_replaced_but_earlier_predictions_are(predictor, tmp_path):
    rows, log = helpers.clicks(2), tmp_path / "log.parquet"
    pq.write_table(pa.table(rows), log)
    with pytest.raises(jctr.Error, match="holds input for this model"):
        predictor.write_predictions(rows, log)
    assert pq.read_table(log) == pa.table(rows)
    for _ in range(2):
        predictor.write_predictions(rows, tmp_path / "out.parquet", keep=list(rows))
