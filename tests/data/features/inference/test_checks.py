import numpy as np
import pytest

import jctr
from jctr.data.features.config import FeaturesConfig
from jctr.data.features.inference import checks, types
from jctr.data.features.inference.sample import Sample
from tests.data.helpers import source

RNG = np.random.default_rng(0)
ROWS = 1000
Y = RNG.random(ROWS) < 0.2
NOISE = RNG.normal(size=ROWS)
LEAK, UNIQUE = "gives the label away", "is unique to each of 1,000 rows"


def found(values, role, y=Y, label="y"):
    features = FeaturesConfig(label=label, **{role: ["x"]})
    sample = Sample(source({"y": y, "x": values}))
    return list(checks.findings(sample, features, types.columns(sample, features)))


@pytest.mark.parametrize(
    ("values", "role", "problem"),
    [
        (np.where(Y, "bought", "left"), "categorical", LEAK),
        (Y ^ (RNG.random(ROWS) < 0.02), "categorical", LEAK),
        ([f"order {n}" if y else None for n, y in enumerate(Y)], "categorical", LEAK),
        ([[1, 4] if y else [2, 3] for y in Y], "categorical", LEAK),
        (NOISE - 9 * Y, "dense", LEAK),
        (NOISE * Y, "dense", LEAK),
        (np.where(Y, NOISE, np.nan), "dense", LEAK),
        ([f"r{n}" for n in range(ROWS)], "categorical", UNIQUE),
        (np.arange(ROWS), "dense", UNIQUE),
        (["7", "1.23457E+11"] * 500, "categorical", "holds '1.23457E+11', which looks like"),
    ],
)
def test_a_suspect_column(values, role, problem):
    (finding,) = found(values, role)
    assert finding.startswith(f"column 'x' {problem}")


@pytest.mark.parametrize(
    ("values", "role"),
    [
        (NOISE + 2 * Y, "dense"),
        (NOISE, "dense"),
        (RNG.integers(20 * ROWS, size=ROWS), "categorical"),
        (["3e814130", "1.5"] * 500, "categorical"),
        ([3] * ROWS, "dense"),
        ([None] * ROWS, "dense"),
        ([None] * ROWS, "categorical"),
    ],
    ids=["strong", "fractions", "rare ids", "hex", "constant", "no numbers", "no ids"],
)
def test_an_honest_column(values, role):
    assert found(values, role) == []


def test_a_few_rows_or_one_class_prove_nothing():
    assert found([0, 1] * 5, "dense", y=[0, 1] * 5) == []
    assert found([0, 1] * 500, "dense", y=[0] * ROWS) == []


def test_a_leak_under_a_named_positive():
    label = {"name": "y", "positive": "hi"}
    (finding,) = found(Y, "categorical", y=np.where(Y, "hi", "lo"), label=label)
    assert LEAK in finding


def test_prepare_warns_once_for_each_column(capsys):
    rows = {"y": Y, "revenue": Y * 2.5, "id": np.arange(ROWS), "price": NOISE}
    jctr.prepare({"features": {"label": "y"}}, train=rows)
    first, second = (line for line in capsys.readouterr().err.splitlines() if "warning" in line)
    assert first.startswith(f"warning: column 'revenue' {LEAK}")
    assert second.startswith(f"warning: column 'id' {UNIQUE}")
