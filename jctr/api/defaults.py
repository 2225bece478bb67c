"""Settles the settings that follow the data."""

import math
from collections.abc import Mapping
from typing import Any

from jctr.api.config_files import load_config
from jctr.config import Config, Overriding
from jctr.embedding.optimizers import SparseOptimizer
from jctr.training.callbacks.early_stopping import usual_monitor
from jctr.training.loop import eval_steps

_LEAST_BATCH, _USUAL_BATCH, _MOST_BATCH = 32, 1024, 16_384
_FEWEST_STEPS, _MANY_STEPS = 32, 4096
"""Of an epoch. A batch shrinks until there are the first, so that an epoch learns something, and
grows only as far as leaves the second, so that it costs no accuracy."""
_OFTEN_TRAIN_ROWS, _OFTEN_VALID_ROWS = 1 << 22, 1 << 18
"""With fewer, an epoch is quick, or validation is too noisy to judge a part of one."""
_PATIENT_STEPS = 128
_FEW_FIELDS, _DECAYING_FIELDS = 10, 12


def resolved(
    config: Config, rows: Mapping[str, int], *, sparse: bool, own_loss: bool = False
) -> Config:
    """`config` with no `auto` left that the rows and columns can settle. In `sparse` data, the ids
    of some column are mostly rare."""
    changes: dict[str, Any] = {}
    if config.train.batch_size == "auto":
        changes["train.batch_size"] = batch = _batch_size(rows["train"])
        if batch != _USUAL_BATCH and config.embedding.accumulator_scale is None:
            # A row's gradient is inversely as the batch, and Adagrad adds up its squares.
            changes["embedding.accumulator_scale"] = (_USUAL_BATCH / batch) ** 2
    features, embedding = config.features, config.embedding
    numbers = [column for column in features.dense or () if column.bucketed]
    ids = *(features.categorical or ()), *features.crosses, *features.time_fields
    fields = len(ids) + len(numbers)
    if embedding.step_scale == "auto":
        changes["embedding.step_scale"] = _FEW_FIELDS / max(fields, _FEW_FIELDS)
    # A warm start would forget, each day, what the days before it had learned.
    fresh = not config.train.warm_start and config.model.name != "graph"
    usual = embedding.decay == "auto" and _has_usual_rates(config)
    decay = min(max(_DECAYING_FIELDS / max(fields, 1), 1), 3) if sparse and fresh and usual else 0
    if embedding.decay == "auto":
        changes["embedding.decay"] = decay
    if embedding.rate_scale == "auto":
        changes["embedding.rate_scale"] = decay or 1
    if config.train.eval_every == "auto":
        often = rows["train"] >= _OFTEN_TRAIN_ROWS and rows.get("valid", 0) >= _OFTEN_VALID_ROWS
        changes["train.eval_every"] = 0.25 if often else None
    if config.train.monitor == "auto":
        changes["train.monitor"] = usual_monitor(features.labels, own_loss=own_loss)
    if config.train.patience == "auto":
        train = load_config(config, changes).train
        between = eval_steps(train, math.ceil(rows["train"] / int(train.batch_size)))
        changes["train.patience"] = max(math.ceil(_PATIENT_STEPS / between), 2)
    return load_config(config, changes) if changes else config


def _has_usual_rates(config: Config) -> bool:
    features, embedding = config.features, config.embedding
    columns: list[Overriding] = [
        *(features.dense or ()),
        *(features.categorical or ()),
        *features.crosses,
    ]
    stated = embedding.first_order.optimizer or any("optimizer" in c.overrides for c in columns)
    return embedding.optimizer == SparseOptimizer() and not stated


def _batch_size(rows: int) -> int:
    def leaving(steps: int) -> int:
        return 1 << max((rows // steps).bit_length() - 1, 0)

    shrunk = max(min(leaving(_FEWEST_STEPS), _USUAL_BATCH), _LEAST_BATCH)
    return min(max(leaving(_MANY_STEPS), shrunk), _MOST_BATCH)
