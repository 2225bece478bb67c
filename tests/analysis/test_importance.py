import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

import jctr
from jctr.data import synthetic
from jctr.data.config import Synthetic
from tests import helpers


def test_a_drop_is_what_shuffling_the_column_costs():
    rng, rows = np.random.default_rng(1), pd.DataFrame(helpers.clicks(4000))
    rows["$noise"] = rng.integers(0, 9, len(rows))
    features = {"categorical": ["user", "item", "$noise"], "crosses": [["user", "item"]]}
    run, test = jctr.fit(helpers.config(features=features), train=rows[:2000]), rows[2000:]
    table = run.importance(test)
    found = {row["column"]: row for row in table.to_pylist()}
    assert list(found)[::3] == ["user", "$noise"]
    assert found["$noise"]["auc_drop_low"] < 0 < found["$noise"]["auc_drop_high"]
    assert found["user"]["logloss_rise_low"] > 0

    def auc(rows):
        return roc_auc_score(rows["click"], run.predict(rows))

    shuffled = [auc(test.assign(user=rng.permutation(test["user"]))) for _ in range(20)]
    assert (
        found["user"]["auc_drop_low"]
        < auc(test) - np.mean(shuffled)
        < found["user"]["auc_drop_high"]
    )
    ax = run.plot_importance(table, ax=Figure().subplots())
    assert [bar.get_width() for bar in ax.patches] == table["auc_drop"].to_pylist()
    assert ax.get_yticklabels()[-1].get_text() == r"\$noise"


@pytest.mark.exhaustive
def test_the_demo_ranks_its_planted_columns_above_noise():
    def split(rows, stream):
        tables = synthetic.chunks(Synthetic(rows=rows), stream=stream)
        frame = pd.concat(table.drop_columns(synthetic.TRUTH).to_pandas() for table in tables)
        return frame.assign(noise_id=np.random.default_rng(stream).integers(0, 100, rows))

    overrides = {"data.synthetic": None, "mesh.local": 1}
    run = jctr.fit("demo", train=split(Synthetic().rows, 0), overrides=overrides)
    tables = [run.importance(split(20_000, stream)).to_pandas() for stream in range(2, 12)]
    print(tables[0], run.metrics)
    assert tables[0]["column"].iloc[-1] == "noise_id"
    noise = pd.concat(tables).query("column == 'noise_id'")
    print(noise)
    # A right interval misses one sample in twenty, and three in ten about once in a hundred.
    assert ((noise["auc_drop_low"] < 0) & (noise["auc_drop_high"] > 0)).sum() >= 8
