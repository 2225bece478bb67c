import numpy as np
import pandas as pd
import pytest

import jctr
from jctr.data import holdout
from jctr.data.io.cells import Column
from tests.data.helpers import held_out, source


def numbered(rows):
    return {"n": np.arange(rows)}


def numbers(rows):
    chunks = rows.map(lambda _, block: block.numbers([Column("n")])[:, 0].tolist(), ["n"])
    return [int(n) for chunk in chunks for n in chunk]


@pytest.mark.parametrize("by", ["random", "last"])
def test_holdout_parts_the_rows_alike_in_every_format(small_chunks, write, by):
    text = write("a.csv.gz", "n\n" + "".join(f"{n}\n" for n in range(500)))
    splits = [held_out(source(data), share=0.2, by=by) for data in (numbered(500), text)]
    (train, valid), others = ([numbers(part) for part in split] for split in splits)
    assert [train, valid] == others
    assert [part.rows for part in splits[0]] == [len(train), len(valid)] == [400, 100]
    assert sorted(train + valid) == list(range(500))
    assert (valid == list(range(400, 500))) == (by == "last")


@pytest.mark.parametrize(("rows", "share", "held"), [(1, 0.9, 0), (9, 0, 0), (900, 0.5, 40)])
def test_holdout_is_capped_and_leaves_a_row_to_train_on(monkeypatch, rows, share, held):
    monkeypatch.setattr(holdout, "MAX_ROWS", 40)
    train, valid = held_out(source(numbered(rows)), share=share)
    assert (train.rows, valid.rows) == (rows - held, held)


def test_a_held_out_row_knows_its_line(write):
    path = write("a.csv", "n,m\n0,\n1,\n\n2,\n3,\n")
    _, valid = held_out(source(path), share=0.5, by="last")
    assert valid.first_block(["n"]).locate(0) == f"{path}, line 5"


def test_a_sample_is_bounded_and_spread(small_chunks):
    sample = numbers(source(numbered(1600)).sample(160))
    assert len(set(sample)) == 160
    assert min(sample) < 500 and max(sample) > 1100


def test_fingerprints_follow_content_not_names(write):
    first, same, other = (write(*f) for f in [("a", "n\n1\n"), ("b", "n\n1\n"), ("c", "n\n2\n")])
    assert source(first).fingerprint() == source(same).fingerprint() != source(other).fingerprint()
    tables = [source({"n": [n]}).fingerprint() for n in (1, 1, 2)]
    assert tables[0] == tables[1] != tables[2]


@pytest.mark.parametrize("form", ["typed", "text", "number"])
def test_the_last_rows_by_a_column_are_held_out(form, tmp_path):
    days = np.random.default_rng(0).permutation(200)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    when = {"typed": times, "text": times.strftime("%d.%m.%Y"), "number": days}[form]
    rows = pd.DataFrame({"y": days % 2, "day": days, "when": when})
    for at in 0, 1:
        rows[at::2].to_parquet(tmp_path / f"{at}.parquet")
    features = {"label": "y", "categorical": [{"name": "day", "ids": "identity"}]}
    config = {"features": features, "data": {"holdout": {"column": "when"}}}
    _, data = jctr.prepare(config, train=tmp_path)
    held = np.concatenate([batch.keys[batch.weights > 0, 0] for batch in data.batches("valid")])
    assert sorted(held) == list(range(180, 200))
