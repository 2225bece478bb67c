"""Settings of the training loop."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from jctr._util.paths import folder_text
from jctr._util.settings import Settings


class TrainConfig(Settings):
    """How long to train and what to keep. Intervals are in steps."""

    batch_size: Annotated[int, Field(gt=0, le=2**24)] | Literal["auto"] = "auto"
    """`auto` is from 32 to 16,384 by the number of rows, with the tables' steps to match."""
    epochs: PositiveInt = 30
    """The most passes over the training rows."""
    steps: PositiveInt | None = None
    """If given, this replaces `epochs`."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """It decides the first weights, the order of the rows and dropout."""
    shuffle: bool = True
    """False reads the rows in the order of their files."""
    eval_every: PositiveInt | Annotated[float, Field(gt=0, lt=1)] | Literal["auto"] | None = "auto"
    """Steps, or a share of an epoch. None is each epoch, and so is `auto` but for many rows."""
    monitor: str = "auto"
    """What chooses the best model: a metric such as `auc`, `logloss`, `grouped_auc` or `rmse`, one
    label's as in `labels.NAME.auc`, or one of the `metrics` given to `fit`. `auto` is log loss,
    RMSE or, for several labels, `combined_loss`. Under a loss of one's own it is AUC."""
    group: str | None = None
    """A column, such as the user. This adds `grouped_auc`, the mean AUC within its values."""
    patience: PositiveInt | Literal["auto"] | None = "auto"
    """How many evaluations without a better score end the run. `auto` is 2, or as many as make 128
    steps. None never stops early."""
    calibrate: bool = True
    """Whether each evaluation fits a scale and a shift for the logits, under log loss."""
    checkpoint_every: PositiveInt | None = None
    """None saves at evaluations, as often as is cheap, and every ten minutes."""
    warm_start: Annotated[str | None, BeforeValidator(folder_text)] = None
    """An earlier run's folder. This run goes on from its best model, with its settings."""
    score_first: bool = False
    """Whether a warm start first has the earlier run evaluate the training data."""
    mode: Literal["normal", "validation", "debug"] = "normal"
    """`validation` reads in order on one thread, and reports the average loss of each evaluation.
    `debug` finishes and logs each step in turn, and traces a non-finite value to its layer."""
    kernels: bool = True
    """False runs the XLA twins on a GPU too."""
    algorithm_search: bool = True
    """Whether to time the ways to run each fused layer, once a machine. False uses fixed ones."""
