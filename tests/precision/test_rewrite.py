"""A policy in a Linen model: its errors, and the program that a GPU would be given."""

import collections
import itertools
import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax.sharding import PartitionSpec

from jctr.precision import Policy, rewrite
from jctr.precision.policy import KINDS, LEVELS
from tests.precision import bounds


class LinearCell(nn.RNNCellBase):
    num_feature_axes = 1

    @nn.compact
    def __call__(self, carry, x):
        return carry, nn.Dense(128, use_bias=False)(x)


class Recurrent(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.RNN(LinearCell())(x, initial_carry=jnp.zeros(len(x)))


LAYERS = {
    "matmul": nn.Dense(128, use_bias=False),
    "conv": nn.Conv(128, [4], padding="VALID", use_bias=False),
    "rnn": Recurrent(),
}


def in_float64(x, kernel, d_result):
    """The result and both gradients of a convolution, of which the others are one with window 1."""
    taps, length = kernel.reshape(-1, *kernel.shape[-2:]), d_result.shape[1]
    result, d_x, d_taps = 0, np.zeros_like(x), []
    for at, tap in enumerate(taps):
        result += x[:, at : at + length] @ tap
        d_x[:, at : at + length] += d_result @ tap.T
        d_taps.append(np.tensordot(x[:, at : at + length], d_result, [(0, 1), (0, 1)]))
    return result, d_x, np.reshape(d_taps, kernel.shape)


def both_ways(kind, policy, capability=None):
    """A layer's input, kernel and result's gradient, and from those its result and gradients."""
    layer, rng = LAYERS[kind], np.random.default_rng(0)
    x = rng.normal(size=(32, 16, 128)).astype(np.float32)
    shapes = jax.eval_shape(layer.init_with_output, jax.random.key(0), x)
    d_result, variables = jax.tree.map(lambda s: rng.normal(size=s.shape).astype(s.dtype), shapes)

    @jax.jit
    def run(x, variables, d_result):
        def forward(x, variables):
            return rewrite.with_policy(policy, capability, lambda: layer.apply(variables, x))

        result, backward = jax.vjp(forward, x, variables)
        return result, backward(d_result)

    return jax.tree.leaves((x, variables, d_result)), jax.tree.leaves(run(x, variables, d_result))


def check_errors(inputs, outputs, level):
    exact = in_float64(*(np.float64(x) for x in inputs))
    magnitudes = in_float64(*(np.abs(np.float64(x)) for x in inputs))
    for got, want, magnitude in zip(outputs, exact, magnitudes, strict=True):
        bounds.check(got, want, magnitude, 512, level)


@pytest.mark.parametrize(("kind", "level"), list(itertools.product(KINDS, LEVELS)))
def test_emulated_errors_are_within_bounds_both_ways(kind, level):
    check_errors(*both_ways(kind, Policy(**{kind: level}, emulate=True)), level)


@pytest.mark.gpu
@pytest.mark.parametrize(("kind", "level"), list(itertools.product(KINDS, LEVELS)))
def test_a_gpus_errors_are_within_bounds_both_ways(gpu, kind, level):
    ran = level if kind != "conv" else "high" if level in ("high", "medium") else "highest"
    check_errors(*both_ways(kind, Policy(**{kind: level}), gpu), ran)


def test_emulation_rounds_what_goes_into_each_product():
    inputs, outputs = both_ways("matmul", Policy(level="medium", emulate=True))
    rounded = (np.float64(x.astype(ml_dtypes.bfloat16)) for x in inputs)
    for got, want in zip(outputs, in_float64(*rounded), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=2e-6 * np.abs(want).max())


@pytest.mark.parametrize("level", ["high", "medium", "TF32_TF32_F32_X3"])
def test_a_cpu_uses_float32_whatever_is_permitted(level):
    with jax.default_device(jax.devices("cpu")[0]):
        check_errors(*both_ways("matmul", Policy(level=level)), "highest")


def arithmetic_in(text):
    """How many dots and convolutions of each arithmetic a lowered program has."""
    found = collections.Counter()
    for op, rest in re.findall(r"stablehlo\.(dot_general|convolution)(.*)", text):
        if preset := re.search(r"lhs_precision_type = (\w+).*operations = (\d)", rest):
            found[op, f"{preset[1]} x{preset[2]}"] += 1
        else:
            found[op, re.search(r"HIGHEST|HIGH|DEFAULT|$", rest)[0]] += 1
    return found


def lowered(model, policy, *, capability=90, dtype=jnp.float32):
    x = jnp.ones((2, 5, 4), dtype)
    variables = jax.eval_shape(model.init, jax.random.key(0), x)

    def loss(variables, x):
        return rewrite.with_policy(policy, capability, lambda: model.apply(variables, x)).sum()

    traced = jax.jit(jax.value_and_grad(loss, (0, 1))).trace(variables, x)
    return arithmetic_in(traced.lower(lowering_platforms=("cuda",)).as_text())


class Stock(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Conv(4, [3])(nn.Dense(4)(x))
        return nn.RNN(nn.GRUCell(4))(x)


class Bare(nn.Module):
    @nn.compact
    def __call__(self, x):
        kernel = self.param("kernel", nn.initializers.ones, (4, 4)).astype(x.dtype)
        x = jax.lax.conv(x.swapaxes(1, 2) * 2, kernel[..., None], (1,), "SAME")
        return jnp.einsum("bct,cd->btd", x, kernel)


DOTS = {
    "highest": "HIGHEST",
    "high": "HIGH",
    "medium": "bf16 x1",
    "TF32_TF32_F32_X3": "HIGH",
    "BF16_BF16_F32_X3": "bf16 x3",
    "BF16_BF16_F32_X6": "bf16 x6",
}
CONVOLUTIONS = dict.fromkeys(LEVELS, "HIGHEST") | {"high": "HIGH", "medium": "HIGH"}


@pytest.mark.parametrize(("kind", "level"), list(itertools.product(KINDS, LEVELS)))
def test_a_gpu_is_given_each_kinds_level_both_ways_and_the_others_stay(kind, level):
    levels = dict.fromkeys(KINDS, "highest") | {kind: level}
    want = collections.Counter({("convolution", CONVOLUTIONS[levels["conv"]]): 3})
    for own, layers in (levels["matmul"], 1), (levels["rnn"], 6):
        want["dot_general", DOTS[own]] += 3 * layers * (3 if own == "TF32_TF32_F32_X3" else 1)
    assert lowered(Stock(), Policy(**{kind: level})) == want


def test_bare_operations_in_one_layer_each_get_their_kinds_level():
    found = lowered(Bare(), Policy(matmul="medium", conv="high"))
    assert found == {("dot_general", "bf16 x1"): 3, ("convolution", "HIGH"): 3}


@pytest.mark.parametrize("options", [{"capability": 75}, {"dtype": jnp.bfloat16}])
def test_an_older_gpu_and_half_precision_products_get_no_preset(options):
    found = lowered(Bare(), Policy(level="high"), **options)
    assert found == {("dot_general", "HIGHEST"): 3, ("convolution", "HIGHEST"): 3}


@jax.jit
def shared(x, kernel):
    return x @ kernel


class Helped(nn.Module):
    @nn.compact
    def __call__(self, x):
        return shared(x, self.param("kernel", nn.initializers.ones, (4, 4)))


class Nested(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = Helped(name="second")(Helped(name="first")(x))
        x = nn.remat(nn.Dense)(4, name="a b%")(x)
        x = nn.Dense(4, precision="high", name="pinned")(x)
        mesh, rows = jax.sharding.Mesh(jax.devices()[:1], "x"), PartitionSpec("x")
        return jax.shard_map(lambda y: y @ y.mT, mesh=mesh, in_specs=rows, out_specs=rows)(x)


def test_a_layers_level_reaches_into_transformations_and_a_stated_precision_stays():
    layers = {"first": "medium", "a b%": "BF16_BF16_F32_X3", "pinned": "medium"}
    policy = Policy(level="BF16_BF16_F32_X6", layers=layers | {"second": "highest"})
    kinds = "bf16 x1", "HIGHEST", "bf16 x3", "HIGH", "bf16 x6"
    assert lowered(Nested(), policy) == {("dot_general", kind): 3 for kind in kinds}

    x = jnp.ones((2, 5, 4))
    variables = jax.eval_shape(Nested().init, jax.random.key(0), x)
    variables = jax.tree.map(jnp.zeros_like, variables)
    found = rewrite.describe(policy, 90, lambda: Nested().apply(variables, x))
    assert [(layer.path, layer.runs_as) for layer in found] == [
        ("first", "bfloat16"),
        ("second", "float32"),
        ("a b%", "bfloat16 x3"),
        ("pinned", "its own precision, HIGH"),
        ("", "bfloat16 x6"),
    ]


def test_a_function_with_its_own_derivative_stays_in_float32():
    own = jax.custom_vjp(lambda x: x @ x)
    own.defvjp(lambda x: (x @ x, x), lambda x, d: (d @ x.T + x.T @ d,))
    policy, x = Policy(level="medium"), jnp.ones((3, 3))
    traced = jax.jit(lambda x: rewrite.with_policy(policy, 90, lambda: own(x))).trace(x)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert arithmetic_in(text) == {("dot_general", "HIGHEST"): 1}
    assert rewrite.describe(policy, 90, lambda: own(x)) == [("", "matmul", "medium", "float32")]


@pytest.mark.parametrize("emulate", [False, True])
def test_one_export_serves_a_cpu_and_a_gpu_at_any_batch_size(emulate):
    policy = Policy(matmul="TF32_TF32_F32_X3", conv="high", rnn="medium", emulate=emulate)
    x = jnp.linspace(-1, 1, 60).reshape(3, 5, 4)
    variables = jax.jit(Stock().init)(jax.random.key(0), x)
    run = jax.jit(lambda x: rewrite.with_policy(policy, None, lambda: Stock().apply(variables, x)))

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 5, 4"), x.dtype)
    exported = jax.export.export(run, platforms=("cpu", "cuda"))(shape)

    np.testing.assert_allclose(exported.call(x), run(x), atol=1e-6)
    reduced = {("dot_general", "HIGH"), ("convolution", "HIGH"), ("dot_general", "bf16 x1")}
    found = {key for key in arithmetic_in(exported.mlir_module()) if key[1] != "HIGHEST"}
    assert found == (set() if emulate else reduced)
