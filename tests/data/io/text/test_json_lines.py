"""JSON Lines, against Python's `json` and the same rows as a table."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jctr
from tests import helpers
from tests.data.helpers import assert_same, cells_of, encode, refusal, source


def dumped(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("name", ["a.jsonl", "a.ndjson", "a.jsonl.gz", "a.json.zst"])
def test_values_keep_their_types(small_chunks, write, name):
    rng = np.random.default_rng(0)
    rows = [
        {
            "y": bool(at % 2),
            "id": int(rng.integers(2**62)) if at % 5 else None,
            "price": rng.random(),
            "day": f"2024-01-{1 + at % 28:02}",
            "title": 'two\nlines, "é"',
            "history": rng.integers(2**60, size=at % 3).tolist(),
            "geo": {"since": "2024-01-01 10:00:00", "days": ["2024-01-01"]},
        }
        for at in range(40)
    ]
    assert cells_of(source(write(name, dumped(rows)))) == [list(row.values()) for row in rows]


def test_keys_may_be_absent_or_in_any_order(small_chunks, write):
    rows = [{"y": 1, "a": "b"}] * 50 + [{"late": 7, "y": 0}, {"y": 1}]
    want = [[row.get(key) for key in ("y", "a", "late")] for row in rows]
    assert (
        cells_of(source(write("a.jsonl", "\ufeff" + dumped(rows).replace("\n", "\r\n\n")))) == want
    )


def test_a_part_file_may_lack_a_key(tmp_path, write):
    write("part-0.json", dumped([{"y": 1}]))
    write("part-1.json", dumped([{"y": 0, "a": "b"}]))
    assert cells_of(source(tmp_path)) == [[1, None], [0, "b"]]
    assert_same(encode(tmp_path), encode({"y": [1, 0], "a": [None, "b"]}))


@pytest.mark.parametrize(
    "ids", [[7, "a7", "7", None], [2**64 - 1, 2**64 - 2, 1, 2], [2**60, 2**60 + 1, 0.5, 7]]
)
def test_ids_of_several_types_are_those_of_a_csv(write, ids):
    rows = [{"y": at % 2, "a": value} for at, value in enumerate(ids)]
    text = pd.DataFrame(rows, dtype=object).to_csv(index=False)
    paths = write("a.jsonl", dumped(rows)), write("a.csv", text)
    assert_same(*(encode(path, categorical=[{"name": "a", "ids": "hash"}]) for path in paths))


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b'{"y": 1, "a": ', ": not JSON"),
        (b'{"y": 1} {"y": 1}', ": not JSON"),
        (b"[1, 2]", ": [1, 2] is not a JSON object"),
        (b"null", ": None is not a JSON object"),
        (b'{"y": 1, "a": "caf\xe9"}', ": not UTF-8"),
        (b'{"y": 7, "a": "b"}', ", column 'y': 7 is not a label"),
        pytest.param(
            b'{"y": 1, "b": ' + b"[" * 10**5 + b"]" * 10**5 + b"}", ": not JSON", id="deep"
        ),
    ],
)
def test_a_fault_is_named_by_its_line(write, line, problem):
    good = b'{"y": 1, "a": "b"}\n\n' * 600
    path = write("a.jsonl", good + line + b"\n" + good)
    assert refusal(encode, path, categorical=["a"]).startswith(f"{path}, line 1201{problem}")


def test_a_json_array_is_named(write):
    assert "a JSON array starts here" in refusal(source, write("a.json", '[{"y": 1}]'))


def test_a_model_scores_the_json_lines_of_pandas_and_polars(tmp_path):
    rows = helpers.clicks()
    pd.DataFrame(rows).to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    pl.DataFrame(rows).drop("click").write_ndjson(tmp_path / "b.ndjson")
    run = jctr.fit(helpers.config(), train=tmp_path / "a.jsonl")
    for name in "a.jsonl", "b.ndjson":
        np.testing.assert_allclose(run.predict(tmp_path / name), run.predict(rows), atol=1e-6)
