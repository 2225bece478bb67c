"""Settings of an embedding table."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from jctr._util.settings import Settings
from jctr.embedding.layout import Placement
from jctr.embedding.optimizers import SparseOptimizer


class TableSettings(Settings):
    """A table's width, first values, optimizer and place."""

    dim: int = Field(default=16, gt=0, le=2**16)
    """The width of a row."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """How embeddings are stored. bfloat16 is rounded at random. Optimizer state is float32."""
    init_scale: NonNegativeFloat = 0.01
    """Rows start uniform within plus or minus this."""
    l2: NonNegativeFloat = 0.0
    """A row that a batch reads gains this times itself in its gradient."""
    optimizer: SparseOptimizer | None = SparseOptimizer()
    """None follows the dense optimizer."""
    placement: Placement = "auto"
    """Each device holds the whole table, some of its `rows`, some whole tables, or a cache of one
    on the `host`. `auto` goes by its size."""
    cache_rows: PositiveInt | None = None
    """With `placement: host`, how many of its rows the devices hold, though no fewer than a
    dispatch can read. None is as many as fit."""


class FirstOrder(Settings):
    """The tables of width 1 behind a model's linear term. None follows each field's own table."""

    l2: NonNegativeFloat | None = None
    """As `embedding.l2`."""
    optimizer: SparseOptimizer | None = None
    """As `embedding.optimizer`."""
