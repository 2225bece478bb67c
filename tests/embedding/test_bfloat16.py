"""Tables that are stored as bfloat16."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jctr
from jctr.embedding.optimizers import SparseOptimizer, rule
from jctr.kernels.row_update import grouped, update_rows
from jctr.precision import rounding
from tests import helpers


def test_rounding_picks_a_neighbour_and_is_right_on_average():
    values = np.float32([1 + 2**-9, -(1 + 3 * 2**-9), 0.5, 0, np.inf, np.nan])
    rounded = jax.vmap(lambda step: rounding.stored(values, jnp.bfloat16, step))(np.arange(20_000))
    rounded = np.asarray(rounded, np.float64)
    assert set(rounded[:, 0]) == set(-rounded[:, 1]) == {1, 1 + 2**-7}
    np.testing.assert_allclose(rounded.mean(axis=0), values, rtol=0, atol=1e-4)


@pytest.fixture(params=["twin", pytest.param("kernel", marks=pytest.mark.gpu)])
def capability(request):
    return request.getfixturevalue("gpu") if request.param == "kernel" else None


def test_steps_far_below_the_last_bit_add_up(capability):
    config, rows = SparseOptimizer(name="sgd", learning_rate=1e-4), np.arange(50, dtype=np.int32)
    first = jnp.asarray(np.random.default_rng(0).uniform(1.5, 2, (51, 24)), jnp.bfloat16)

    def step(t, weights):
        gradients = grouped(rows, jnp.ones((50, 24)))
        return update_rows([weights], gradients, rule(config, 0, t, 1.0), capability=capability)[0]

    moved = np.asarray(jax.lax.fori_loop(1, 2001, step, first) - first, np.float32)
    assert moved[:50].mean() == pytest.approx(-0.2, rel=0.1)
    assert not moved[50].any()


def test_a_run_stores_and_loads_them_as_they_are(tmp_path):
    rows, columns = helpers.clicks(), ["user", {"name": "tags", "separator": "|"}]
    settings = helpers.config(
        features={"categorical": columns}, embedding={"dtype": "bfloat16"}, output=tmp_path
    )
    run = jctr.fit(settings, train=rows)
    saved = helpers.saved(tmp_path, 10)
    kinds = {p[1::2]: str(a.dtype) for p, a in saved.items() if p[0] == "tables"}
    assert kinds.pop(("embedding", "weights")) == "bfloat16" and set(kinds.values()) == {"float32"}
    np.testing.assert_array_equal(
        jctr.load(tmp_path, overrides={"mesh.local": 1}).predict(rows), run.predict(rows)
    )
