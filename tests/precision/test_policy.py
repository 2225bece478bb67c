import pickle

import pydantic
import pytest

import jctr
from jctr import precision
from jctr.precision import Policy, PrecisionConfig


@pytest.fixture(autouse=True)
def own_default():
    with precision.using(Policy()):
        yield


def defaults():
    return (
        precision.get_float32_matmul_precision(),
        precision.get_float32_conv_precision(),
        precision.get_float32_rnn_precision(),
    )


@pytest.mark.parametrize(
    ("kind", "layer", "level"),
    [
        ("matmul", "", "high"),
        ("conv", "other", "medium"),
        ("conv", "top/Conv_0", "highest"),
        ("matmul", "top", "highest"),
        ("matmul", "top/Dense_1/inner", "BF16_BF16_F32_X3"),
        ("matmul", "top/Dense_10", "highest"),
        ("rnn", "topmost", "high"),
    ],
)
def test_a_level_is_the_layers_then_the_kinds_then_the_roots(kind, layer, level):
    layers = {"top": "highest", "top/Dense_1": "BF16_BF16_F32_X3"}
    assert Policy(level="high", conv="medium", layers=layers).resolve(kind, layer) == level


def test_a_policy_is_an_immutable_value():
    layers = {"top": "high"}
    policy = Policy(layers=layers)
    layers["top"] = "medium"
    with pytest.raises(pydantic.ValidationError):
        policy.conv = "high"
    with pytest.raises(ValueError, match="immutable"):
        policy.layers["top"] = "medium"
    assert {policy, Policy().replace(layers={"top": "high"})} == {policy}
    assert pickle.loads(pickle.dumps(policy)) == policy


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Policy(conv="low"),
        lambda: Policy(layers={"top": "low"}),
        lambda: precision.set_float32_rnn_precision("low"),
        lambda: precision.using("low").__enter__(),
        lambda: jctr.prepare("demo", overrides={"precision.matmul": "low"}),
    ],
)
def test_an_unknown_level_lists_the_valid_ones(mistake):
    with pytest.raises(jctr.Error, match=r"'low'. Choose from highest, high, medium, BF16_"):
        mistake()
    assert defaults() == ("highest",) * 3


def test_each_setter_changes_its_own_kind():
    precision.set_float32_matmul_precision("high")
    assert defaults() == ("high", "highest", "highest")
    precision.set_float32_conv_precision("medium")
    assert defaults() == ("high", "medium", "highest")
    precision.set_float32_rnn_precision("TF32_TF32_F32_X3")
    assert defaults() == ("high", "medium", "TF32_TF32_F32_X3")


def test_allow_tf32_stands_for_conv_and_rnn_together():
    assert not precision.get_allow_tf32()
    precision.set_allow_tf32(True)
    assert defaults() == ("highest", "high", "high")
    precision.set_float32_conv_precision("medium")
    assert precision.get_allow_tf32()
    precision.set_allow_tf32(False, "rnn")
    precision.set_allow_tf32(True, op="matmul")
    flags = [precision.get_allow_tf32(op) for op in (None, "matmul", "conv", "rnn")]
    assert flags == [False, True, True, False]
    precision.set_allow_tf32(False)
    assert defaults() == ("high", "highest", "highest")
    with pytest.raises(jctr.Error, match="Choose from matmul, conv, rnn"):
        precision.set_allow_tf32(True, "dense")


def test_a_block_restores_the_default_even_after_an_error():
    precision.set_float32_conv_precision("medium")
    with pytest.raises(ZeroDivisionError), precision.using(rnn="high"):
        assert defaults() == ("highest", "medium", "high")
        with precision.using("high"):
            assert defaults() == ("high",) * 3
        precision.set_float32_matmul_precision("medium")
        raise ZeroDivisionError
    assert defaults() == ("highest", "medium", "highest")


@pytest.mark.parametrize(
    ("stated", "default", "capability", "compute"),
    [
        ({}, {}, 80, "bfloat16"),
        ({}, {}, 75, "float32"),
        ({}, {}, None, "float32"),
        ({"rnn": "highest"}, {}, 90, "float32"),
        ({"layers": {"top": "high"}}, {}, 90, "float32"),
        ({}, {"conv": "high"}, 90, "float32"),
        ({"compute": "float16"}, {"level": "high"}, 90, "float16"),
    ],
)
def test_auto_is_bfloat16_on_ampere_until_a_level_is_set(stated, default, capability, compute):
    with precision.using(**default):
        assert PrecisionConfig(**stated).resolved(capability).compute == compute


def test_resolved_settings_owe_nothing_more_to_the_default_or_the_device():
    with precision.using(matmul="medium", conv="high"):
        resolved = PrecisionConfig(matmul="high").resolved(None)
        assert PrecisionConfig(level="highest").resolved(None).conv == "highest"
    assert (resolved.matmul, resolved.conv, resolved.rnn) == ("high", "high", "highest")
    stored = PrecisionConfig.model_validate_json(resolved.model_dump_json())
    with precision.using("medium", layers={"top": "high"}, emulate=True):
        assert stored.resolved(90) == resolved


def test_a_config_takes_a_policy_and_refuses_a_loss_scale_it_would_ignore():
    config = jctr.Config(features={"label": "y"}, precision=Policy(layers={"top": "high"}))
    assert config.precision.resolve("matmul", "top") == "high"
    with pytest.raises(jctr.Error, match="only with `compute: float16`"):
        jctr.prepare("demo", overrides={"precision.loss_scale": 128})
