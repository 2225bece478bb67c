"""Trains variants of one config, which share its encoded rows."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn

from jctr.api import fit, plan, splits
from jctr.api.splits import Data
from jctr.config import Config
from jctr.metrics.scores import Metric
from jctr.models import config as model_config
from jctr.training.callbacks.base import LoopCallback, Position
from jctr.training.callbacks.checkpointer import InMemory
from jctr.training.devices import memory
from jctr.training.state import Spec, State


def plan_for(shared: Data, config: Config, model: nn.Module, **own: Any) -> tuple[Spec, Data]:
    """A variant's spec and its view of the data. This raises what it can before any training."""
    config = plan.with_precision(config.model_copy(update={"model": model_config.describe(model)}))
    spec = plan.make_spec(config, shared.encoding.schema, model, **own)
    spec = plan.with_first_rows(spec, config, shared.encoding)
    sampled = list(shared.negative_sampling)
    data = splits.dataset(config, shared.encoding, spec, shared.splits, sampled=sampled)
    kept = {name: getattr(shared, name) for name in ("kept", "set_aside", "usages")}
    spec = plan.sized_for(spec, data := dataclasses.replace(data, **kept), "train")
    memory.check(spec, data.batch_size)
    return spec, data


def trained(
    spec: Spec,
    state: State,
    data: Data,
    metrics: Mapping[str, Metric] | None = None,
    callbacks: Sequence[LoopCallback] = (),
) -> Position:
    evaluate = fit.evaluator(spec, data, metrics)
    return fit.train_to_best(fit.begin(spec, state), data, evaluate, InMemory(), callbacks)
