"""A fault in a file gives one message, with its place and a remedy."""

import gzip

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jctr.data.io import lines
from jctr.errors import Error
from tests.data.helpers import dataset, encode, fitted, identity, plain, refusal, source

FEATURES = {"dense": [plain("x")], "categorical": [identity("a", rows=10)]}


@pytest.fixture(scope="module")
def encoding():
    return fitted(source({"y": [1], "x": [1], "a": [1]}), **FEATURES)


@pytest.mark.parametrize(
    ("name", "newline"), [("a.csv", b"\n"), ("a.csv", b"\r\n"), ("a.csv", b"\r"), ("a.gz", b"\r\n")]
)
@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b"2,1,1", ", column 'y': '2' is not a label. Use 0/1"),
        (b",,", ", column 'y': a missing value is not a label."),
        (b"1,1;5,1", ", column 'x': '1;5' is not a number. Write it"),
        (b"1,1,10", ", column 'a': '10' is not an integer from 0 to 9"),
        (b"1,1,caf\xe9", ", column 'a': 'caf\ufffd' is not UTF-8 text. Save"),
        (b"1,1", ": 2 fields where 3 were expected, split at ','. Mend"),
        (b"1,1,1,1", ": 4 fields where 3 were expected"),
        (b'1,1,"1', ": a quote is left open. Close it"),
    ],
)
def test_a_fault_far_into_a_file(small_chunks, write, encoding, name, newline, line, problem):
    good = [b"1,0.5,3", b"", b"0,,4"]
    path = write(name, newline.join([b"title", b"", b"y,x,a", *good * 40, line, *good * 5]))
    message = refusal(encode, path, encoding, config={"skip_lines": 1})
    assert message.startswith(f"{path}, line 124{problem}")


@pytest.mark.parametrize("size", range(1, 12))
def test_line_numbers_wherever_chunks_end(monkeypatch, write, encoding, size):
    monkeypatch.setattr(lines, "CHUNK_BYTES", size)
    path = write("a.csv", "\ufeffy,x,a\r\n\r\n1,1,1\r1,1,1\n\n1,x,1")
    assert "line 6, column 'x'" in refusal(encode, path, encoding)


@pytest.mark.parametrize("end", ["", "\n"])
def test_a_file_cut_off_inside_quotes(write, end):
    path = write("a.csv", f'y,a\n1,"news"\n0,"ne{end}')
    assert "line 3: a quote is left open" in refusal(encode, path)


def test_a_blank_line_in_a_file_of_one_column_is_ambiguous(write):
    encoding = fitted(source({"y": [1], "a": [1]}), categorical=[identity("a")])
    batch = encode(write("a.csv", 'a\n1\n""\n0\n'), encoding, labelled=False)
    assert batch.keys[:, 0].tolist() == [1, 2, 0]
    message = refusal(encode, write("b.csv", "a\n1\n\n0\n"), encoding, labelled=False)
    assert "line 3: in a file of one column, a blank line may be a missing value" in message


def test_a_fault_far_into_parquet(small_chunks, tmp_path, encoding):
    rows = pa.table({"y": [0] * 100, "x": [0] * 100, "a": [0] * 77 + [10] * 23})
    pq.write_table(rows, path := tmp_path / "a.parquet", row_group_size=40)
    assert refusal(encode, path, encoding).startswith(f"{path}, row 78, column 'a': 10 ")


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"\n\r\n", "is empty"),
        ("a.csv", b"y,xx,a\n1,1,1\n", "has no column 'x'. Did you mean 'xx'?"),
        ("a.csv", b"1,2,3\n1,1,1\n", "If the file has no header, list them in data.columns"),
        (
            "a.csv",
            b"Clicks, May, UK\ny,x,a\n1,1,1\n",
            "if a title comes first, set data.skip_lines",
        ),
        ("a.csv", b"y,x,a,x\n1,1,1,1\n", "has 2 columns named 'x'"),
        ("a.csv", "y,x,a\n1,1,1\n".encode("utf-16"), "is not UTF-8 text"),
        ("a.csv.gz", gzip.compress(b"y,x,a\n" + b"1,1,1\n" * 99, mtime=0)[:-9], "can't be read"),
        ("a.csv.gz", b"y,x,a\n1,1,1\n", "can't be read"),
        ("a.parquet", b"y,x,a\n1,1,1\n", "can't be read"),
        ("a.zip", b"PK", "doesn't open .zip files"),
        ("a.bin.gz", b"", "can't be read compressed"),
    ],
)
def test_a_file_that_cannot_be_used(tmp_path, name, content, problem):
    (path := tmp_path / name).write_bytes(content)
    message = refusal(encode, path, **FEATURES)
    assert message.startswith(str(path))
    assert problem in message


