"""Trades accuracy for speed in float32 products, by layer or by kind of operation."""

from jctr.precision.config import PrecisionConfig
from jctr.precision.default import (
    get_allow_tf32,
    get_default,
    get_float32_conv_precision,
    get_float32_matmul_precision,
    get_float32_rnn_precision,
    set_allow_tf32,
    set_float32_conv_precision,
    set_float32_matmul_precision,
    set_float32_rnn_precision,
    using,
)
from jctr.precision.policy import Policy

__all__ = [
    "Policy",
    "PrecisionConfig",
    "get_allow_tf32",
    "get_default",
    "get_float32_conv_precision",
    "get_float32_matmul_precision",
    "get_float32_rnn_precision",
    "set_allow_tf32",
    "set_float32_conv_precision",
    "set_float32_matmul_precision",
    "set_float32_rnn_precision",
    "using",
]
