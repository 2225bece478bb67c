"""The type of a model's inputs and activations. Weights and optimizer state are always float32."""

from typing import Literal

from jctr._settings import Settings

AMPERE = 80


class PrecisionConfig(Settings):
    """`auto` computes in bfloat16 on Ampere and later GPUs, and in float32 elsewhere."""

    compute: Literal["auto", "float32", "bfloat16"] = "auto"
    matmul: None = None
    conv: None = None
    rnn: None = None

    def dtype(self, capability: int | None) -> str:
        """The compute type on a device of this CUDA compute capability (None if not CUDA)."""
        if self.compute != "auto":
            return self.compute
        return "bfloat16" if (capability or 0) >= AMPERE else "float32"
