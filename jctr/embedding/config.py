"""Settings of an embedding table."""

from typing import Literal

from pydantic import Field, NonNegativeFloat

from jctr._util.settings import Settings
from jctr.embedding.optimizers import SparseOptimizer


class TableSettings(Settings):
    """A table's width, first values, optimizer and place."""

    dim: int = Field(default=16, gt=0, le=2**16)
    dtype: Literal["float32", "bfloat16"] = "float32"
    """How embeddings are stored. bfloat16 is rounded at random. Optimizer state is float32."""
    init_scale: NonNegativeFloat = 0.01
    """Rows start uniform within plus or minus this."""
    l2: NonNegativeFloat = 0.0
    optimizer: SparseOptimizer | None = SparseOptimizer()
    """None follows the dense optimizer."""
    placement: Literal["auto", "replicated", "rows", "table"] = "auto"


class FirstOrder(Settings):
    """The tables of width 1 behind a model's linear term. None follows each field's own table."""

    l2: NonNegativeFloat | None = None
    optimizer: SparseOptimizer | None = None
