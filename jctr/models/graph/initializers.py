"""HugeCTR's initialisers. Each depends only on `fans`, the sum of a weight's fan-in and fan-out."""

from collections.abc import Sequence
from typing import Literal

import jax
from jax.nn import initializers
from jaxtyping import Array, PRNGKeyArray

Name = Literal["Uniform", "XavierUniform", "XavierNorm", "Zero"]

_TRUNCATED_STD = 0.87962566
"""The standard deviation of a unit normal that is redrawn outside [-2, 2]."""


def named(name: Name, fans: int) -> initializers.Initializer:
    match name:
        case "Uniform":
            return _uniform(1 / fans)
        case "XavierUniform":
            return _uniform((6 / fans) ** 0.5)
        case "XavierNorm":
            return initializers.truncated_normal((2 / fans) ** 0.5 / _TRUNCATED_STD)
        case "Zero":
            return initializers.zeros


def _uniform(limit: float) -> initializers.Initializer:
    def draw(key: PRNGKeyArray, shape: Sequence[int], dtype: type = float) -> Array:
        return jax.random.uniform(key, shape, dtype, -limit, limit)

    return draw  # type: ignore[return-value]
