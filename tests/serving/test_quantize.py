import ml_dtypes
import numpy as np
import pytest

from jctr.serving import quantize


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_each_row_comes_back_within_half_of_its_own_step(dtype):
    sizes = np.array([[0], [1e-30], [1e-4], [1], [1e30]])
    rows = (sizes * np.random.default_rng(0).normal(size=(5, 16))).astype(dtype)

    values, scales = quantize.to_int8(rows)

    assert (values.dtype, scales.dtype, scales.shape) == (np.int8, np.float32, (5, 1))
    exact = rows.astype(float)
    assert (np.abs(values * scales - exact).max(axis=1) <= np.abs(exact).max(axis=1) / 253.9).all()
