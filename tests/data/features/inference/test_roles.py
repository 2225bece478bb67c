import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import jctr
from jctr.data.features.config import FeaturesConfig
from jctr.data.features.inference import roles
from jctr.data.features.inference.sample import Sample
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
    guess = roles.guess(Sample(source(data)), features)
    dense = {column.name: column.transform for column in guess.dense}
    assert dense == {"price": "auto", "age": "auto", "paid": "auto"}
    assert " ".join(c.name for c in guess.categorical) == "userId C14 site mobile empty genres"
    assert {c.name: c.separator for c in guess.categorical if c.separator} == {"genres": "|"}


def test_columns_that_are_almost_numbers_are_pointed_out():
    columns = {
        "y": [0, 1, 0],
        "comma": ["2", "1,5", "1,5"],
        "money": ["$3", "$1,400", None],
        "dirty": ["1.5", "#DIV/0!", "7"],
        "day": ["2024-02-01"] * 3,
        "zip": ["10001", "SW1A", "94103"],
        "site": ["7", "news", "shop"],
    }
    guess = roles.guess(Sample(source(columns)), FeaturesConfig(label="y"))
    assert guess.almost_numbers == {"comma": "1,5", "money": "$3", "dirty": "#DIV/0!"}


def test_a_unit_gets_a_warning(write, capsys):
    jctr.prepare({"features": {"label": "y"}}, train=write("a.csv", "y,price\n1,$2\n0,3\n"))
    err = capsys.readouterr().err
    assert "warning: column 'price' looks like numbers, but is read as ids because of '$2'" in err


def test_unused_columns():
    features = FeaturesConfig(label="Y", ignore="note", dense="price", crosses=[["site", "C14"]])
    unused = roles.unused_columns(source(FRAME), features)
    assert unused == ["age", "paid", "userId", "mobile", "empty", "genres"]


def test_prepare_prints_its_guesses_and_uses_them(capsys):
    config = {"features": {"label": "y"}, "data": {"holdout": 0}}
    _, data = jctr.prepare(config, train=FRAME[["y", "price", "genres"]])
    assert [(f.name, f.kind) for f in data.encoding.schema.fields] == [
        ("price", "bucket"),
        ("genres", "list"),
    ]
    assert "separator: '|'" in capsys.readouterr().err


ROWS, RNG = 5000, np.random.default_rng(0)
CODES, COUNTS = RNG.integers(0, 200, ROWS), RNG.geometric(0.02, ROWS)
SECONDS = 1_700_000_000 + RNG.integers(0, 10**6, ROWS)
TIMES = pd.to_datetime(SECONDS, unit="s")


def lists(values, join=list):
    return [join(map(str, RNG.choice(values, n))) for n in RNG.integers(1, 6, ROWS)]


def guessed(columns, y=None):
    y = RNG.integers(0, 2, ROWS) if y is None else y
    guess = roles.guess(Sample(source({"y": y} | columns)), FeaturesConfig(label="y"))
    found = (*guess.dense, *guess.categorical, *guess.times)
    return {
        c.name: (type(c).__name__, *c.model_dump(exclude_defaults=True).values()) for c in found
    }


@pytest.mark.parametrize(
    ("values", "want"),
    [
        (COUNTS, ("Dense", "x")),
        (10**9 + CODES, ("Dense", "x")),
        ([f"{code:05}" for code in CODES], ("Categorical", "x")),
        *((own, ("Time", "x")) for own in (TIMES, SECONDS, SECONDS * 1000, TIMES.astype(str))),
        (RNG.integers(1.5e18, 1.51e18, 200)[CODES], ("Categorical", "x")),
        (pd.cut(COUNTS, 4), ("Categorical", "x")),
        ([f"{n // 60:02}:{n % 60:02}:00" for n in COUNTS], ("Dense", "x")),
        (RNG.integers(-128, 128, (ROWS, 8)), ("Dense", "x")),
        (TIMES.strftime("%Y%m%d%H").astype(int), ("Time", "x")),
        (TIMES.strftime("%d.%m.%Y %H:%M"), ("Time", "x")),
        (RNG.normal(size=(ROWS, 4)), ("Dense", "x")),
        (list(map(str, RNG.normal(size=(ROWS, 4)))), ("Dense", "x")),
        (RNG.normal(size=(ROWS, 1)), ("Dense", "x")),
        ([" ".join(map(str, own)) for own in RNG.random((ROWS, 4))], ("Dense", "x", " ")),
        (RNG.integers(0, 50, (ROWS, 4)), ("Categorical", "x")),
        *((lists(CODES, mark.join), ("Categorical", "x", mark)) for mark in "|^;, "),
        (
            RNG.choice(["New York", "Boston", "San Jose", "Salt Lake City"], ROWS),
            ("Categorical", "x"),
        ),
        (RNG.choice(["Salem, OR", "Salem, MA", "Bend, OR"], ROWS), ("Categorical", "x")),
    ],
)
def test_a_role_follows_the_values(values, want):
    assert guessed({"x": values}) == {"x": want}


def test_integers_are_ids_too_if_neighbours_differ_in_their_click_rates():
    def names(values, logits):
        return list(guessed({"x": values}, RNG.logistic(size=ROWS) < logits))

    assert names(CODES, RNG.normal(size=200)[CODES]) == ["x.size", "x"]
    assert names(CODES, CODES / 50 - 2) == names(COUNTS, np.log(COUNTS) - 3) == ["x"]


def test_a_list_shares_the_table_of_the_ids_that_it_holds():
    items, users = (RNG.permutation(n)[RNG.zipf(1.2, ROWS) % n] for n in (300, 310))
    columns = {"user": users, "item": items, "seen": lists(items), "tags": lists(range(20))}
    found = guessed(
        columns | {"shop": [f"s{n}" for n in CODES], "shops": lists([f"s{n}" for n in CODES])}
    )
    assert [found[name][2:] for name in ("seen", "tags", "shops")] == [
        ("recent", "item"),
        (),
        ("recent", "shop"),
    ]


def test_a_struct_gives_its_fields_and_a_map_weighted_ids():
    geo = [{"city": f"c{n % 5}", "at": {"north": n / 7}} for n in CODES]
    tags = [{f"t{n % 9}": 0.5, f"u{n % 4}": 2.0} for n in CODES]
    typed = {"geo": pa.array(geo), "tags": pa.array(tags, pa.map_(pa.string(), pa.float32()))}
    for columns in (
        typed,
        {"geo": geo, "tags": tags},
        {"geo": [*map(str, geo)], "tags": pa.array(tags)},
    ):
        found = {name: role for name, (role, *_) in guessed(columns).items()}
        assert found == {"geo.at.north": "Dense", "geo.city": "Categorical", "tags": "Categorical"}


def test_the_integers_of_a_long_log_are_only_bucketed(monkeypatch):
    monkeypatch.setattr(roles, "SMALL_LOG_ROWS", ROWS - 1)
    assert guessed({"x": COUNTS}) == {"x": ("Dense", "x", "bucket")}
