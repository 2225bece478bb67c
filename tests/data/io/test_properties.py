"""Whatever a file holds, a reader gives its rows or one error that names it."""

import csv
import io

import numba
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jctr.data import hashing
from jctr.data.io import bare_text, cells, lines
from jctr.errors import Error
from tests.data.helpers import encode, key, source
from tests.data.io.hugectr.hugectr_bytes import draw, norm
from tests.data.io.test_bare_text import CELL, assert_as_arrow

quick = settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])


def joined(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=12).map(b"".join)


@quick
@given(
    rows=st.lists(st.tuples(*[st.text('a7 é,;|\t"', max_size=5)] * 2), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;|\t"),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    start=st.sampled_from(["", "\ufeff", "\n"]),
    chunk=st.integers(1, 60),
)
def test_what_a_csv_writer_wrote_is_read_back(
    monkeypatch, write, rows, delimiter, newline, quoting, start, chunk
):
    monkeypatch.setattr(lines, "CHUNK_BYTES", chunk)
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=newline, quoting=quoting)
    writer.writerows([("y", "a"), *rows])
    read = source(write("a.csv", start + text.getvalue())).map
    blocks = read(lambda _, block: [block.column(name).to_pylist() for name in "ya"], ["y", "a"])
    assert [(y.decode(), a.decode()) for b in blocks for y, a in zip(*b, strict=True)] == rows


@quick
@given(
    pieces=st.lists(st.sampled_from(["1,a", "\n", "\n", "\r\n", "\r", " "]), max_size=60),
    chunk=st.integers(4, 40),
    skipped=st.integers(0, 2),
)
def test_counting_lines_on_all_cores_finds_what_one_pass_does(
    monkeypatch, write, pieces, chunk, skipped
):
    monkeypatch.setattr(lines, "CHUNK_BYTES", chunk)
    path = str(write("a.csv", "".join(pieces)))
    want = [span for _, span in lines._scan(path, skipped) if span.rows]
    assert [span for span in lines._spans(path, skipped, lines.PLAIN) if span.rows] == want


@quick
@given(joined(b"y,a", b"y", b"1,5", b",", b";", b"\t", b'"', b"\n", b"\r", b" ", b"\0", b"\xff"))
def test_any_header_gives_labelled_rows_or_an_error(write, head):
    path = write("a.csv", head + b"\n1,5\n0,6\n")
    try:
        batch = encode(path)
    except Error as error:
        assert str(path) in str(error)
    else:
        assert batch.labels[-2:].tolist() == [1, 0]


@quick
@given(joined(b"1", b"2\n", b"a.data\n", b"a.data", b"\n", b"\r", b" ", b"\x0c", b"\0", b"\xff"))
def test_any_file_list_gives_the_files_it_counts_or_an_error(write, text):
    write("a.data", norm(draw(3)))
    try:
        rows = source(path := write("list.txt", text), format="norm").rows
    except Error as error:
        assert str(path) in str(error)
    else:
        assert rows == 3 * int(text.split()[0])


@pytest.fixture(scope="module")
def bounds_checked():
    """The loops over text compiled again, to raise on any index out of bounds."""
    checked = numba.njit(boundscheck=True)
    loops = {
        hashing: ["word_at", "xxh64"],
        cells.as_keys: ["xxh64", "integer", "key_of", "_keys_of_text"],
        lines: ["_count"],
        bare_text: ["_census", "_split", "_copy_out", "_read_keys", "_read_numbers"],
    }
    with pytest.MonkeyPatch.context() as patch:
        for module, names in loops.items():
            for name in names:
                patch.setattr(module, name, checked(getattr(module, name).py_func))
        yield


@pytest.mark.slow
@settings(max_examples=500)
@given(text=st.text("-019.\r\n ", max_size=24) | st.text(max_size=70))
def test_the_loops_over_text_stay_within_it(bounds_checked, text):
    data = np.frombuffer(text.encode(), np.uint8)
    keys, hashed = np.zeros(1, np.int64), np.zeros(1, bool)
    cells.as_keys._keys_of_text(data, np.array([0, len(data)]), keys, hashed)
    assert keys.tolist() == [key(text)]
    split = (text.encode() + b".").splitlines()
    rows = sum(map(bool, text.encode().splitlines()))
    indented = (line.startswith((b" ", b"--")) for line in split)
    assert lines._count(data, ord("-")) == (rows, len(split) - 1, sum(indented), "-" in text)


@pytest.mark.slow
@settings(max_examples=500)
@given(st.lists(st.lists(CELL, min_size=2, max_size=4), min_size=1, max_size=4), st.booleans())
def test_the_loops_over_bare_cells_stay_within_them(bounds_checked, rows, ended):
    assert_as_arrow("4,5,6\n" + "\n".join(map(",".join, rows)) + "\n" * ended)
