"""The graph's batch against `Encoding.encode`, which needs no model and so nothing compiled."""

import datetime
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jctr
from jctr.data.config import DataConfig
from jctr.data.io.source import Source
from jctr.serving.onnx import file, inputs, words
from jctr.serving.onnx import graph as g
from jctr.serving.onnx.encoding import encode
from jctr.serving.onnx.model import Model
from tests import helpers
from tests.serving.onnx import runtime

ROWS = 400


def gaps(values, rng):
    return pa.array(values, mask=rng.random(len(values)) < 0.1)


def log(seed, spread=1):
    """With a wider `spread`, many ids are unseen."""
    rng = np.random.default_rng(seed)

    def ids(count, size=ROWS):
        return rng.zipf(1.2, size) % (count * spread)

    offsets = np.append(0, np.cumsum(rng.integers(0, 5 * spread, ROWS)))
    odd = np.array(["NA", "17", "-4", "é", "none", "9" * 25, "other", "more"], object)
    columns = {
        "word": np.char.mod("w%d", ids(80)),
        "other": np.char.mod("w%d", ids(40) + 70),
        "odd": odd[rng.integers(0, 4 + 2 * spread, ROWS)],
        "big": (ids(60) - 30) * 2**56,
        "small": rng.integers(3, 9, ROWS),
        "flag": rng.random(ROWS) < 0.5,
        "rating": ids(9) / 10,
        "price": np.where(rng.random(ROWS) < 0.1, -999, rng.normal(0, 50, ROWS)).astype("f4"),
        "bytes": 2**40 + rng.integers(0, 9, ROWS),
    }
    lists = {"words": np.char.mod("w%d", ids(90, offsets[-1])), "items": ids(20, offsets[-1])}
    return pa.table(
        {name: gaps(values, rng) for name, values in columns.items()}
        | {n: pa.LargeListArray.from_arrays(offsets, gaps(x, rng)) for n, x in lists.items()}
        | {"vector": gaps(list(rng.normal(2, 3, (ROWS, 3)).astype("f4")), rng)}
        | {"click": rng.random(ROWS) < 0.1 + 0.8 * (columns["small"] % 2)}
    )


def fitted(train, **features):
    features = {"dense": [], "categorical": []} | features
    return jctr.prepare(helpers.config(features=features), train=train)[1].encoding


def converted(encoding, train, folder):
    """A session that gives the keys, the dense inputs, and the number of refused cells."""
    declared = inputs.declared(encoding.schema)
    found = words.find(encoding, declared, words.Origin(train, DataConfig(), {}))
    batch = encode(inputs.Reader(declared, found), encoding)
    refused = sum(g.reduce("ReduceSum", g.cast(mask, "f4"), [1]) for mask in batch.refused)
    refused = g.expand(np.float32([0]), (g.ROWS,)) + refused
    result = g.concatenate([g.cast(batch.keys, "f4"), batch.dense, g.unsqueeze(refused)], 1)
    file.write(folder, Model("batch", declared, result, [], None, {}), {})
    return runtime.open_model(folder)


def assert_encodes_alike(encoding, session, rows, given=None):
    source = Source.open(rows, "given", DataConfig(), "click")
    want = encoding.encode(source.first_block(rows.column_names), labelled=False)
    (got,) = session.run(None, runtime.feeds(session, rows if given is None else given))
    keys, dense, refused = np.split(got, [want.keys.shape[1], -1], axis=1)
    np.testing.assert_array_equal(keys, want.keys)
    np.testing.assert_allclose(dense, want.dense, rtol=1e-6, atol=1e-6)
    assert not refused.any()


def test_every_kind_of_column(tmp_path):
    def again(column, name, **own):
        return {"name": name, "column": column} | own

    encoding = fitted(
        train := log(0),
        dense=[
            {"name": "price", "missing": [-999]},
            again("price", "fine", transform="bucket", buckets=500),
            again("price", "plain", transform="standard", serve_as=2.5),
            again("small", "size"),
            *("bytes", "vector"),
        ],
        categorical=[
            *({"name": name, "table": "words", "min_count": 2} for name in ("word", "other")),
            {"name": "odd", "missing": ["none", "-4"]},
            again("odd", "filled", serve_as="new"),
            {"name": "big", "missing": [0]},
            again("big", "hashed", ids="hash", rows=1009),
            {"name": "small", "ids": "identity", "first_id": 3},
            {"name": "flag", "serve_as": True},
            "rating",
            {"name": "words", "candidate": "word", "max_length": 3, "along": ["kinds"]},
            again("items", "kinds"),
            {"name": "items", "ids": "hash", "pooling": "recent", "max_length": 12, "missing": [1]},
        ],
        crosses=[
            ["word", "small"],
            ["odd", "price", "rating"],
            *(
                {"columns": ["big", "small", "flag", "price", "bytes"][:n], "ids": "hash"}
                for n in (2, 4, 5)
            ),
        ],
        counts=True,
    )
    assert any(len(group) == 2 for group in encoding.schema.counted.groups)
    session = converted(encoding, train, tmp_path)
    types = {own.name: own.type[7:-1] for own in session.get_inputs()}
    assert types == {
        **dict.fromkeys(("word", "other", "odd", "words"), "string"),
        **dict.fromkeys(("big", "small", "items"), "int64"),
        **dict.fromkeys(("rating", "bytes"), "double"),
        **dict.fromkeys(("price", "vector"), "float"),
    }
    for rows in train, log(1, spread=2):
        assert_encodes_alike(encoding, session, rows)
    assert_encodes_alike(
        encoding, session, train.set_column(5, "flag", pa.nulls(ROWS)), train.drop_columns("flag")
    )


