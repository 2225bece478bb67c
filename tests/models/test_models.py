import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jctr
from jctr import models
from jctr.models import config
from jctr.models.inputs import WithInputs
from tests import helpers
from tests.models import reference

OPTIONS = {
    "dlrm": {"bottom": [5], "top": [6, 3]},
    "dcn": {"hidden": [6, 3], "cross_layers": 3},
    "finalmlp": {"first": [6, 4], "second": [6], "gate": [3], "heads": 2, "second_context": "1"},
    "finalnet": {"first": [3, 2], "second": [2]},
    "mmoe": {"experts": 3, "hidden": [4], "tower": [3]},
    "ple": {"hidden": [3], "tower": [3]},
    **{name: {"hidden": [6, 3]} for name in ("dcnv2", "deepfm", "wide_deep")},
}
CASES = {
    name: (
        config.build(config.ModelConfig(**helpers.small_model(name) | OPTIONS.get(name, {}))),
        getattr(reference, name, None),
    )
    for name in helpers.MODELS
}
CASES["dcnv2 of low rank, stacked"] = (
    models.DCNv2(hidden=(6,), rank=2, structure="stacked", bottom=(4,)),
    functools.partial(reference.dcnv2, parallel=False),
)
LABELS = "a", "b", "c"
SEVERAL = {"mmoe": reference.mmoe, "ple": reference.ple, "deepfm": reference.deepfm_towers}


def features_of(dense, vectors, first_order):
    labels = LABELS if first_order.ndim == 3 else ("label",)
    return jctr.Features.of(dense, vectors, first_order=first_order, labels=labels)


def random_inputs(rng, batch=7):
    return [rng.normal(size=shape) / 2 for shape in [(batch, 2), (batch, 4, 3), (batch, 4)]]


@pytest.mark.parametrize("name", CASES)
def test_logits_and_gradients_match_float64(name):
    (model, exact), rng = CASES[name], np.random.default_rng(0)
    if exact is None:
        pytest.skip(f"reference.py has no function {name}, written from its paper")
    assert_matches(model, exact, random_inputs(rng), rng)


@pytest.mark.parametrize("name", SEVERAL)
def test_several_labels_logits_and_gradients_match_float64(name):
    rng, exact = np.random.default_rng(0), functools.partial(SEVERAL[name], labels=LABELS)
    inputs = [*random_inputs(rng)[:2], rng.normal(size=(7, 4, 3))]
    assert_matches(WithInputs(CASES[name][0], (), ()), exact, inputs, rng)


def assert_matches(model, exact, inputs, rng):
    init = functools.partial(model.init, train=False)
    shapes = jax.eval_shape(init, jax.random.key(0), features_of(*inputs))["params"]
    point = [jax.tree.map(lambda leaf: rng.normal(size=leaf.shape) / 2, shapes), *inputs]
    d_logits = rng.normal(size=(7, *inputs[2].shape[2:]))

    @jax.jit
    def logits_and_gradients(*point):
        def logits(params, *inputs):
            return model.apply({"params": params}, features_of(*inputs), train=True)

        with jax.default_matmul_precision("highest"):
            result, back = jax.vjp(logits, *point)
            return result, ravel_pytree(back(jnp.asarray(d_logits)))[0]

    logits, gradients = logits_and_gradients(*point)
    np.testing.assert_allclose(logits, exact(*point), rtol=1e-5, atol=1e-5)

    differences = []
    for leaf in jax.tree.leaves(point):
        for at in np.ndindex(leaf.shape):
            leaf[at] += 1e-6
            above = exact(*point)
            leaf[at] -= 2e-6
            differences.append(np.vdot(above - exact(*point), d_logits) / 2e-6)
            leaf[at] += 1e-6
    assert np.count_nonzero(differences) > len(differences) / 3
    np.testing.assert_allclose(gradients, differences, rtol=1e-4, atol=1e-5)


def test_each_block_of_finalnet_learns_from_their_mean():
    model, inputs = CASES["finalnet"][0], random_inputs(np.random.default_rng(0))
    params = model.init(jax.random.key(0), features_of(*inputs), train=False)["params"]
    mean, sown = model.apply({"params": params}, features_of(*inputs), train=True, mutable="losses")
    first = model.copy(second=()).apply({"params": params}, features_of(*inputs), train=True)
    teacher, blocks = 1 / (1 + np.exp(-mean)), (first, 2 * mean - first)
    want = sum(np.logaddexp(0, z) - teacher * z for z in blocks)
    np.testing.assert_allclose(sown["losses"]["distillation"][0], want, atol=1e-5)


def test_batch_norm_leaves_padding_out_of_its_statistics():
    mlp, x = models.MLP((4,), batch_norm=True), np.random.default_rng(0).normal(size=(6, 3))
    variables = mlp.init(jax.random.key(0), x, np.ones(6, bool), train=False)
    padded, mask = np.vstack([x, np.full((2, 3), 50.0)]), np.arange(8) < 6
    got, changed = mlp.apply(variables, padded, mask, train=True, mutable="batch_stats")

    y = x @ np.asarray(variables["params"]["Dense_0"]["kernel"], float)
    want = np.maximum((y - y.mean(0)) / np.sqrt(y.var(0) + 1e-5), 0)
    np.testing.assert_allclose(got[:6], want, atol=1e-3)
    mean = changed["batch_stats"]["BatchNorm_0"]["mean"]
    np.testing.assert_allclose(mean, 0.1 * y.mean(0), atol=1e-4)


def test_dropout_acts_only_in_training():
    mlp, x, mask = models.MLP((500,), "tanh", dropout=0.25), np.ones((4, 3)), np.ones(4, bool)
    variables = mlp.init(jax.random.key(0), x, mask, train=False)
    whole = mlp.apply(variables, x, mask, train=False)
    dropped = mlp.apply(variables, x, mask, train=True, rngs={"dropout": jax.random.key(1)})
    assert (whole != 0).all()
    assert 0.2 < (dropped == 0).mean() < 0.3
    np.testing.assert_allclose(dropped[dropped != 0], whole[dropped != 0] / 0.75, rtol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "dlrm", "hiden": [3]}, "dlrm has no option 'hiden'"),
        ({"name": "dcn", "hidden": [0]}, r"model\.hidden: .*greater than 0"),
        ({"name": "deepfm", "dropout": 1}, r"model\.dropout: .*less than 1"),
        ({"name": "nowhere.at_all:Model"}, "can't be imported"),
        ({"name": "os:system"}, "is not a flax.linen.Module"),
    ],
)
def test_a_bad_model_is_refused(settings, message):
    with pytest.raises(jctr.Error, match=message):
        config.build(config.ModelConfig(**settings))


@pytest.mark.parametrize("name", CASES)
def test_a_model_is_rebuilt_from_its_description(name):
    model = CASES[name][0]
    stored = config.describe(model).model_dump(mode="json")
    assert config.build(config.ModelConfig(**stored)) == model
