"""Partitioned folders and table formats, against the libraries that write them."""

import json
import sys

import deltalake
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

from jctr.data import overlap
from tests.data.helpers import assert_same, cells_of, encode, fitted, refusal, source

ROWS = pa.table(
    {
        "y": np.arange(60) % 2,
        "n": np.arange(60),
        "site": ["a", "b/c d", None, "é=1%"] * 15,
        "day": np.repeat([9, 10, 11], 20),
    }
)


def assert_holds(data, table):
    """The same rows as a table has, in any order."""
    encoding = fitted(
        source(ROWS), categorical=[{"name": n, "min_count": 1} for n in ("n", "site", "day")]
    )
    assert_same(*(sorted(encode(rows, encoding).keys.tolist()) for rows in (data, table)))


def partitioned(folder, form="parquet"):
    keys = {"partitioning": ["day", "site"], "partitioning_flavor": "hive"}
    pyarrow.dataset.write_dataset(ROWS, folder, format=form, **keys)
    return folder


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_partitions_are_columns(tmp_path, form):
    folder = partitioned(tmp_path / "run=1" / "logs", form)
    globs = f"{folder}/day=*", f"{folder}/**/*.{form}"
    for data in folder, folder.as_uri(), *globs, [*folder.iterdir()], [*folder.glob("*/*/*")]:
        assert source(data).files[0].columns == ("y", "n", "day", "site")
        assert_holds(data, ROWS)
    assert [day for (day,) in cells_of(source(folder), ["day"])][::20] == ["9", "10", "11"]


@pytest.mark.parametrize("inner", ["", "part-0.parquet"])
def test_one_partition_gives_its_values_only_on_request(tmp_path, inner):
    path = partitioned(tmp_path) / "day=9" / "site=a" / inner
    assert source(path).files[0].columns == ("y", "n")
    assert_holds(path, ROWS.take([0, 4, 8, 12, 16]))


def test_a_stored_column_overrules_its_folder(tmp_path, write):
    write("site=a/part.csv", "y,Site\n1,b\n")
    assert cells_of(source(tmp_path)) == [["1", "b"]]


def test_equal_bytes_in_two_partitions_are_different_rows(tmp_path, write):
    paths = [write(f"day={day}/part.csv", "y\n1\n") for day in (1, 2)]
    train, test = source(tmp_path), source(paths[1])
    kept = overlap.apart({"train": train.files, "test": test.files})["train"]
    assert [file.name for file in kept] == [str(paths[0])]
    before = train.whole_digest()
    paths[1].parent.rename(tmp_path / "day=3")
    assert source(tmp_path).whole_digest() != before


def test_empty_parts_are_passed_over(tmp_path, write):
    for name in "0.csv", "1.csv.gz", "2.parquet", "3.jsonl.gz", "9.csv":
        write(name, "")
    assert "is empty" in refusal(source, tmp_path)
    pq.write_table(pa.table({}), tmp_path / "4.parquet")
    pq.write_table(ROWS, tmp_path / "000005_0")  # as Hive names them
    assert_same(encode(tmp_path), encode(ROWS))


@pytest.mark.parametrize("keys", [None, ["day", "site"]])
def test_a_delta_table_gives_its_live_rows(tmp_path, keys):
    deltalake.write_deltalake(tmp_path, ROWS, partition_by=keys)
    table = deltalake.DeltaTable(tmp_path)
    table.delete("n % 7 = 0")
    table.create_checkpoint()
    table.update(new_values={"n": 1}, predicate="n = 2")
    want = pd.DataFrame(ROWS.to_pydict()).query("n % 7 != 0").replace({"n": {2: 1}})
    for data in tmp_path, tmp_path.as_uri(), f"{tmp_path}/**/*-*.parquet":
        assert_holds(data, want)
    if keys:
        assert_holds(tmp_path / "day=9", want.query("day == 9"))


def test_a_column_added_to_a_delta_table_is_null_in_older_rows(tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"y": [0]}))
    added = pa.table({"y": [1], "a": ["b"]})
    deltalake.write_deltalake(tmp_path, added, mode="append", schema_mode="merge")
    assert sorted(cells_of(source(tmp_path))) == [[0, None], [1, "b"]]


def test_a_delta_table_with_deletion_vectors_is_refused(tmp_path):
    deltalake.write_deltalake(tmp_path, ROWS)
    log = tmp_path / "_delta_log" / f"{0:020}.json"
    actions = {k: v for line in log.read_text().splitlines() for k, v in json.loads(line).items()}
    features = dict.fromkeys(("readerFeatures", "writerFeatures"), ("deletionVectors",))
    actions["protocol"] = {"minReaderVersion": 3, "minWriterVersion": 7, **features}
    actions["add"]["deletionVector"] = {
        "storageType": "i",
        "pathOrInlineDv": "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L",
        "sizeInBytes": 44,
        "cardinality": 6,
    }
    log.write_text("".join(json.dumps({key: actions[key]}) + "\n" for key in actions))
    assert "a Delta table with deletion vectors" in refusal(source, tmp_path)


def test_a_delta_table_that_cannot_be_read(tmp_path, monkeypatch):
    deltalake.write_deltalake(tmp_path, ROWS)
    (tmp_path / "_delta_log" / f"{0:020}.json").write_text("{")
    assert "is a Delta table that can't be read" in refusal(source, tmp_path)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    assert 'pip install "jctr[delta]"' in refusal(source, tmp_path)


@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("snapshot/LATEST", "Paimon"),
    ],
)
def test_other_table_formats_are_refused_by_name(tmp_path, write, marker, name):
    write(f"table/{marker}", "{}")
    write("table/data/day=1/a.csv", "y\n1\n")
    for data in (
        tmp_path,
        tmp_path / "table",
        tmp_path / "table/data",
        f"{tmp_path}/table/*/*/*.csv",
    ):
        assert f"in {name}'s format" in refusal(source, data)
