"""A chunk that was kept encodes as the text that it came from does."""

import numpy as np
import pandas as pd
import pytest

from jctr.data.features.inference import sample
from jctr.data.io.text import delimited
from jctr.data.spool import Spool
from tests.data.helpers import assert_same, dataset, fitted, held_out, refusal, source

FEATURES = {
    "missing": "NA",
    "weight": "w",
    "dense": ["count", {"name": "price", "transform": "standard"}],
    "categorical": [
        {"name": "user", "min_count": 2},
        {"name": "again", "column": "user", "ids": "dynamic"},
        {"name": "slot", "ids": "identity"},
        {"name": "tags", "separator": "|"},
    ],
    "crosses": [["user", "count"], ["slot", "other"]],
}


def log(rows=600):
    rng = np.random.default_rng(0)
    columns = {
        "count": rng.integers(-3, 40, rows),
        "price": rng.normal(size=rows),
        "user": rng.choice([*"abcde", "NA", "0", "-1", str(2**63), *map(str, range(200))], rows),
        "slot": rng.integers(0, 9, rows),
        "other": rng.choice([*"xyz"], rows),
        "tags": ["|".join(rng.choice([*"pqrs"], n)) for n in rng.integers(0, 4, rows)],
    }
    gaps = pd.DataFrame(columns, dtype=object).mask(rng.random((rows, len(columns))) < 0.1)
    return gaps.assign(y=rng.integers(0, 2, rows), w=rng.random(rows))


@pytest.fixture
def parses(monkeypatch):
    rows, parse = [], delimited.parse
    monkeypatch.setattr(delimited, "parse", lambda *given: rows.append(given[3]) or parse(*given))
    return rows


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
@pytest.mark.parametrize("memory", [0, 20_000, np.inf])
def test_each_row_is_parsed_once_to_the_same_batches(
    small_chunks, tmp_path, parses, name, memory, monkeypatch
):
    monkeypatch.setattr(sample, "_CHUNKS", 1)
    monkeypatch.setattr(sample, "_ROWS", 1)
    log().to_csv(path := tmp_path / name, index=False)
    kept = source(path)
    kept.parsed.spool = Spool(memory, tmp_path)
    train, valid = held_out(kept)
    encoding = fitted(train, **FEATURES)
    got = [list(dataset(rows, encoding, 50).batches("train")) for rows in (valid, train)]
    assert sum(parses) == 600 + sum(kept.spread(1).sizes)  # a first look, for the types

    train, valid = held_out(source(path))
    assert_same(
        got, [list(dataset(rows, encoding, 50).batches("train")) for rows in (valid, train)]
    )
    users = log()["user"].drop(index=np.random.default_rng(0).choice(600, 60, replace=False))
    assert len(encoding.vocabularies["user"]) == (users.value_counts().drop("NA") >= 2).sum()


def test_more_distinct_values_than_two_bytes_can_number():
    ids = np.random.default_rng(0).permutation(1 << 16)
    rows = source({"y": ids % 2, "a": ids})
    encoding = fitted(rows, categorical=[{"name": "a", "min_count": 1}])
    (batch,) = dataset(rows, encoding, len(ids)).batches("train")
    assert_same(batch.keys[:, 0], ids)


def test_a_bad_value_in_a_kept_chunk_is_named_by_its_line(write):
    rows = source(write("a.csv", "y,a,x\n1,a,1\n\n0,b,1e39\n"))
    rows.parsed.spool = Spool()
    message = refusal(fitted, rows, dense=["x"], categorical=["a"])
    assert "a.csv, line 4, column 'x': '1e39' is infinite" in message
