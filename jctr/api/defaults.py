"""Settles the settings that follow the size of the data."""

from collections.abc import Mapping
from typing import Any

from jctr.api.config_files import load_config
from jctr.config import Config

_LEAST_BATCH, _MOST_BATCH = 1024, 16_384
_STEPS_AN_EPOCH = 4096
"""A batch grows only as far as leaves an epoch this many steps, and so costs no accuracy."""
_OFTEN_TRAIN_ROWS, _OFTEN_VALID_ROWS = 1 << 22, 1 << 18
"""With fewer, an epoch is quick, or validation is too noisy to judge a part of one."""


def resolved(config: Config, rows: Mapping[str, int], stored_batch: int | None = None) -> Config:
    """`config` with nothing `auto` under `train`. A run that is resumed keeps its batch size."""
    changes: dict[str, Any] = {}
    if config.train.batch_size == "auto":
        fitting = 1 << max((rows["train"] // _STEPS_AN_EPOCH).bit_length() - 1, 0)
        changes["train.batch_size"] = batch = stored_batch or min(
            max(fitting, _LEAST_BATCH), _MOST_BATCH
        )
        if batch > _LEAST_BATCH and config.embedding.accumulator_scale is None:
            # A row's gradient is inversely as the batch, and Adagrad adds up its squares.
            changes["embedding.accumulator_scale"] = (_LEAST_BATCH / batch) ** 2
    if config.train.eval_every == "auto":
        often = rows["train"] >= _OFTEN_TRAIN_ROWS and rows.get("valid", 0) >= _OFTEN_VALID_ROWS
        changes["train.eval_every"] = 0.25 if often else None
    return load_config(config, changes) if changes else config
