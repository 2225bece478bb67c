"""Values that all rows share, against the same values written into each row."""

import numpy as np
import pandas as pd
import pytest

import jctr
from jctr.data.batch import arrays
from jctr.data.io import derived, readers
from jctr.data.io.source import Source
from jctr.serving import context
from tests import helpers

COUNT = 120
EXTRA = {
    "vector": np.random.default_rng(0).random((COUNT, 3)).tolist(),
    "when": [f"2026-01-{1 + n % 28:02}T{n % 24:02}:00" for n in range(COUNT)],
    "geo": [{"city": "ab"[n % 2]} for n in range(COUNT)],
    "weighted": [f"a:0.5|{'bc'[n % 2]}:2" for n in range(COUNT)],
}
SHARED = {"user": 7, "price": 2.5, "tags": "3|4|99", "vector": [0.1, 0.2, 0.3]}
SHARED |= {"when": "2026-01-03T05:00", "geo": {"city": "b"}, "weighted": [["c", 3]]}


@pytest.fixture(scope="module")
def encode():
    history = {"name": "history", "column": "tags", "separator": "|", "pooling": "gru"}
    lists = [{"name": name, "separator": "|"} for name in ("tags", "weighted")]
    features = {"dense": ["price", "vector"], "times": ["when"], "crosses": [["user", "item"]]}
    features["categorical"] = ["user", "item", "geo.city", history, *lists]
    config = helpers.config(features=features)
    _, data = jctr.prepare(config, train=helpers.clicks(COUNT) | EXTRA)

    def encode(rows, shared=None):
        files = readers.open_files(rows, "given", jctr.config.DataConfig(), "click")
        source = Source.of(context.added(derived.offering(files), shared))
        block = source.first_block(data.encoding.schema.columns(labelled=False))
        return arrays(data.encoding.encode(block, labelled=False))

    return encode


@pytest.mark.parametrize("names", [*([name] for name in SHARED), list(SHARED)])
@pytest.mark.parametrize("missing", [False, True])
def test_a_context_is_encoded_as_if_each_row_had_it(encode, names, missing):
    shared = {name: None if missing else SHARED[name] for name in names}
    rows = {name: own for name, own in (helpers.clicks(COUNT) | EXTRA).items() if name not in names}
    repeated = rows | {name: [value] * COUNT for name, value in shared.items()}
    np.testing.assert_equal(encode(rows, shared), encode(repeated))


def test_a_file_takes_a_context_too(encode, tmp_path):
    pd.DataFrame({"item": [1, 2, 3]}).to_csv(tmp_path / "items.csv", index=False)
    want = encode([{"item": item} | SHARED for item in (1, 2, 3)])
    np.testing.assert_equal(encode(tmp_path / "items.csv", SHARED), want)


@pytest.mark.parametrize(
    ("rows", "shared", "message"),
    [
        ([{"item": 1}, {"User": 2}], SHARED, "'User' is both in the context and in the rows"),
        ([{"item": 1}], SHARED | {"price": "dear"}, "^the context, column 'price': 'dear'"),
        ([{"item": 1}], SHARED | {"price": np.inf}, "^the context, column 'price': inf"),
        ([{"item": 1}], SHARED | {"vector": [1]}, "^the context, column 'vector'"),
        ([{"item": 1}, {"item": 1e30}], SHARED, "row 2, column 'item'"),
        ([{"item": 1}], [SHARED], "Give a dict"),
    ],
)
def test_a_mistake_is_named(encode, rows, shared, message):
    with pytest.raises(jctr.Error, match=message):
        encode(rows, shared)


def test_a_run_and_its_export_take_a_context_and_see_no_drift_in_one_user(run, exported, capsys):
    shared, items = {"user": 999, "price": None, "tags": [1, 2]}, np.arange(300) % 11
    want = jctr.load(exported).predict([shared | {"item": item} for item in items])
    assert "Warning" in capsys.readouterr().err
    for model in jctr.load(run.folder), jctr.load(exported):
        np.testing.assert_allclose(model.predict({"item": items}, context=shared), want, atol=1e-6)
    assert "Warning" not in capsys.readouterr().err
