"""The validation and debug modes."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

import jctr
from tests import helpers


class Root(nn.Module):
    def __call__(self, x):
        return jnp.sqrt(x)


class Fragile(nn.Module):
    """Its output isn't finite below `edge`, and at `edge` its gradient isn't."""

    edge: float

    @nn.compact
    def __call__(self, features, *, train):
        shift = self.param("shift", nn.initializers.zeros, ())
        roots = Root(name="root")(features.dense - self.edge + shift)
        return nn.Dense(1)(jnp.hstack([features.flat, roots]))


def test_validation_reads_in_order_and_averages_the_loss_over_all_rows():
    rows, settings = helpers.clicks(101), helpers.config(train={"mode": "validation", "epochs": 1})
    _, data = jctr.prepare(settings, train=rows)
    assert data.splits["train"].cores == 1
    labels = np.concatenate([batch.labels for batch in data.batches("train", epoch=3)])
    np.testing.assert_array_equal(labels[:101], rows["click"])
    run = jctr.fit(
        settings, train=helpers.clicks(), valid=rows, loss=lambda x, y: (nn.sigmoid(x) - y) ** 2
    )
    want = np.mean((run.predict(rows) - rows["click"]) ** 2)
    assert run.metrics["valid"]["average_loss"] == pytest.approx(want)


@pytest.mark.parametrize(("edge", "place"), [(0.5, "output of layer root"), (0, "update of shift")])
def test_debug_logs_each_step_and_names_the_first_value_that_is_not_finite(edge, place, capsys):
    rows = helpers.clicks(144) | {"price": np.where(np.arange(144) == 100, 0, 5.0)}
    settings = helpers.config(
        train={"mode": "debug", "shuffle": False}, optimizer={"learning_rate": 0}
    )
    with pytest.raises(
        jctr.Error, match=f"At step 3, the first value that isn't finite is in the {place}"
    ):
        jctr.fit(settings, train=rows, model=Fragile(edge))
    assert capsys.readouterr().err.count("48 rows") == 2
