import importlib
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jctr
from jctr.serving.onnx import file, numbers
from tests import helpers
from tests.serving import cases
from tests.serving.onnx import runtime

pytestmark = pytest.mark.usefixtures("quick_compiles")
ROWS = cases.new_rows(300)


def config(model="deepfm", **sections):
    return cases.config(model, train={"batch_size": 512, "epochs": 3}, **sections)


def assert_exports(run, folder, rows=ROWS, **options):
    runtime.assert_matches(run, run.export(folder, format="onnx", **options), rows)
    runtime.assert_matches(
        run, folder, rows.set_column(3, "tags", [[[]] * len(rows)]), varies=False
    )
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    assert {own.domain for own in onnx.load(folder / "model.onnx").opset_import} == {
        "",
        "ai.onnx.ml",
    }


USUAL = [model for model in helpers.MODELS if model not in ("dcn", "deepfm", "ple")]  # used below


@pytest.mark.slow
@pytest.mark.parametrize("model", helpers.sampled(*helpers.MODELS, usual=USUAL))
def test_every_model(model, tmp_path):
    assert_exports(cases.untrained(config(model)), tmp_path)


def histories():
    kinds = "attention", "gru", "conv", "recent", "sum", "transformer"
    own = {"column": "tags", "candidate": "item"}
    lists = [cases.TAGS | own | {"name": kind, "pooling": kind} for kind in kinds]
    lists[-1] |= {"along": ["tags"]}
    lists.append({"name": "tags", "separator": "|"})
    return cases.untrained(config(features={"categorical": ["item", *lists]}))


def on_four_devices():
    placed = [
        {"name": "user", "placement": "rows"},
        {"name": "item", "placement": "table", "dim": 6},
    ]
    features = {"categorical": [*placed, cases.TAGS]}
    return cases.untrained(config("wide_deep", mesh={"nodes": 2, "local": 2}, features=features))


def ensemble():
    rows = {"train": helpers.clicks(), "valid": helpers.clicks(seed=1)}
    return jctr.tune(config(), **rows, trials=2, ensemble=2, verbose=False)


def several_labels():
    rows = helpers.clicks()
    rows |= {"bought": rows["click"] * (rows["item"] % 2), "seconds": 1000 * rows["price"]}
    labels = [
        "click",
        {"name": "bought", "given": "click"},
        {"name": "seconds", "task": "regression"},
    ]
    return cases.untrained(config("ple", features={"label": labels}), train=rows)


