"""The interaction's kernel at each precision level."""

import jax
import numpy as np
import pytest

from jctr.kernels import launch
from jctr.kernels.interaction import interact
from jctr.precision.policy import LEVELS
from tests.kernels.test_compile import launches, lowered_for_cuda
from tests.kernels.test_interaction import reference
from tests.precision import bounds


@pytest.mark.gpu
@pytest.mark.parametrize("level", LEVELS)
def test_the_kernels_errors_are_within_bounds_both_ways(gpu, level):
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=s).astype(np.float32) for s in ((64, 128), (64, 26, 128), (64, 480))]

    @jax.jit
    def run(bottom, rows, d_result):
        result, back = jax.vjp(lambda *x: interact(*x, capability=gpu, level=level), bottom, rows)
        return result, *back(d_result)

    exact = reference(*(np.float64(x) for x in inputs))
    magnitudes = reference(*(np.abs(np.float64(x)) for x in inputs))
    for got, want, magnitude in zip(run(*inputs), exact, magnitudes, strict=True):
        bounds.check(got, want, magnitude, 128, level)


@pytest.mark.parametrize(
    ("precision", "product"),
    [
        ({"matmul": "highest", "conv": "high"}, "ieee"),
        ({"matmul": "high"}, "tf32"),
        ({"matmul": "high", "layers": {"interaction": "medium"}}, "bf16"),
        ({"matmul": "TF32_TF32_F32_X3"}, "tf32x3"),
        ({"matmul": "BF16_BF16_F32_X3"}, "bf16x3"),
        ({"matmul": "BF16_BF16_F32_X6"}, "bf16x6"),
        ({"compute": "float16", "matmul": "medium"}, "ieee"),
    ],
)
def test_a_policy_reaches_the_kernel_both_ways_and_it_compiles(precision, product, monkeypatch):
    products, real = {}, launch.launch

    def recording(kernel, *inputs, **options):
        products[kernel] = options.get("PRODUCT")
        return real(kernel, *inputs, **options)

    monkeypatch.setattr(launch, "launch", recording)
    text = lowered_for_cuda(90, model={"name": "dlrm"}, precision=precision)
    assert len(launches(text)) >= 3
    assert products["interaction.forward"] == products["interaction.backward"] == product
