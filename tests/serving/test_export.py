import json
import re
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn import metrics

import jctr
from tests import helpers
from tests.data.io.hugectr import hugectr_bytes
from tests.hugectr import configs
from tests.serving import cases

IDS = {"vocabulary": None, "hash": 50, "identity": 100, "dynamic": None}
SIZES = 0, 1, 100_000

SCORE_ELSEWHERE = """
import pathlib, sys
import numpy as np, pyarrow.parquet as pq, jctr

folder, unpickled = pathlib.Path(sys.argv[1]), []
sys.addaudithook(lambda event, what: event == "pickle.find_class" and unpickled.append(what))
models = {path.name: jctr.load(path) for path in (folder / "exports").iterdir()}
assert not unpickled, unpickled
rows = pq.read_table(folder / "rows.parquet")
sizes = list(map(int, sys.argv[2:]))
found = {f"{name} {n}": model.predict(rows[:n]) for name, model in models.items() for n in sizes}
np.savez(folder / "found.npz", **found)
assert not [name for name in sys.modules if name.startswith(("tests", "tensorflow"))]
"""


def assert_matched_in_a_new_process(runs, folder):
    rows, wanted = cases.new_rows(max(SIZES)), {}
    pq.write_table(rows, folder / "rows.parquet")
    for name, run in runs:
        run.export(folder / "exports" / name)
        wanted |= {f"{name} {size}": run.predict(rows[:size]) for size in SIZES}
        assert np.std(wanted[f"{name} {max(SIZES)}"]) > 0.01
    assert helpers.python("-c", SCORE_ELSEWHERE, folder, *SIZES).wait() == 0
    found = np.load(folder / "found.npz")
    for name, want in wanted.items():
        np.testing.assert_allclose(found[name], want, rtol=0, atol=1e-5, err_msg=name, strict=True)
    print(
        "Largest difference:", max(np.abs(found[n] - w).max(initial=0) for n, w in wanted.items())
    )


def config(model="deepfm", **sections):
    return cases.config(model, train={"batch_size": 4096, "epochs": 6}, **sections)


def fit(settings, **options):
    return jctr.fit(settings, train=helpers.clicks(), **options)


@pytest.mark.slow
def test_every_model_and_id_mode_matches_in_a_new_process(tmp_path):
    """Each model has a column of ids and a column of lists in each mode."""
    modes = [{"ids": ids, "rows": rows} for ids, rows in IDS.items()]
    columns = [
        column | mode | {"name": f"{column['name']}-{mode['ids']}", "column": column["name"]}
        for column in ({"name": "user"}, cases.TAGS)
        for mode in modes
    ]
    crosses = [{"columns": ["item", "price"], "ids": "dynamic"}]
    features = {"dense": ["price"], "categorical": [*columns, "item"], "crosses": crosses}
    runs = ((model, fit(config(model, features=features))) for model in helpers.MODELS)
    assert_matched_in_a_new_process(runs, tmp_path)


@pytest.mark.exhaustive
def test_graphs_meshes_sequences_and_own_models_match_in_a_new_process(tmp_path):
    def runs():
        yield "graph", fit(config(), model=cases.graph())
        yield "own", cases.untrained(config(data={"negative_sampling": 0.5}), model=cases.Own())
        placed = [
            {"name": "user", "placement": "rows"},
            {"name": "item", "placement": "table", "dim": 6},
            cases.TAGS | {"placement": "rows"},
        ]
        mesh = {"nodes": 2, "local": 2}
        yield "4-devices", fit(config("wide_deep", mesh=mesh, features={"categorical": placed}))
        histories = [
            cases.TAGS | {"name": kind, "column": "tags", "pooling": kind, "candidate": "item"}
            for kind in ("attention", "gru", "conv", "sum")
        ]
        yield "sequences", cases.untrained(config(features={"categorical": ["item", *histories]}))
        yield "no-ids", cases.untrained(config(features={"categorical": []}))
        only_lists = {"dense": [], "categorical": [cases.TAGS]}
        yield "only-lists", cases.untrained(config(features=only_lists))

    assert_matched_in_a_new_process(runs(), tmp_path)


@pytest.mark.slow
def test_weighted_lists_and_headerless_files_need_no_config(tmp_path):
    rng = np.random.default_rng(0)
    lines = (
        f"{n % 2} 0:{rng.integers(9)}:1 1:{rng.integers(9)}:0.5 1:{rng.integers(9, 20)}:2.5\n"
        for n in range(100)
    )
    (file := tmp_path / "rows.txt").write_text("".join(lines))
    settings = cases.config(data={"format": "libffm"}) | {"features": {"label": "click"}}
    run = cases.untrained(settings, train=file)
    assert run._encoding.schema.weighted_lists
    got = jctr.load(run.export(tmp_path / "model")).predict(file)
    np.testing.assert_allclose(got, run.predict(file), rtol=0, atol=1e-6)


