"""The `precision` section of a config. Weights and optimizer state are always float32."""

from typing import Any, Literal, Self

import pydantic
from pydantic import Field

from jctr.precision.default import get_default
from jctr.precision.policy import KINDS, Policy
from jctr.precision.scaling import MAX_SCALE

AMPERE = 80


class PrecisionConfig(Policy):
    """A policy whose nulls stand for the process's default, and the type of the activations."""

    compute: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is bfloat16 on Ampere and later GPUs, but float32 elsewhere or if a level is set."""
    loss_scale: float | None = Field(default=None, ge=1, le=MAX_SCALE)
    """A fixed factor on the loss in float16. None finds one as training goes."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_policy(cls, given: Any) -> Any:
        return dict(given) if isinstance(given, Policy) else given

    @pydantic.model_validator(mode="after")
    def _only_float16_is_scaled(self) -> Self:
        if self.loss_scale and self.compute != "float16":
            raise ValueError("a loss_scale applies only with `compute: float16`. Remove it.")
        return self

    def resolved(self, capability: int | None) -> Self:
        """These settings with nothing left to the process or to the device.

        `capability` is the device's CUDA compute capability, or None if it has none.
        """
        default = get_default()
        levels = {
            kind: getattr(self, kind) or self.level or getattr(default, kind) or default.level
            for kind in KINDS
        }
        layers = (default.layers or {}) if self.layers is None else self.layers
        half = (capability or 0) >= AMPERE and not any(levels.values()) and not layers
        automatic = "bfloat16" if half else "float32"
        return self.replace(
            **{kind: level or "highest" for kind, level in levels.items()},
            layers=layers,
            emulate=bool(default.emulate) if self.emulate is None else self.emulate,
            compute=automatic if self.compute == "auto" else self.compute,
        )
