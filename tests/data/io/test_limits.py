"""Each limit admits what is at it, and refuses one more with its place."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jctr.data.io import lines
from tests.data.helpers import encode, fitted, refusal, source


@pytest.mark.parametrize("end", ["", "\n", "\r\n0,b\r\n", "\r"])
@pytest.mark.parametrize("chunk", [1, 7, 64, 100])
def test_the_length_of_a_line(monkeypatch, write, chunk, end):
    monkeypatch.setattr(lines, "CHUNK_BYTES", chunk)
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 100)
    assert source(write("a.csv", f"y,a\n1,a\n1,{'a' * 98}{end}")).rows == 2 + ("b" in end)
    message = refusal(source, write("a.csv", f"y,a\n1,a\n1,{'a' * 99}{end}"))
    assert "a.csv, line 3: longer than" in message


def test_the_number_of_columns(write, tmp_path):
    names = [f"c{n}" for n in range(10_001)]
    assert len(source(write("a.csv", ",".join(names[1:]))).files[0].columns) == 10_000
    problem = "more than 10,000 columns"
    assert f"line 1: {problem}" in refusal(source, write("a.csv", ",".join(names)))
    assert f"line 3: {problem}" in refusal(encode, write("a.csv", "y,a\n1,a\n" + "," * 10_000))
    assert f"line 2: {problem}" in refusal(encode, write("a.csv", "y,a\n" + "ab," * 2**19))
    table = pa.table([pa.nulls(1)] * len(names), names=names)
    pq.write_table(table, tmp_path / "a.parquet")
    assert f"the train table: {problem}" in refusal(source, table)
    assert f"a.parquet: {problem}" in refusal(source, tmp_path / "a.parquet")
    assert f"data.raw: {problem}" in refusal(source, write("a.bin", b""), raw={"slots": 2**40})


@pytest.mark.parametrize("form", ["csv", "libsvm", "table"])
def test_the_ids_in_a_list(write, form):
    def rows(count):
        if form == "table":
            return {"y": [0, 1], "features": [[7], [7] * count]}
        if form == "csv":
            return write("a.csv", f"y,features\n1,{'7|' * (count - 1)}7\n")
        return write("a.libsvm", f"0 7:1\n1{' 7:1' * count}\n")

    encoding = fitted(source(rows(2)), categorical=[{"name": "features", "separator": "|"}])
    start, stop = encode(rows(65_536), encoding).lists.offsets[-1]
    assert stop - start == 65_536
    message = refusal(encode, rows(65_537), encoding)
    assert "more than 65,536" in message
    assert ("row 2" if form == "table" else "line 2") in message
    assert len(message) < 300


def test_a_libsvm_value_that_would_overflow_a_model(write):
    assert "line 2: '5:1e30'" in refusal(source, write("a.libsvm", "0 5:1\n1 5:1e30\n"))