@pytest.mark.slow
def test_a_hugectr_run_with_two_labels_exports_from_its_folder(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    rng, job = np.random.default_rng(0), configs.small()
    job["solver"] |= {"gpu": [0], "max_iter": 8}
    job["layers"][0]["label"]["label_dim"] = 2
    job["layers"][-3:] = [
        configs.layer("Concat", ["cross", "linear"], "both"),
        configs.layer("InnerProduct", "both", "fc2", fc_param={"num_output": 2}),
        configs.layer("MultiCrossEntropyLoss", ["fc2", "label"], "loss", target_weight=[1, 1]),
    ]
    Path("job.json").write_text(json.dumps(job))
    samples = [
        (
            rng.integers(-1, 2, 2).astype(float).tolist(),  # -1 is no label
            rng.random(2).tolist(),
            [(4 * rng.integers(0, 9, n) + slot).tolist() for slot, n in enumerate([1, 2, 1, 1])],
        )
        for _ in range(64)
    ]
    Path("rows.data").write_bytes(hugectr_bytes.norm(samples))
    for name in "train.txt", "val.txt":
        Path(name).write_text("1\nrows.data\n")
    assert command("train", "job.json", "output=run")[0] == 0
    assert command("export", "run", "model")[0] == 0

    run, model = jctr.load("run", overrides={"mesh.local": 1}), jctr.load("model")
    scores, labels = run.predict("val.txt"), np.array([sample[0] for sample in samples])
    np.testing.assert_allclose(model.predict("val.txt"), scores, rtol=0, atol=1e-5)
    found = model.evaluate("val.txt")["labels"].values()
    for own, truth, chances in zip(found, labels.T, scores.T, strict=True):
        want = metrics.log_loss(truth[truth >= 0], chances[truth >= 0])
        assert own["logloss"] == pytest.approx(want, abs=1e-5)


def products(folder):
    """The distinct shapes and precisions of an export's matrix products, on any platform."""
    exported = jax.export.deserialize(bytearray((folder / "program.jaxexport").read_bytes()))
    assert (exported.platforms, exported.nr_devices) == (("cpu", "cuda"), 1)
    return set(re.findall(r"dot_general .*?(contracting_dims.*) loc", exported.mlir_module()))


def test_float32_stays_float32_on_a_gpu(exported):
    found = products(exported)
    assert len(found) == 3
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("precision", "mark"),
    [
        ({"matmul": "high"}, "[HIGH, HIGH]"),
        ({"layers": {"deep": "medium"}}, "lhs_precision_type = bf16"),
        ({"compute": "bfloat16"}, "xbf16>"),
        ({"compute": "float16"}, "xf16>"),
    ],
)
def test_the_precision_policy_is_in_the_program(tmp_path, precision, mark):
    found = products(cases.untrained(cases.config(precision=precision)).export(tmp_path))
    reduced = [product for product in found if mark in product]
    assert len(reduced) == (3 if "matmul" in precision else 1)


@pytest.mark.slow
def test_emulated_rounding_holds_in_an_export_whatever_the_default(tmp_path):
    run = cases.untrained(cases.config(precision={"matmul": "medium", "emulate": True}))
    rows = cases.new_rows(48)
    with jax.default_matmul_precision("highest"):
        got = jctr.load(run.export(tmp_path)).predict(rows)
    exact = cases.untrained(cases.config()).predict(rows)
    assert np.median(np.abs(got - run.predict(rows))) < 1e-7
    assert np.median(np.abs(got - exact)) > 1e-5


class CallsPython(nn.Module):
    @nn.compact
    def __call__(self, features, *, train):
        x = nn.Dense(1)(features.dense)
        return jax.pure_callback(np.tanh, x, x, vmap_method="expand_dims")


class ReadsOtherRows(nn.Module):
    @nn.compact
    def __call__(self, features, *, train):
        return nn.Dense(1)(features.dense - features.dense.mean(axis=0, keepdims=True))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (CallsPython(), "CallsPython can't be exported: .*callback"),
        (ReadsOtherRows(), "ReadsOtherRows gives probabilities up to .* wasn't written"),
    ],
)
def test_a_model_that_an_export_cannot_hold_is_refused(tmp_path, model, message):
    run = cases.untrained(cases.config(features={"categorical": []}), model=model)
    with pytest.raises(jctr.Error, match=message):
        run.export(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("compute", "quantize", "tolerance"),
    [("float32", None, 1e-5), ("float32", "int8", 1e-5), ("bfloat16", None, 5e-3)],
)
def test_a_gpu_gives_the_scores_of_a_cpu(gpu, compute, quantize, tolerance, tmp_path, monkeypatch):
    rows, run = cases.new_rows(5000), cases.untrained(cases.config(precision={"compute": compute}))
    pq.write_table(rows, tmp_path / "rows.parquet")
    folder = run.export(tmp_path / "exports" / "model", quantize=quantize)
    assert helpers.python("-c", SCORE_ELSEWHERE, tmp_path, 5000).wait() == 0
    want, loaded = np.load(tmp_path / "found.npz")["model 5000"], jctr.load(folder)
    assert jax.default_backend() == "gpu"
    monkeypatch.setattr("jctr.training.devices.memory.free", lambda _: 0)
    for model in loaded, jctr.load(folder):
        print("Largest difference:", np.abs((got := model.predict(rows)) - want).max())
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance)
