"""The arithmetic that a model runs in."""

from jctr.precision.config import PrecisionConfig

__all__ = ["PrecisionConfig"]
