import pandas as pd
import pytest

import jctr
from jctr.data.features import inference
from jctr.data.features.config import FeaturesConfig
from tests.data.helpers import source

FRAME = pd.DataFrame(
    {
        "y": [0, 1, 0],
        "price": [1.5, None, 2],
        "age": [30, 40, None],
        "paid": [1, 2, 3],
        "userId": [1, 2, 3],
        "C14": [1, 2, 3],
        "site": ["a", "7", None],
        "mobile": [True, False, True],
        "empty": [None] * 3,
        "genres": ["a|b", "a", "b|c"],
        "note": ["x"] * 3,
    },
    index=[5, 3, 9],
)


@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_roles_are_the_same_in_every_format(form, tmp_path):
    data = FRAME if form == "frame" else tmp_path / f"a.{form}"
    if form != "frame":
        getattr(FRAME, f"to_{form}")(data)  # with the index, which is no feature
    features = FeaturesConfig(label="y", ignore="note", crosses=[["site", "C14"]])
    guess = inference.guess(source(data), features)
    dense = {column.name: column.transform for column in guess.dense}
    assert dense == {"price": "auto", "age": "bucket", "paid": "bucket"}
    assert " ".join(c.name for c in guess.categorical) == "userId C14 site mobile empty genres"
    assert guess.separators == {"genres": "|"}


def test_columns_that_are_almost_numbers_are_pointed_out():
    columns = {
        "y": [0, 1, 0],
        "comma": ["2", "1,5", "1.200,25"],
        "money": ["$3", "$1,400", None],
        "dirty": ["1.5", "#DIV/0!", "7"],
        "day": ["2024-02-01"] * 3,
        "zip": ["10001", "SW1A", "94103"],
        "site": ["7", "news", "shop"],
    }
    guess = inference.guess(source(columns), FeaturesConfig(label="y"))
    assert guess.almost_numbers == {"comma": "1,5", "money": "$3", "dirty": "#DIV/0!"}


def test_a_decimal_comma_gets_a_warning(write, capsys):
    jctr.prepare({"features": {"label": "y"}}, train=write("a.csv", "y;price\n1;2,5\n0;3\n"))
    err = capsys.readouterr().err
    assert "warning: column 'price' looks like numbers, but is read as ids because of '2,5'" in err


def test_unused_columns():
    features = FeaturesConfig(label="Y", ignore="note", dense="price", crosses=[["site", "C14"]])
    unused = inference.unused_columns(source(FRAME), features)
    assert unused == ["age", "paid", "userId", "mobile", "empty", "genres"]


def test_prepare_prints_its_guesses_and_uses_them(capsys):
    config = {"features": {"label": "y"}, "data": {"holdout": 0}}
    _, data = jctr.prepare(config, train=FRAME[["y", "price", "genres"]])
    assert [(f.name, f.kind) for f in data.encoding.schema.fields] == [
        ("genres", "id"),
        ("price", "bucket"),
    ]
    assert "separator: '|'" in capsys.readouterr().err