OTHERS = {
    "several labels": several_labels,
    "histories": histories,
    "graph": lambda: cases.untrained(config(), model=cases.graph()),
    "own": lambda: cases.untrained(config(data={"negative_sampling": 0.5}), model=cases.Own()),
    "four devices": on_four_devices,
    "ensemble": ensemble,
    "no ids": lambda: cases.untrained(config(features={"categorical": []})),
    "only lists": lambda: cases.untrained(
        config(features={"dense": [], "categorical": [cases.TAGS]})
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", helpers.sampled(*OTHERS, usual=["several labels", "histories", "graph", "own"])
)
def test_other_networks(name, tmp_path):
    assert_exports(OTHERS[name](), tmp_path)


@pytest.mark.exhaustive
def test_a_run_in_reduced_precision_is_exported_in_float32(tmp_path):
    run = cases.untrained(config(precision={"compute": "bfloat16", "matmul": "medium"}))
    got = runtime.predict(run.export(tmp_path, format="onnx"), ROWS)
    np.testing.assert_allclose(got, run.predict(ROWS), atol=0.02)


def worded(rows, seed):
    """`helpers.clicks` with text ids, and with lists that have weights."""
    table, rng = pd.DataFrame(helpers.clicks(rows, seed=seed)), np.random.default_rng(seed)
    tags = [[f"t{n}" for n in own.split("|") if n] for own in table["tags"]]
    table["tags"] = [[{"id": tag, "weight": rng.integers(9) / 4} for tag in own] for own in tags]
    table["place"], table["title"] = table["item"] % 3, list(rng.random((rows, 3), np.float32))
    return pa.table(
        table.assign(user="u" + table["user"].astype(str), item="i" + table["item"].astype(str))
    )


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A run's folder, beside the files that it was trained on."""
    folder, ids = tmp_path_factory.mktemp("text"), [f"i{n}" for n in range(5, 20)]
    pq.write_table(worded(200, 0), folder / "train.parquet")
    vectors = list(np.random.default_rng(0).normal(size=(len(ids), 5)))
    pq.write_table(pa.table({"id": ids, "vector": vectors}), folder / "items.parquet")
    columns = [
        {"name": "user", "ids": "dynamic"},
        {"name": "item", "pretrained": str(folder / "items.parquet")},
        {"name": "place", "ids": "identity", "serve_as": 1},
        {"name": "tags", "pooling": "mean"},
    ]
    features = {"dense": ["price", "title"], "categorical": columns, "counts": True}
    data = {"train": str(folder / "train.parquet")}
    jctr.fit(config(features=features, data=data, output=str(folder / "run")), verbose=False)
    return folder


@pytest.mark.slow
def test_the_command_finds_text_ids_in_the_files_of_a_run(saved, command, tmp_path):
    assert command("export", saved / "run", tmp_path, "--format", "onnx")[0] == 0
    run, rows = jctr.load(saved / "run"), worded(300, 1)
    rows = rows.set_column(2, "item", [[f"i{n % 25}" for n in range(300)]])
    runtime.assert_matches(run, tmp_path, rows)
    runtime.assert_matches(run, tmp_path, rows.drop_columns("place"))
    np.testing.assert_allclose(jctr.load(tmp_path).predict(rows), run.predict(rows), atol=1e-5)

    bad = rows[:3].to_pydict() | {"place": [3, 0, 0], "price": [1, np.inf, 1]}
    assert np.isnan(runtime.predict(tmp_path, bad)).tolist() == [True, True, False]


@pytest.mark.slow
def test_training_files_that_have_moved_are_asked_for(saved, command, tmp_path):
    export = "export", saved / "run", tmp_path / "model", "--format", "onnx"
    moved = shutil.move(saved / "train.parquet", tmp_path / "moved.parquet")
    try:
        status, _, message = command(*export)
        assert status and "--data" in message and not (tmp_path / "model").exists()
        assert command(*export, "--data", moved, "--quantize", "int8")[0] == 0
    finally:
        shutil.move(moved, saved / "train.parquet")


@pytest.fixture(scope="module")
def wide():
    columns = [{"name": "user", "ids": "hash", "rows": 5000}, "item", cases.TAGS]
    return cases.untrained(config("dcn", features={"categorical": columns}, embedding={"dim": 16}))


@pytest.mark.slow
def test_int8_and_external_tables(wide, tmp_path, monkeypatch):
    whole = wide.export(tmp_path / "whole", format="onnx")
    monkeypatch.setattr("jctr.checkpoint.rows.CHUNK_BYTES", 50_000)
    monkeypatch.setattr(file, "MOST_BYTES", 50_000)
    small = wide.export(tmp_path / "small", format="onnx", quantize="int8")

    def table_bytes(folder):
        tensors = onnx.load(folder / "model.onnx").graph.initializer
        return sum(len(own.raw_data) for own in tensors if own.dims[:1] > [5000])

    assert (small / "model.onnx").stat().st_size < 50_000
    assert table_bytes(whole) / table_bytes(small) == 3.2
    assert 0 < np.abs(runtime.predict(small, ROWS) - runtime.predict(whole, ROWS)).max() < 0.01
    assert not list(wide.export(small).glob("model.onnx*"))


@pytest.mark.slow
def test_a_model_that_scores_wrongly_doesnt_appear(wide, tmp_path, monkeypatch):
    dense = numbers.dense
    monkeypatch.setattr(numbers, "dense", lambda *given: dense(*given) + 0.01)
    with pytest.raises(jctr.Error, match="wasn't written"):
        wide.export(tmp_path / "model", format="onnx")
    assert not list(tmp_path.iterdir())


def test_impossible_requests_are_refused(wide, tmp_path, monkeypatch):
    with pytest.raises(jctr.Error, match="can't be quantized to 'int4'"):
        wide.export(tmp_path, format="onnx", quantize="int4")
    monkeypatch.setattr(file, "MOST_BYTES", 100)
    with pytest.raises(jctr.Error, match="holds 2 GiB besides its tables"):
        wide.export(tmp_path, format="onnx")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(jctr.Error, match=r"pip install \"jctr\[onnx\]\""):
        wide.export(tmp_path, format="onnx")


ALONE = """
import pathlib, sys
for name in "jax", "jctr", "onnx", "pyarrow":
    sys.modules[name] = None
import numpy as np, onnxruntime

folder = pathlib.Path(sys.argv[1])
session = onnxruntime.InferenceSession(folder / "model" / "model.onnx")
feeds = dict(np.load(folder / "feeds.npz", allow_pickle=True))
calls = [{name: x[:size] for name, x in feeds.items()} for size in (1, None)]
np.savez(folder / "got.npz", *(session.run(None, own)[0] for own in calls))
"""
REAL = [("criteo", model) for model in helpers.MODELS]
REAL += [(name, "deepfm") for name in ("avazu", "adult", "census", "beauty")]


@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "model"), REAL)
def test_onnx_runtime_alone_matches_on_real_rows(name, model, real_data, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    splits = importlib.import_module("accuracy").read(real_data, name)
    features = {"label": "label", "counts": True}
    settings = {"features": features, "model": model, "train": {"epochs": 1}, "mesh": {"local": 1}}
    run = jctr.fit(
        settings, train=splits["train"][:30_000], valid=splits["valid"][:2000], verbose=False
    )
    session = runtime.open_model(run.export(tmp_path / "model", format="onnx"))
    unseen = pd.concat([splits["test"], splits["train"][30_000:]])
    rows = unseen.sample(100_000, replace=len(unseen) < 100_000, random_state=0)
    rows = pa.Table.from_pandas(rows)
    for own in (
        own for own in session.get_inputs() if own.type == "tensor(int64)" and len(own.shape) == 1
    ):
        rows = rows.set_column(
            rows.column_names.index(own.name), own.name, rows[own.name].cast(pa.int64())
        )
    np.savez(tmp_path / "feeds.npz", **runtime.feeds(session, rows))
    assert helpers.python("-c", ALONE, tmp_path).wait() == 0
    want = run.predict(rows)
    for got in np.load(tmp_path / "got.npz").values():
        np.testing.assert_allclose(got, want[: len(got)], rtol=0, atol=1e-5)
    print("Largest difference:", np.abs(got - want).max())
