"""Turns a HugeCTR config into an ordinary one."""

import itertools
import math
from collections.abc import Collection, Iterator
from typing import Any

from jctr.hugectr.config import Adam, Config, Embedding, Momentum, Optimizer
from jctr.models import config as models

NEVER = 2**31 - 1
_NAMES = {"Adam": "adam", "MomentumSGD": "momentum", "Nesterov": "nesterov", "SGD": "sgd"}
_UPDATES = {"Local": "touched", "Global": "all", "LazyGlobal": "lazy"}


def native(config: Config, *, seed: int) -> dict[str, Any]:
    """The settings, with every slot taken to hold one key. `features` mends that from the data."""
    solver = config.solver
    graph = config.graph().clone(device_batch=solver.batchsize / solver.gpus)
    return {
        "data": config.data_config().model_dump(exclude_unset=True) | {"holdout": 0},
        "features": features(config, lists=()),
        "model": models.describe(graph).model_dump(),
        "optimizer": _dense_optimizer(config.optimizer),
        "train": {
            "batch_size": solver.batchsize,
            "steps": solver.max_iter,
            "algorithm_search": solver.algorithm_search,
            "epochs": solver.num_epochs or 1,
            "seed": seed,
            "shuffle": config.data.format == "Raw",
            "eval_every": NEVER,  # the solver's own evaluations choose no best model
            "patience": None,
        },
        "precision": {
            "compute": "float16" if solver.mixed_precision else "float32",
            "loss_scale": solver.mixed_precision,
        },
    }


def features(config: Config, *, lists: Collection[str]) -> dict[str, Any]:
    """The columns' roles. `lists` are the slots that don't always hold exactly one key."""
    data = config.data
    labels, dense, _ = data.columns
    transform = "log" if data.format == "Raw" and not data.float_label_dense else "none"
    return {
        "label": [{"name": name, "soft": True} for name in labels],
        "dense": [{"name": name, "transform": transform} for name in dense],
        "categorical": [
            c for at in range(len(config.embeddings)) for c in _slots(config, at, lists)
        ],
    }


def first_keys(embedding: Embedding) -> list[int]:
    """With a `slot_size_array`, the first key of each slot."""
    return [0, *itertools.accumulate(embedding.slot_sizes or ())][:-1]


def _slots(config: Config, at: int, lists: Collection[str]) -> Iterator[dict[str, Any]]:
    embedding = config.embeddings[at]
    rate = config.optimizer.hparam.learning_rate
    pooling = "mean" if embedding.sparse_embedding_hparam.combiner else "sum"
    starts, capacity = first_keys(embedding), config.capacity(embedding)
    for slot, (field, column) in enumerate(config.fields(embedding).items()):
        if embedding.slot_sizes:
            size = max(embedding.slot_sizes[slot], 1)
            table = {"ids": "identity", "rows": size, "first_id": starts[slot]}
            scale = math.sqrt(1 / size)
        else:
            table = {"ids": "dynamic", "table": embedding.top, "rows": capacity}
            table |= {"min_count": 1, "eviction": "never"}
            sizes = embedding.stated_sizes
            scale = math.sqrt(len(sizes) / max(sum(sizes), len(sizes))) if sizes else 0.05
        yield table | {
            "name": field,
            "column": column,
            "pooling": pooling if column in lists else None,
            "dim": embedding.dim,
            # As in HugeCTR, keys that a loaded file lacks start from zeros.
            "init_scale": 0 if at < len(config.solver.sparse_model_file) else scale,
            "l2": 0,
            "optimizer": _table_optimizer(embedding.optimizer or config.optimizer, rate),
        }


def _table_optimizer(optimizer: Optimizer, rate: float) -> dict[str, Any]:
    settings: dict[str, Any] = {"name": _NAMES[optimizer.type], "learning_rate": rate}
    if isinstance(block := optimizer.hparam, Adam):
        settings |= {"beta1": block.beta1, "beta2": block.beta2, "epsilon": _epsilon(block)}
    elif isinstance(block, Momentum):
        settings["momentum"] = block.momentum_factor
    update = "touched" if optimizer.type == "SGD" else _UPDATES[optimizer.update_type]
    return settings | {"convention": "hugectr", "update": update}


def _dense_optimizer(optimizer: Optimizer) -> dict[str, Any]:
    block = optimizer.hparam
    schedule: dict[str, Any] = {"warmup_steps": block.warmup_steps}
    if block.decay_start:
        schedule |= {
            "decay": "polynomial",
            "decay_start": block.decay_start,
            "decay_steps": block.decay_steps,
            "power": block.decay_power,
            "floor": block.end_lr / (block.learning_rate or 1),
        }
    settings = {"name": _NAMES[optimizer.type], "learning_rate": block.learning_rate}
    if isinstance(block, Adam):
        settings |= {"b1": block.beta1, "b2": block.beta2, "eps": _epsilon(block)}
    elif isinstance(block, Momentum):
        settings["momentum"] = block.momentum_factor
    return settings | {"schedule": schedule, "convention": "hugectr", "average": 0}


def _epsilon(block: Adam) -> float:
    return block.epsilon or 1e-30  # 0 would make 0 / 0 of a weight that has had no gradient
