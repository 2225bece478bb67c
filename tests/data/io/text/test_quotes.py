"""Quotes, delimiters and rules in delimited text, against Python's `csv`."""

import csv
import io
import random
import re

import pytest

from jctr._util.loops import read_only
from jctr.data.io import lines
from jctr.data.io.text import quotes
from tests.data.helpers import cells_of, encode, refusal, source

PIECES = ["a", "17", "é", " ", '"', ",", "\t", ";", ":", "\n", "\r\n", "\n\n", "\n \n", "\n---\n"]


def table(seed, pieces=PIECES, rows=60):
    rng = random.Random(seed)
    words = ("".join(rng.choices(pieces, k=rng.randrange(5))) for _ in range(2 * rows))
    return [[str(at % 2), next(words), str(at), next(words)] for at in range(rows)]


def written(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([["y", "a", "n", "b"], *rows])
    return text.getvalue()


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
@pytest.mark.parametrize("size", [23, 200, 1 << 20])
@pytest.mark.parametrize("delimiter", ",\t;")
def test_what_csv_writes_is_read_back(monkeypatch, write, name, size, delimiter):
    monkeypatch.setattr(lines, "CHUNK_BYTES", size)
    for seed in range(8):
        dialect = {"quoting": seed % 2, "lineterminator": "\n" if seed % 4 < 2 else "\r\n"}
        text = written(rows := table(seed), delimiter=delimiter, **dialect)
        found = source(write(name, text if seed < 4 else text.rstrip("\r\n")))
        assert found.rows == len(rows)
        assert cells_of(found) == rows


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
@pytest.mark.parametrize(("last", "problem"), [("7,a,0,b", ", column 'y'"), ("1,a", ": 2 fields")])
def test_an_error_counts_the_lines_inside_values(small_chunks, write, name, last, problem):
    good = written(table(0))
    path = write(name, f"{good}{last}\n")
    message = refusal(encode, path, categorical=["a"])
    assert message.startswith(f"{path}, line {len(good.splitlines()) + 1}{problem}")


def test_the_quick_check_of_quotes_follows_rfc_4180():
    rng, cell = random.Random(0), r'(?:"(?:[^"\r\n]|"")*"|[^",\r\n]*)'
    for _ in range(3000):
        text = "".join(rng.choices(['"a,""b",', "c,", '""\r\n', "\n"], k=rng.randrange(45)))
        at = rng.choice([63, 64, len(text), rng.randrange(200)])
        text = text[:at] + rng.choice(["", '"', "\n", "d"]) + text[at:]
        want = re.fullmatch(rf"{cell}(?:[,\r\n]{cell})*", text) is not None
        assert quotes._are_tidy(read_only(text.encode()), ord(",")) == want


def test_a_name_may_hold_a_line_break(write):
    found = source(write("a.csv", 'y,"price\nin euros"\n1,2\n0,3\n'))
    assert found.files[0].columns == ("y", "price\nin euros")
    assert cells_of(found) == [["1", "2"], ["0", "3"]]


@pytest.mark.parametrize("titles", [['"Half'], ['"Half', 'end"'], ['"Heat" on DVD'], ['"', '"']])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("first", [0, 30])
def test_in_a_tsv_without_quoting_a_quote_is_text(small_chunks, write, titles, header, first):
    rows = table(0, ["a", "b"])
    for at, title in enumerate(titles):
        rows[first + 3 * at][1] = title
    text = "y\ta\tn\tb\n" * header + "".join("\t".join(row) + "\n" for row in rows)
    assert cells_of(source(write("a.tsv", text), columns=list("yanb"))) == rows


def test_two_stray_quotes_do_not_swallow_the_rows_between(write):
    path = write("a.csv", 'y,a\n1,"Half\n0,b\n1,end"\n')
    message = refusal(source, path)
    assert "line 2: a quote is left open" in message
    assert "data.quoted" in message
    assert cells_of(source(path, quoted=False)) == [["1", '"Half'], ["0", "b"], ["1", 'end"']]
    assert cells_of(source(path, quoted=True)) == [["1", "Half\n0,b\n1,end"]]


@pytest.mark.parametrize(("delimiter", "stated"), [("::", False), ("||", True), ("§", True)])
@pytest.mark.parametrize("quoted", [False, True])
def test_a_delimiter_of_several_bytes(small_chunks, write, delimiter, stated, quoted):
    rows = table(1, [*PIECES, delimiter] if quoted else ["a", "Up: 2", ",", "é"])
    text = written(rows, delimiter="\1", quoting=int(quoted)).replace("\1", delimiter)
    config = {"delimiter": delimiter} if stated else {}
    assert cells_of(source(write("a.dat", text), **config)) == rows


@pytest.mark.parametrize("delimiter", ["", "tab", "\\t", '"', "\n"])
def test_what_cannot_be_a_delimiter(delimiter):
    with pytest.raises(ValueError, match="can't be a delimiter"):
        source("unread.csv", delimiter=delimiter)


@pytest.mark.parametrize("rule", ["---", "---,---,---,---", "-----,-,--,---", "---+---"])
@pytest.mark.parametrize("delimiter", ",\t|")
@pytest.mark.parametrize("place", [0, 1, 30, 61])
def test_a_rule_is_no_row(small_chunks, write, rule, delimiter, place):
    text = written(rows := table(2, ["a", "---"]), delimiter=delimiter).splitlines()
    text.insert(place, rule.replace(",", delimiter))
    assert cells_of(source(write("a.txt", "\n".join(text)))) == rows


def test_dashes_are_a_value_beside_others_or_in_the_only_column(write):
    assert cells_of(source(write("a.csv", "a,y\n---,1\n---,-1\n"))) == [["---", "1"], ["---", "-1"]]
    assert cells_of(source(write("b.csv", "a\n---\nb\n---\n"))) == [["---"], ["b"], ["---"]]
