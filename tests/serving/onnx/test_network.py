import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest

import jctr
from jctr.serving.onnx import file, network
from jctr.serving.onnx.graph import ROWS
from jctr.serving.onnx.inputs import FLOAT, Input
from jctr.serving.onnx.model import Model

pytestmark = pytest.mark.usefixtures("quick_compiles")
X = np.random.default_rng(0).normal(size=(5, 1, 6, 4)).astype(np.float32)
TABLE = jnp.asarray(X[:, 0, :3])


def converted(function, folder):
    own = Input("x", FLOAT, (ROWS, *X.shape[1:]), optional=False)
    result = network.convert(jax.vmap(function), own.value, name="Mine")
    file.write(folder, model := Model("Mine", {"x": own}, result, [], None, {"x": X}), {})
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    return file.predict(folder, model)


def layers(x):
    mask = nn.make_causal_mask(x[..., 0]) * (x[:, None, None, :, 0] > -1)
    yield (x := x + nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x), mask=mask))
    yield nn.RMSNorm()(nn.GroupNorm(2)(nn.BatchNorm(use_running_average=True)(x)))
    yield nn.Conv(4, [3], strides=2, kernel_dilation=2, feature_group_count=2)(x)
    yield nn.Conv(2, [2, 2], padding="CIRCULAR")(x[..., None])
    yield nn.max_pool(x, (3,), (2,), "SAME") + nn.avg_pool(x, (2,), (2,))
    yield nn.RNN(nn.LSTMCell(3), reverse=True)(x, seq_lengths=(x[:, :3, 0] > 0).sum(axis=1) + 2)
    yield nn.Embed(3, 2)((x > 0).astype(int)) + nn.remat(nn.Dense)(2)(x[..., None])


def activations(x):
    yield from (f(x) for f in (nn.gelu, nn.silu, nn.elu, nn.selu, nn.softplus, nn.leaky_relu))
    yield from (f(x) for f in (nn.log_softmax, nn.softmax, nn.glu, nn.hard_tanh, nn.log_sigmoid))
    yield nn.gelu(x, approximate=False) + nn.logsumexp(x) + jnp.sin(x) ** 3 + (abs(x) + 1) ** -2
    yield jnp.round(3 * x) + jnp.floor(x) + x % 0.7 + jnp.exp2(x) + abs(x) ** 1.5 + x.clip(-1, 1)
    yield 0.9 ** (3 * x).astype(int)
    yield (3 * x).astype(int) // 2 + (3 * x).astype(int) % 3 + x.prod(axis=2, keepdims=True)
    yield jnp.where(x > 0, x > 1, x < -1) ^ (x > 1).any(axis=1)[:, None] | (x != 0).all()


def indexing(x):
    at = (3 * x[0, :, 0]).astype(int)
    yield from (x[:, ::-2, 1:3], x.T, jnp.roll(x, 2, axis=1), jnp.tile(x, (1, 2, 1)), x[:, :0])
    yield jnp.pad(x, [(0, 0), (1, 2), (0, 1)], constant_values=3).cumsum(axis=1)
    yield (
        jnp.stack(jnp.split(x, 2, axis=2), axis=1) + jnp.stack(jnp.unstack(x[:, :2], axis=1)).sum()
    )
    yield from (x[:, at], x[0, at, at[::-1]], x[:, [0, 5], [3, 1]], TABLE[at], TABLE[:, at, 1:])
    yield (
        jnp.take(x, 2 * at, axis=1, fill_value=7)
        + TABLE.at[at].get(mode="fill", fill_value=1).sum()
    )
    yield jnp.take_along_axis(x, x.argmax(axis=1)[:, None], axis=1) + x.argmin()
    yield jax.lax.dynamic_slice(x, (0, at[0], at[1]), (1, 3, 2))
    yield from (jax.lax.dynamic_slice(x, (0, jnp.int32(9), 1), (1, 3, 2)), *jax.lax.top_k(x, 2))
    yield jnp.einsum("bij,bkj,mni->kbnm", x, x, TABLE[..., :1] * x[:, None, :, 0])
    yield jax.lax.cond(x.sum() > 0, jnp.cos, jnp.tanh, x) + jax.lax.cond(True, abs, jnp.exp, x)
    yield jax.lax.scan(lambda c, y: (c / 2 + y, c * y), x[0, 0], x[0], reverse=True)[1]
    jnp.sort(x)  # which nothing reads


@pytest.mark.parametrize("parts", [layers, activations, indexing])
def test_operations_match_jax(parts, tmp_path):
    class Mine(nn.Module):
        @nn.compact
        def __call__(self, x):
            return jnp.concatenate([part.ravel().astype(x.dtype) for part in parts(x)])

    rng, shapes = np.random.default_rng(1), jax.eval_shape(Mine().init, jax.random.key(0), X[0])
    weights = jax.tree.map(lambda own: jnp.asarray(rng.uniform(0, 1, own.shape), "f4"), shapes)

    def function(x):
        return Mine().apply(weights, x)

    want = jax.jit(jax.vmap(function))(X)
    np.testing.assert_allclose(converted(function, tmp_path), want, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (jnp.sort, "uses `sort`"),
        (lambda x: jax.lax.while_loop(lambda y: y.sum() < 9, jnp.exp, x), "uses `while`"),
        (lambda x: jax.lax.pad(x, 0.0, [(0, 0, 1)] * 3), "`pad` with interior padding"),
        (lambda x: x.astype(jnp.bfloat16).sum().astype(x.dtype), "asks for bfloat16"),
        (lambda x: x + jax.random.normal(jax.random.key(0)), "draws random numbers"),
    ],
)
def test_other_operations_are_refused_by_name(function, named, tmp_path):
    with pytest.raises(jctr.Error, match=f"Mine can't be exported to ONNX: .*{named}.*jax format"):
        converted(function, tmp_path)
