"""Odd columns, through training to predictions."""

import numpy as np
import pandas as pd
import pytest

import jctr
from tests.data.helpers import refusal

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "y": RNG.integers(2, size=64),
        "negative": -RNG.random(64) * 1e6,
        "huge": RNG.choice([3e38, -3e38, 1e-38, 0.0], 64),
        "scaled": RNG.choice([3e38, -3e38, 1.0], 64),
        "raw": RNG.choice([2.0**31, -(2.0**31), 1.0], 64),
        "constant": 7.5,
        "no_numbers": np.nan,
        "user": RNG.choice([-(2**63), -1, 2**63 - 1], 64),
        "same": "a",
        "no_ids": None,
        "weight": RNG.choice([0, 2.0**31], 64),
    }
)
CONFIG = {
    "features": {
        "label": "y",
        "weight": "weight",
        "dense": [
            *("negative", "huge", "constant", "no_numbers"),
            {"name": "scaled", "transform": "standard"},
            {"name": "raw", "transform": "none"},
        ],
        "categorical": ["user", "same", "no_ids"],
    },
    "train": {"batch_size": 32, "epochs": 2},
    "mesh": {"local": 1},
}


@pytest.mark.slow
@pytest.mark.parametrize("rows", [64, 2])
def test_predictions_are_finite_and_the_same_from_every_format(tmp_path, rows):
    one_of_each_class = FRAME.loc[[0, 0]].assign(y=[0, 1], weight=2.0**31)
    run = jctr.fit(CONFIG, train=one_of_each_class if rows == 2 else FRAME)
    scored = FRAME.assign(huge=FRAME.huge[0], scaled=FRAME.scaled[0]) if rows == 2 else FRAME
    want = run.predict(scored)
    assert ((want >= 0) & (want <= 1)).sum() == 64
    assert np.isfinite(run.evaluate(scored)["logloss"])
    shuffled = scored.drop(columns="y").assign(extra="x").iloc[:, ::-1]
    shuffled.to_csv(tmp_path / "a.csv", index=False)
    shuffled.to_parquet(tmp_path / "a.parquet")
    for name in "a.csv", "a.parquet":
        np.testing.assert_array_equal(run.predict(tmp_path / name), want)
    assert len(run.predict(FRAME[:0])) == 0


def test_no_rows_to_train_on(write):
    for data in FRAME[:0], write("a.csv", FRAME[:0].to_csv(index=False)):
        assert "has no rows" in refusal(jctr.prepare, CONFIG, train=data)
