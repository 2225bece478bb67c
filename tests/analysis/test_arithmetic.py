"""A precision policy in a run: what is captured, what is reported and what is stored."""

import jax
import numpy as np
import pytest

import jctr
from jctr import precision
from jctr.analysis.arithmetic import by_layer
from jctr.api import plan
from tests import helpers
from tests.precision.test_rewrite import arithmetic_in

MODEL = {"name": "dlrm", "bottom": [], "top": [8]}
FEATURES = {"categorical": ["user", {"name": "tags", "separator": "|", "pooling": "conv"}]}


def prepared(**settings):
    config = helpers.config(model=MODEL, features=FEATURES, precision=settings)
    return jctr.prepare(config, train=helpers.clicks())


@pytest.mark.parametrize(
    ("capability", "settings", "runs_as"),
    [
        (90, {}, ["tf32", "tf32", "tf32", "float32", "bfloat16", "tf32"]),
        (75, {}, ["float32"] * 6),
        (None, {}, ["float32"] * 6),
        (90, {"compute": "float16"}, ["float16"] * 5 + ["tf32"]),
        (
            None,
            {"emulate": True},
            [
                *("bfloat16, emulated", "tf32, emulated", "tf32, emulated"),
                *("float32", "bfloat16, emulated", "tf32, emulated"),
            ],
        ),
    ],
)
def test_each_layers_arithmetic_is_listed_for_the_device(
    monkeypatch, capability, settings, runs_as
):
    monkeypatch.setattr(jctr.Spec, "capability", capability)
    layers = {"interaction": "highest", "top": "medium"}
    found = by_layer(prepared(matmul="high", conv="medium", layers=layers, **settings)[0])
    assert [layer[:3] for layer in found] == [
        ("pool_tags/windows", "conv", "medium"),
        ("pool_tags/mix", "matmul", "high"),
        ("bottom/Dense_0", "matmul", "high"),
        ("interaction", "matmul", "highest"),
        ("top/Dense_0", "matmul", "medium"),
        ("logit", "matmul", "high"),
    ]
    assert [layer.runs_as for layer in found] == runs_as


def test_an_unknown_layer_lists_the_valid_ones():
    with pytest.raises(jctr.Error, match=r"no layer 'tpo'.*interaction, top, top/Dense_0, logit\."):
        prepared(layers={"tpo": "high"})


def test_a_step_keeps_the_default_that_its_run_was_built_under():
    def lowered(spec, data):
        state, batch = jctr.init.eval_shape(spec, jax.random.key(0)), next(data.batches("train"))
        traced = jctr.train_step.trace(spec, state, batch)
        return set(arithmetic_in(traced.lower(lowering_platforms=("cuda",)).as_text()))

    before = prepared()
    with precision.using():
        precision.set_float32_matmul_precision("medium")
        precision.set_allow_tf32(True)
        during = prepared()
        assert lowered(*before) == {("dot_general", "HIGHEST"), ("convolution", "HIGHEST")}
    assert lowered(*during) == {("dot_general", "bf16 x1"), ("convolution", "HIGH")}


def test_a_loaded_run_has_the_arithmetic_it_was_trained_in(tmp_path):
    rows, config = helpers.clicks(), jctr.Config(**helpers.config(output=str(tmp_path)))
    with precision.using(layers={"deep": "medium"}, emulate=True):
        run = jctr.fit(plan.with_precision(config), train=rows)
    with precision.using("high"):
        loaded = jctr.load(tmp_path)
    exact = jctr.load(tmp_path, overrides={"precision.emulate": False})

    assert by_layer(loaded.spec) == by_layer(run.spec)
    np.testing.assert_allclose(loaded.predict(rows), run.predict(rows), rtol=0, atol=1e-7)
    assert 1e-5 < np.abs(exact.predict(rows) - run.predict(rows)).max() < 1e-2


@pytest.mark.gpu
@pytest.mark.parametrize("pooling", ["attention", "gru", "conv"])
@pytest.mark.parametrize(
    "settings",
    [
        *({"level": level} for level in precision.policy.LEVELS[1:]),
        {"compute": "bfloat16"},
        {"compute": "float16", "loss_scale": 128},
    ],
    ids=str,
)
def test_every_mode_trains_on_a_gpu_as_float32_does(gpu, pooling, settings):
    def losses(settings):
        tags = {"name": "tags", "separator": "|", "pooling": pooling, "candidate": "item"}
        features = {"categorical": ["item", tags]}
        config = helpers.config(model=MODEL, features=features, precision=settings)
        spec, data = jctr.prepare(config, train=helpers.clicks())
        return [info.loss for info in helpers.trained(spec, data.batches("train"))[1]]

    np.testing.assert_allclose(losses(settings), losses({}), rtol=0.02)