@pytest.mark.parametrize("name", ["absent.csv", "day_*.csv", ""])
def test_a_missing_file(tmp_path, name):
    assert refusal(source, tmp_path / name).startswith(f"No file at {tmp_path / name}. Check")


def test_a_column_absent_from_a_later_file_is_found_before_any_batch(write, encoding):
    paths = [write("a.csv", "y,x,a\n1,1,1\n"), write("b.csv", "y,x\n1,1\n")]
    batches = dataset(source(paths), encoding, 1).batches
    assert refusal(batches, "train").startswith(f"{paths[1]} has no column 'a'")


@pytest.mark.parametrize("values", [[{"b": 1}, {"b": 2}], pd.cut([1, 5], 2)])
def test_a_column_of_records(values):
    encoding = fitted(source({"y": [0, 1], "a": ["b", "c"]}))
    message = refusal(encode, pa.table({"y": [0, 1], "a": pa.array(values)}), encoding)
    assert "row 1, column 'a'" in message
    assert "is not a single value" in message


@pytest.mark.parametrize(
    ("values", "role", "problem"),
    [
        (pa.array([2**62], pa.timestamp("us")), "dense", "is not a number"),
        (pa.array([0], pa.timestamp("us", "No/Where")), "categorical", "can't be written as text"),
        (pa.array([(1, 2, 3)], pa.month_day_nano_interval()), "categorical", "can't be written"),
    ],
)
def test_a_time_that_cannot_be_used(values, role, problem):
    message = refusal(encode, pa.table({"y": [1], "a": values}), **{role: ["a"]})
    assert "row 1, column 'a'" in message
    assert problem in message


def test_a_line_beyond_the_limit(small_chunks, monkeypatch, write):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 400)
    assert "line 3: longer than" in refusal(source, write("a.csv", "y\n1\n" + "1" * 999 + "\n"))


@pytest.mark.parametrize(
    ("name", "head", "row"),
    [("a.csv", "y,a\n", "1,5\n"), ("a.csv.gz", "y,a\n", "1,5\n"), ("a.libsvm", "", "1 5:1\n")],
)
@pytest.mark.parametrize("left", [0, 1])
def test_a_file_that_shrinks_after_it_is_opened(write, name, head, row, left):
    rows = source(write(name, head + row * 3))
    write(name, head + row * left)
    assert "changed while it was being read" in refusal(fitted, rows)


@pytest.mark.parametrize(
    ("data", "problem"),
    [(7, "the train table is a int"), ({"y": [1], "a": [1, 2]}, "all of one length")],
)
def test_what_is_not_a_table(data, problem):
    assert problem in refusal(source, data)


@pytest.mark.parametrize(
    ("name", "head", "pieces"),
    [
        ("a.csv", b"y,a\n", [b"1,5", b"\n0,", b",", b'"']),
        ("a.libsvm", b"", [b"1 5:1", b"\n0 ", b":", b"#", b"e99"]),
        ("a.libffm", b"", [b"1 2:5:1", b"\n0 ", b":", b"#", b"9" * 20]),
    ],
)
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_any_bytes_give_every_row_or_an_error(write, name, head, pieces, data):
    pieces = st.sampled_from([*pieces, b"\n", b"\r", b" ", b"\0", b"\xff"])
    body = b"".join(data.draw(st.lists(pieces, min_size=1, max_size=8)))
    path = write(name, head + body)
    try:
        got = len(encode(path).labels) if source(path).rows else 0
    except Error as error:
        assert str(path) in str(error)
    else:
        rows = [line for line in body.splitlines() if line.strip(b" ")]
        assert got == sum(not row.lstrip(b" ").startswith(b"#") for row in rows)
