"""Decimal commas and thousands marks."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from jctr.data.io.text import numerals
from tests.data.helpers import cells_of, encode, plain, refusal, source


def numbers(path, **config):
    return encode(path, config=config, dense=[plain("x")]).dense[:, 0].tolist()


def file(write, delimiter, folder=".", **columns):
    rows = pd.DataFrame(columns).assign(y=lambda rows: rows.index % 2)
    return write(f"{folder}/a.csv", rows.to_csv(index=False, sep=delimiter))


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "marks", [",.", ".,", "'.", " ,", "\u00a0,", "\u202f,", ("", ","), ("", ".")], ids=ascii
)
def test_each_way_of_writing_numbers(small_chunks, write, delimiter, marks):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=200) * 10.0 ** rng.integers(0, 7, 200)).round(3)
    values[100:] = values[100:].round()  # whole chunks that don't show the mark
    spelling = str.maketrans(dict(zip(",.", marks, strict=True)))
    words = [f"{value:,}".removesuffix(".0").translate(spelling) for value in values]
    assert numbers(file(write, delimiter, x=words)) == values.astype(np.float32).tolist()


@pytest.mark.parametrize(
    ("word", "delimiter", "point", "comma"),
    [("3.185", ";", 3.185, 3185), ("3,185", ";", 3185, 3.185), ("3,185", ",", 3185, 3.185)],
)
def test_a_number_that_could_be_either(write, word, delimiter, point, comma):
    path = file(write, delimiter, x=["12", word])
    message = refusal(numbers, path)
    assert f"line 3, column 'x': '{word}' may have a decimal mark or a thousands mark" in message
    assert "data.decimal" in message
    assert numbers(path, decimal=".") == pytest.approx([12, point])
    assert numbers(path, decimal=",") == pytest.approx([12, comma])
    loose = numerals.loosely(source(path).first_block(["x"]), "x")
    assert loose.cast(pa.string()).cast(pa.float64())[1].as_py() in (point, comma)


@pytest.mark.parametrize("folder", [".", "site=a"])
@pytest.mark.parametrize(("other", "want"), [("0,5", 3185), ("0.5", 3.185)])
def test_another_column_settles_it(write, folder, other, want):
    path = file(write, ";", folder, x=["3.185", "1"], z=["1", other], day=["01.02.2024"] * 2)
    ids = [{"name": "site", "min_count": 1}] * (folder != ".")
    assert encode(path, dense=[plain("x")], categorical=ids).dense[0, 0] == pytest.approx(want)


@pytest.mark.parametrize("delimiter", ",\t")
def test_a_point_is_decimal_in_ordinary_files(write, delimiter):
    path = file(write, delimiter, x=["3.185", "1"], tags=["1,2", "3,4,5"])
    assert numbers(path) == pytest.approx([3.185, 1])


@pytest.mark.parametrize(("word", "decimal"), [("1.5", ","), ("1,5", ".")])
def test_a_number_that_contradicts_the_stated_mark(write, word, decimal):
    message = refusal(numbers, file(write, ";", x=["1", word]), decimal=decimal)
    assert f"line 3, column 'x': '{word}' is not a number under data.decimal" in message


@pytest.mark.parametrize("word", ["1,2,3", "1.23.456", "12,34.5", "1 2"])
def test_marks_out_of_place_are_refused(write, word):
    assert f"'{word}' is not a number" in refusal(numbers, file(write, ";", x=["1,5", word]))


def test_ids_keep_their_marks(write):
    path = file(write, ";", x=["1,5", "3.185"])
    assert cells_of(source(path, decimal=","), ["x"]) == [["1,5"], ["3.185"]]
