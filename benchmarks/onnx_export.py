"""Measures a Criteo DeepFM of width 16 as a JAX export, in ONNX Runtime, and with int8 tables.

    python benchmarks/onnx_export.py FOLDER [--run RUN] [--calls N] [--record]

FOLDER has Criteo's train.tsv.gz, valid.tsv.gz and test.tsv.gz. RUN keeps the trained model for the
next time. A request is a list of dicts of Python values, and ONNX's time includes making arrays of
them. The three take turns of 50 calls, so that a busy machine slows them alike.
"""

import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import results
import serving
from sklearn import metrics

import jctr

Rows = list[dict[str, Any]]
TURN = 50


def in_onnx(session: onnxruntime.InferenceSession, rows: Rows) -> np.ndarray:
    # NumPy reads None as NaN.
    feeds = {name: np.array([row[name] for row in rows], np.float32) for name in serving.DENSE}
    feeds |= {name: np.array([row[name] or "" for row in rows], object) for name in serving.IDS}
    return session.run(None, feeds)[0]


def medians(
    models: dict[str, Callable[[Rows], np.ndarray]], rows: Rows, size: int, calls: int
) -> dict[str, float]:
    times, rng = {name: [] for name in models}, np.random.default_rng(0)
    for firsts in rng.integers(0, len(rows) - size, (max(calls // TURN, 1), TURN)):
        for name, predict in models.items():
            for first in firsts:
                request, start = rows[first : first + size], time.perf_counter()
                predict(request)
                times[name].append(1000 * (time.perf_counter() - start))
    return {name: float(np.median(own)) for name, own in times.items()}


def table_megabytes(folder: Path) -> float:
    tensors = onnx.load(folder / "model.onnx").graph.initializer
    tables = (own for own in tensors if own.name.startswith(("jctr/weights/", "jctr/scales/")))
    return sum(len(own.raw_data) for own in tables) / 1e6


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--run", type=Path)
    parser.add_argument("--calls", type=int, default=2000)
    arguments = parser.parse_args()
    if arguments.run and arguments.run.exists():
        run = jctr.load(arguments.run)
    else:
        files = {f"data.{s}": str(arguments.folder / f"{s}.tsv.gz") for s in ("train", "valid")}
        output = arguments.run and str(arguments.run)
        own = {"model": "deepfm", "embedding.dim": 16, "output": output}
        run = jctr.fit("criteo", overrides=files | own, verbose=False)
    test = serving.criteo(arguments.folder / "test.tsv.gz")
    rows = test.drop_columns("label").to_pylist()

    with tempfile.TemporaryDirectory() as folder:
        models, figures = {"JAX": jctr.load(run.export(folder)).predict}, {"JAX": {}}
        for name, quantize in ("ONNX", None), ("ONNX, int8", "int8"):
            path = run.export(folder, format="onnx", quantize=quantize)
            session = onnxruntime.InferenceSession(path / "model.onnx")
            models[name] = functools.partial(in_onnx, session)
            figures[name] = {"Tables, MB": table_megabytes(path)}
    for size, calls in (1, arguments.calls), (500, arguments.calls // 10):
        for name, median in medians(models, rows, size, calls).items():
            figures[name][f"{size} row{'s' * (size > 1)}, ms"] = median
    for name, predict in models.items():
        figures[name]["Test AUC"] = metrics.roc_auc_score(test["label"], predict(rows))
    results.report("onnx_export", "Export", figures, record=arguments.record)


if __name__ == "__main__":
    main()
