import importlib
import sys
from pathlib import Path

import pytest


@pytest.mark.exhaustive
def test_the_three_exports_are_timed_and_score_alike(real_data, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.setattr(sys, "argv", ["onnx_export.py", str(real_data / "criteo"), "--calls=50"])
    script, figures = importlib.import_module("onnx_export"), {}
    monkeypatch.setattr(script.results, "report", lambda _, __, rows, **___: figures.update(rows))

    script.main()

    assert len(figures) == 3 and all(row["1 row, ms"] > 0 for row in figures.values())
    assert figures["ONNX, int8"]["Tables, MB"] < figures["ONNX"]["Tables, MB"] / 2
    assert figures["ONNX"]["Test AUC"] == pytest.approx(figures["JAX"]["Test AUC"], abs=1e-5)
    assert figures["ONNX, int8"]["Test AUC"] == pytest.approx(figures["JAX"]["Test AUC"], abs=1e-3)