def test_text_may_come_as_it_was_written_or_as_it_is_read(tmp_path):
    written = [" a", "e\u0301", "7.0", "b"]
    train = pa.table({"word": written * 5, "click": [0, 1] * 10})
    session = converted(encoding := fitted(train, categorical=["word"]), train, tmp_path)
    assert_encodes_alike(
        encoding, session, pa.table({"word": [*written, "a", "é", "7", "c", "NA"]})
    )


@pytest.mark.parametrize("kind", ["csv", "categories", "polars", "uuid"])
def test_words_are_found_in_any_kind_of_data(kind, tmp_path):
    keys = [uuid.UUID(int=n) for n in range(1, 9)]
    frame = pd.DataFrame({"word": map(str, keys[:6] * 2), "click": [0, 1] * 6})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    typed = pa.array([key.bytes for key in keys[:6] * 2], pa.uuid())
    train = {
        "csv": tmp_path / "rows.csv",
        "categories": frame.astype({"word": "category"}),
        "polars": pl.from_pandas(frame),
        "uuid": pa.table({"word": typed, "click": frame["click"]}),
    }[kind]
    session = converted(encoding := fitted(train, categorical=["word"]), train, tmp_path)
    assert_encodes_alike(encoding, session, pa.table({"word": list(map(str, keys))}))


PARTS = ["place", "hour", "weekday", "minute", "day", "month"]


@pytest.mark.parametrize("zone", ["UTC", "America/St_Johns"])
def test_times_in_any_unit(zone, tmp_path):
    rng = np.random.default_rng(0)
    change = 1_710_048_600  # of St John's clocks
    seconds = np.append(rng.integers(-(10**9), 4 * 10**9, ROWS), change + np.arange(-2, 2))
    stamps = gaps(seconds, rng).cast(pa.timestamp("s", "UTC"))
    train = pa.table({"at": stamps, "click": seconds % 2})
    encoding = fitted(
        train,
        times=[{"name": "at", "parts": PARTS, "zone": zone}],
        categorical=[{"name": "exact", "column": "at"}],
    )
    session = converted(encoding, train, tmp_path)
    for unit in "s", "ms", "us", "ns":
        rows = train.filter((seconds > 1e8) | (unit == "s"))
        counts = rows["at"].cast(pa.timestamp(unit, "UTC")).cast(pa.int64())
        assert_encodes_alike(encoding, session, rows, {"at": counts})


@pytest.mark.parametrize("form", ["%y%m%d%H", "%Y%m%d", "%Y%m%d%H%M%S"])
def test_times_that_were_digits_stay_digits(form, tmp_path):
    first, rng = datetime.datetime(2014, 1, 1), np.random.default_rng(0)
    times = [first + datetime.timedelta(days=days) for days in rng.uniform(0, 1200, ROWS)]
    digits = gaps([0, *(int(time.strftime(form)) for time in times[1:])], rng)
    train = pa.table({"at": digits, "click": np.arange(ROWS) % 2})
    encoding = fitted(train, times=[{"name": "at", "parts": PARTS, "format": form}])
    assert_encodes_alike(encoding, session := converted(encoding, train, tmp_path), train)
    no_times = [int(first.strftime(form.replace("%m%d", day))) for day in ("0230", "1301", "0100")]
    assert session.run(None, {"at": np.array(no_times)})[0][:, -1].all()


def test_search_counts_edges_at_any_depth(tmp_path):
    edges = [np.arange(9000.0), [], [3.5]]
    x = np.random.default_rng(0).integers(-5, 9005, (3000, 3)).astype(float)
    own = inputs.Input("x", inputs.DOUBLE, (g.ROWS, 3), optional=False)
    model = Model(
        "search", {"x": own}, g.cast(g.search(own.value, edges), "f4"), [], None, {"x": x}
    )
    file.write(tmp_path, model, {})
    want = [np.searchsorted(*each, "right") for each in zip(edges, x.T, strict=True)]
    np.testing.assert_array_equal(file.predict(tmp_path, model).T, want)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"categorical": [{"name": "word", "ids": "hash"}]}, "'word' holds text.*ids: vocabulary"),
        ({"crosses": [{"columns": ["small", "odd"], "ids": "hash"}]}, r"'odd' .* 'small\*odd'"),
        ({"dense": ["probability"]}, "needs the name 'probability' for the output"),
        (
            {"dense": ["small"], "categorical": [{"name": "n", "column": "small", "type": "text"}]},
            "'small' is read in ways that no one ONNX input can hold",
        ),
    ],
)
def test_what_onnx_cant_express_is_refused(features, message, tmp_path):
    train = log(0).append_column("probability", log(1)["price"])
    with pytest.raises(jctr.Error, match=message):
        converted(fitted(train, **features), train, tmp_path)


@pytest.mark.parametrize(
    ("features", "lacking"),
    [
        ({"categorical": ["word"]}, "table 'word'"),
        ({"crosses": [["word", "small"]]}, r"table 'word\*small'"),
        (
            {"categorical": [{"name": "word", "min_count": 50}, "small"], "counts": True},
            "its counts",
        ),
    ],
)
def test_data_that_lacks_an_id_is_refused(features, lacking, tmp_path):
    train = log(0).drop_columns("click")
    train = train.append_column("click", [[word == "w1" for word in train["word"].to_pylist()]])
    with pytest.raises(jctr.Error, match=f"The data lacks .* ids of {lacking}.*data="):
        converted(fitted(train, **features), train[:200], tmp_path)
