import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jctr
from jctr.training import optimizer, schedule
from jctr.training.optimizer import OptimizerConfig
from jctr.training.schedule import Schedule
from tests import helpers

PARAMS = {"kernel": jnp.array([[1.0, -2.0]]), "bias": jnp.array([4.0])}
GRADIENTS = {"kernel": jnp.array([[3.0, 0.0]]), "bias": jnp.array([4.0])}


def second_change(transformation):
    _, state = transformation.update(GRADIENTS, transformation.init(PARAMS), PARAMS)
    changes, _ = transformation.update(GRADIENTS, state, PARAMS)
    return np.append(changes["kernel"], changes["bias"])


@pytest.mark.parametrize(
    ("settings", "want"),
    [
        ({"name": "sgd"}, [-0.3, 0, -0.4]),
        ({"name": "sgd", "clip_norm": 1}, [-0.06, 0, -0.08]),
        ({"name": "sgd", "weight_decay": 0.5}, [-0.35, 0.1, -0.4]),
        ({"name": "momentum"}, [-0.57, 0, -0.76]),
        ({"name": "nesterov", "momentum": 0.5}, [-0.525, 0, -0.7]),
        ({"name": "adamw", "weight_decay": 0.5}, [-0.15, 0.1, -0.3]),
    ],
)
def test_changes_match_arithmetic(settings, want):
    built = optimizer.build(OptimizerConfig(learning_rate=0.1, **settings))
    np.testing.assert_allclose(second_change(built), want, rtol=1e-4)


def test_any_optax_optimizer_can_be_named_or_given():
    want = second_change(optax.lamb(0.1, b1=0.5))
    named = optimizer.build(OptimizerConfig(name="lamb", learning_rate=0.1, b1=0.5))
    given = optimizer.build(OptimizerConfig(), optax.lamb(0.1, b1=0.5))
    np.testing.assert_array_equal([second_change(named), second_change(given)], [want, want])


@pytest.mark.parametrize(
    ("settings", "want"),
    [
        ({"decay": "linear"}, [0.5, 1, 1, 0.75, 0.5, 0, 0]),
        ({"decay": "polynomial", "end_factor": 0.2}, [0.5, 1, 1, 0.65, 0.4, 0.2, 0.2]),
        ({"decay": "cosine"}, [0.5, 1, 1, 0.5 + 0.5**1.5, 0.5, 0, 0]),
        ({"decay": "exponential", "end_factor": 1 / 16}, [0.5, 1, 1, 0.5, 0.25, 1 / 16, 1 / 16]),
    ],
)
def test_schedules_warm_up_hold_and_decay(settings, want):
    plan = Schedule(warmup_steps=2, decay_start=10, decay_steps=4, **settings)
    got = schedule.factor(plan, jnp.array([1, 2, 10, 11, 12, 14, 99]))
    np.testing.assert_allclose(got, want, atol=1e-6)


@pytest.mark.parametrize("name", ["lbfgs", "sophia", "schedule_free", "dpsgd"])
def test_one_that_needs_more_than_a_gradient_is_refused_by_name(name):
    with pytest.raises(jctr.Error, match=f"can't use the optimizer {name}"):
        jctr.fit(helpers.config(optimizer={"name": name}), train=helpers.clicks())


def test_a_private_optimizer_is_not_given_a_batchs_gradient_as_if_it_were_each_rows():
    with pytest.raises(jctr.Error, match="gradient of each row"):
        optimizer.check(OptimizerConfig(), optax.contrib.dpsgd(0.1, 1, 1, 0), {"w": jnp.ones(3)})


def test_a_schedule_free_optimizer_scores_with_its_own_average():
    settings = helpers.config(optimizer={"name": "schedule_free_sgd", "learning_rate": 0.3})
    state = jctr.fit(settings, train=helpers.clicks()).state
    want = optax.contrib.schedule_free_eval_params(state.optimizer[1], state.params)["logit"]
    np.testing.assert_allclose(state.average["logit"]["kernel"], want["kernel"], atol=1e-6)
    assert not np.allclose(state.params["logit"]["kernel"], want["kernel"], atol=1e-4)


def test_one_with_a_random_key_takes_optaxs_steps_and_its_state_can_be_stored():
    given, params = optax.noisy_sgd(0.1, key=jax.random.key(3)), {"w": jnp.ones(3)}
    built = optimizer.build(OptimizerConfig(), given)
    stored = jax.tree.map(np.array, built.init(params))
    want = given.update(params, given.init(params))[0]
    np.testing.assert_array_equal(built.update(params, stored, params)[0]["w"], want["w"])
