"""The same output with anything else that matters is refused, and never gives the old model."""

import flax.linen as nn
import numpy as np
import optax
import pandas as pd
import pyarrow as pa
import pytest

import jctr
from jctr.data.io import in_memory
from tests import helpers


def functions(power=2, decay_steps=1000, width=1.0):
    class Own(nn.Module):
        @nn.compact
        def __call__(self, features, *, train):
            return nn.Dense(1)(width * features.flat)

    schedule = optax.warmup_cosine_decay_schedule(0, 0.1, 10, decay_steps)
    return {
        "loss": lambda z, y: abs(z - y) ** power,
        "optimizer": optax.sgd(schedule),
        "model": Own(),
    }


def test_functions_are_compared_by_what_they_compute(tmp_path, capsys):
    def fit(**own):
        return jctr.fit(helpers.config(output=tmp_path), train=helpers.clicks(), **own)

    fit(**functions())
    fit(**functions())
    assert "already finished" in capsys.readouterr().err
    for name, changed in {
        "your loss": functions(power=3),
        "your optimizer": functions(decay_steps=2000),
        "your model": functions(width=2.0),
        "the loss was your own": functions() | {"loss": None},
    }.items():
        with pytest.raises(jctr.Error, match=f"different run:\n  {name}.*\nChoose"):
            fit(**changed)


@pytest.mark.parametrize(
    "values",
    [
        [1, 2],
        [0.5, None],
        [True, False],
        ["ab", "a"],
        [[1], [1, 2]],
        [["a"], []],
        [{"a": 1}, {"a": 2}],
    ],
    ids=str,
)
def test_one_changed_cell_of_a_large_table_changes_its_digest(values):
    def digest(column):
        return in_memory.open_table({"c": column}, "rows").whole_digest()

    chosen = np.arange(140_000) % 2
    column = pa.array(values).take(chosen)
    assert digest(column) == digest(pa.chunked_array([column[:7], column[7:]]))
    chosen[70_001] = 0
    assert digest(column) != digest(pa.array(values).take(chosen))


def test_changed_labels_in_memory_are_another_run(tmp_path):
    rows, settings = pd.DataFrame(helpers.clicks()), helpers.config(output=tmp_path)
    rows = pd.concat([rows] * 700, ignore_index=True).drop(columns="tags")
    jctr.fit(settings, train=rows, overrides={"train.steps": 1, "train.calibrate": False})
    rows.loc[1, "click"] ^= 1
    with pytest.raises(jctr.Error, match=r"data\.train has other contents"):
        jctr.fit(settings, train=rows)


def test_a_longer_run_keeps_the_best_model_of_the_shorter_one(tmp_path):
    scores = iter([5, 3, 4])
    train = {"monitor": "mine", "eval_every": 5, "patience": 2}
    options = {"train": helpers.clicks(), "valid": helpers.clicks(50, seed=1)}
    options["metrics"] = {"mine": lambda *_: next(scores)}
    short, long = (
        jctr.fit(helpers.config(train=train | {"steps": steps}, output=tmp_path), **options)
        for steps in (3, 10)
    )
    assert [record["step"] for record in long.history] == [3, 5, 10]
    for run in long, jctr.load(tmp_path, overrides={"mesh.local": 1}):
        np.testing.assert_array_equal(
            run.predict(options["valid"]), short.predict(options["valid"])
        )
