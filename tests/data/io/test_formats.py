"""The same rows give the same batches, however they are stored."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.helpers import (
    assert_same,
    dataset,
    encode,
    fitted,
    held_out,
    identity,
    plain,
    refusal,
    source,
)

ROWS = {
    "y": [1, 0, 0, 1, 0] * 12,
    "price": [1.5, None, -20.25, 0.0, 7.0] * 12,
    "user": [7, 2**40, None, -3, 7] * 12,
    "site": ["007", "a, b", "café", None, "7"] * 12,
    "tags": [["a", "b"], [], None, ["b"], ["7", "a", "a"]] * 12,
}
FEATURES = {"dense": ["price"], "categorical": ["user", "site", {"name": "tags", "separator": "/"}]}
FLAT = pd.DataFrame(ROWS | {"tags": ["/".join(tags) if tags else None for tags in ROWS["tags"]]})
CSV = FLAT.to_csv(index=False)


@pytest.fixture(scope="module")
def want():
    return encode(pa.table(ROWS), **FEATURES)


@pytest.fixture(autouse=True)
def many_chunks(small_chunks):
    pass


def test_the_reference_batch(want):
    assert want.labels.tolist() == ROWS["y"]
    assert want.keys[:5, 0].tolist() == [0, 2, 3, 1, 0]
    assert len(set(want.keys[:5, 1])) == 5
    assert np.diff(want.lists.offsets)[:5, 0].tolist() == [2, 0, 0, 1, 3]


TEXTS = {
    "plain.csv": CSV,
    **{f"packed.csv.{suffix}": CSV for suffix in ("gz", "bz2", "zst", "lz4")},
    **{f"split{ord(s)}.txt": FLAT.to_csv(index=False, sep=s) for s in "\t;|"},
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "bom.csv": "\ufeff" + CSV,
    "bom.csv.gz": "\ufeff" + CSV.replace("\n", "\r\n"),
    "blank.csv": "\n\n" + CSV.replace("\n", "\n\r\n\n"),
    "spaces.csv": " \n" + CSV.replace("\n", "\r\n  \r\n ") + " ",
    "spaces.csv.gz": CSV.replace("\n", "\n \n"),
    "unended.csv": CSV.rstrip(),
    "names.csv": CSV.replace("y,price,user", "Y , Price,USER"),
    "quoted.csv": FLAT.to_csv(index=False, quoting=1),
    "missing.csv": FLAT.to_csv(index=False, na_rep="NULL"),
    "reordered.csv": FLAT.assign(extra="x").iloc[:, ::-1].to_csv(),
    "title.csv": "Clicks, by day\n\n" + CSV,
    "sheet.csv": "Report,2024,,,\n,,,,\n" + CSV,
    "comments.csv": "# Exported: 2024-05-01\n# Target: y\n" + CSV,
    "sep.csv": "sep=;\n" + FLAT.to_csv(index=False, sep=";"),
    "floats.csv": FLAT.astype({"y": float}).to_csv(index=False),
}


@pytest.mark.parametrize("name", TEXTS)
def test_text(write, want, name):
    assert_same(encode(write(name, TEXTS[name]), **FEATURES), want)


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz"])
@pytest.mark.parametrize(
    ("text", "config"),
    [
        (FLAT.to_csv(index=False, header=False, sep="\t"), {"columns": list(ROWS)}),
        (FLAT.iloc[:, ::-1].to_csv(index=False), {"columns": list(ROWS)}),
        ("Clicks, by day\n" * 30 + "\n" + CSV, {"skip_lines": 30}),
        (FLAT.to_csv(index=False, sep="^"), {"delimiter": "^"}),
    ],
    ids=["no header", "header and columns", "title", "delimiter"],
)
def test_text_with_settings(write, want, name, text, config):
    assert_same(encode(write(name, text), config=config, **FEATURES), want)


def retyped(**kinds):
    return pa.table({name: pa.array(values, kinds.get(name)) for name, values in ROWS.items()})


TABLES = {
    "plain": retyped(),
    "narrow": retyped(price=pa.float32(), user=pa.float64(), y=pa.int8()),
    "dictionaries": retyped(
        site=(coded := pa.dictionary(pa.int32(), pa.string())),
        user=pa.dictionary(pa.int32(), pa.int64()),
        tags=pa.list_(coded),
    ),
    "large": retyped(site=pa.large_binary(), tags=pa.large_list(pa.large_string())),
    "binary views": retyped(site=pa.binary_view()),
    "views": retyped(site=pa.string_view(), tags=pa.list_(pa.string_view())),
}


@pytest.mark.parametrize("name", TABLES)
def test_arrow_and_parquet(tmp_path, want, name):
    assert_same(encode(TABLES[name], **FEATURES), want)
    with pq.ParquetWriter(tmp_path / "a.parquet", TABLES[name].schema) as writer:
        for start, stop in (0, 37), (37, 37), (37, 53), (53, 60):
            writer.write_table(TABLES[name][start:stop])
    assert_same(encode(tmp_path / "a.parquet", **FEATURES), want)
    for data in TABLES[name], tmp_path / "a.parquet":
        _, held = held_out(source(data), share=0.25, by="last")
        batch = dataset(held, fitted(source(data), **FEATURES), 15).fullest_batch("train")
        assert_same(batch.keys, want.keys[45:])


FRAMES = {
    "dict": ROWS,
    "pandas": pd.DataFrame(ROWS, index=range(60, 0, -1)),
    "pandas nullable": FLAT.convert_dtypes(),
    "pandas categories": FLAT.astype("category"),
    "pandas mixed": FLAT.assign(site=["007", "a, b", "café", np.nan, 7] * 12, unused=object()),
    "polars": pl.DataFrame(ROWS),
    "polars categories": pl.DataFrame(ROWS).cast({"site": pl.Categorical}),
    "arrow stream": pa.table(ROWS).to_batches()[0],
}


@pytest.mark.parametrize("name", FRAMES)
def test_frames(want, name):
    assert_same(encode(FRAMES[name], **FEATURES), want)


def test_a_folder_a_glob_and_a_list_of_files_that_differ_in_format(tmp_path, write, want):
    first = write("logs/day=1/a.csv", FLAT[:25].to_csv(index=False))
    pq.write_table(pa.table(ROWS)[25:], second := tmp_path / "logs/day=2.parquet")
    write("logs/day=3.csv", FLAT[:0].to_csv(index=False))
    for data in [first, second], f"{tmp_path}/logs/day*", f"{tmp_path}/logs/**":
        assert_same(encode(data, **FEATURES), want)
    write("logs/_SUCCESS", "")
    write("logs/.cache/a.csv", CSV)
    for data in tmp_path / "logs", f"{tmp_path}/logs/", (tmp_path / "logs").as_uri():
        assert_same(encode(data, **FEATURES), want)


def test_a_title_is_passed_over_in_a_file_without_the_label(write, want):
    path = write("a.csv", "To be scored\n" + FLAT.drop(columns="y").to_csv(index=False))
    assert_same(encode(path, fitted(source(ROWS), **FEATURES), labelled=False).keys, want.keys)


@pytest.mark.parametrize(
    ("text", "config", "rows"),
    [
        (",a\n0,news\n1,shop\n2,news\n", {}, 3),
        ("a\nx|y\nx\nx|y|z\n", {}, 3),
        ("1,\nyes,shop\nno,news\n", {"columns": ["y", "a"]}, 3),
    ],
    ids=["unnamed index", "one column", "no header"],
)
def test_a_sparse_first_line_is_no_title(write, text, config, rows):
    assert source(write("a.csv", text), **config).rows == rows


def test_names_match_however_they_are_spaced_or_accented(write):
    path = write("a.csv", "y,User  ID,Cafe\u0301\n1,3,5\n")
    batch = encode(path, categorical=[identity("user_id"), identity("caf\xe9")])
    assert batch.keys.tolist() == [[3, 5]]


def test_typed_columns_read_as_the_text_that_pandas_writes(tmp_path):
    times = pd.to_datetime(["2024-02-01 10:00:30", None, "2024-07-01 00:00:00"] * 5)
    ids = {
        "time": times,
        "utc": times.tz_localize("UTC"),
        "zoned": times.tz_localize("Europe/Paris"),
        "day": times.date,
        "mobile": pd.array([True, None, False] * 5),
    }
    frame = pd.DataFrame({"y": [True, False, True] * 5, "paid": ids["mobile"], **ids})
    frame.to_csv(tmp_path / "a.csv")
    frame.to_parquet(tmp_path / "a.parquet")
    encoding = fitted(source(frame), dense=[plain("paid")], categorical=list(ids))
    want = encode(frame, encoding)
    assert want.dense[:3, 0].tolist() == [1, 0, 0]
    assert not encoding.count_unseen(want).any()
    for name in "a.csv", "a.parquet":
        assert_same(encode(tmp_path / name, encoding), want)


def test_a_column_that_changes_type_late_or_between_files(tmp_path, write):
    first = write("a.csv", "y,user,n\n" + "1,7,2\n" * 99 + "0.0,7.0,2.5\n0,a7,Null\n")
    second = tmp_path / "b.parquet"
    pq.write_table(pa.table({"n": ["3"], "user": [7.0], "y": [True]}), second)
    batch = encode([first, second], dense=[plain("n")], categorical=["user"])
    assert batch.labels[-4:].tolist() == [1, 0, 0, 1]
    assert batch.keys[-4:, 0].tolist() == [0, 0, 2, 0]
    assert batch.dense[-4:, 0].tolist() == [2, 2.5, 0, 3]


def test_rows_without_header_or_label_can_be_scored(write, want):
    path = write("a.tsv", FLAT.drop(columns="y").to_csv(index=False, header=False, sep="\t"))
    encoding, config = fitted(source(ROWS), **FEATURES), {"columns": list(ROWS)}
    assert_same(encode(path, encoding, config=config, labelled=False).keys, want.keys)
    assert "one field fewer than data.columns" in refusal(encode, path, encoding, config=config)
