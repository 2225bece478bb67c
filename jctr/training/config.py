"""Settings of the training loop."""

from typing import Literal

from pydantic import Field, PositiveInt

from jctr._settings import Settings


class TrainConfig(Settings):
    """How long to train and what to keep. Intervals are in steps."""

    batch_size: int = Field(default=1024, gt=0, le=2**24)
    epochs: PositiveInt = 30
    steps: PositiveInt | None = None
    """If given, this replaces `epochs`."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    shuffle: bool = True
    eval_every: PositiveInt | None = None
    """None evaluates after each epoch."""
    monitor: Literal["auc", "logloss"] = "auc"
    patience: PositiveInt | None = 2
    """How many evaluations without a better score end the run. None never stops early."""
    checkpoint_every: PositiveInt | None = None
    """None saves at each evaluation, and every ten minutes."""
    warm_start: None = None
    kernels: bool = True
    """False runs the XLA twins on a GPU too."""
