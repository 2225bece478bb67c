"""`compare`: several models and seeds on one split, with the noise in their differences."""

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn

from jctr._util.console import note
from jctr.analysis.comparison import Comparison
from jctr.api import fit, inheritance
from jctr.api.config_files import ConfigLike, load_config
from jctr.api.prepare import assemble, open_run
from jctr.api.search import variants
from jctr.api.splits import Data, Opened
from jctr.config import Config
from jctr.data.features.config import IdSettings
from jctr.errors import Error, show
from jctr.metrics import intervals
from jctr.metrics.auc import auc
from jctr.metrics.intervals import Measured
from jctr.metrics.labelled import Labelled
from jctr.models import config as model_config
from jctr.training import evaluation
from jctr.training.callbacks import early_stopping
from jctr.training.state import Spec

Contender = str | nn.Module | Mapping[str, Any]
"""A model's name, a module, or changes to the config."""

_SHARED = "data", "features.label", "features.weight", "train.warm_start"
_ENCODED = "features", *map("embedding.{}".format, IdSettings.model_fields)


def compare(
    config: ConfigLike,
    models: Sequence[str] | Mapping[str, Contender],
    *,
    train: Any = None,
    valid: Any = None,
    test: Any = None,
    overrides: Mapping[str, Any] | None = None,
    seeds: int = 3,
    confidence: float = 0.95,
) -> Comparison:
    """Trains each model with each seed, and measures them against the first model.

    All get the same split, and an encoding is fitted once. Nothing is written to disk.

    >>> jctr.compare(config, ["deepfm", "dcn"], train=rows, seeds=2).table["model"].to_pylist()
    ['deepfm', 'dcn']

    Args:
        config: A path, a built-in name, a dict or a `Config`.
        models: Names of models, or a dict from a label to a name, a Linen module, or changes to
            the config such as `{"model.hidden": [64], "embedding.dim": 8}`, or
            `{"features.ignore": "price"}` to see what a column adds.
        train: As for `fit`.
        valid: Likewise.
        test: The rows to compare on. Without any, the validation rows are used.
        overrides: Changes to the config of every model.
        seeds: How many times to train each, with seeds from `train.seed` on.
        confidence: That of the intervals, taken together.
    """
    contenders, given = _labelled(models), {"train": train, "valid": valid, "test": test}
    if not isinstance(seeds, int) or seeds < 2:
        raise Error(f"seeds is {show(seeds)}. It takes 2 or more to see how much a seed matters.")
    if not isinstance(confidence, float) or not 0 < confidence < 1:
        raise Error(f"confidence is {show(confidence)}. Give a share, such as 0.95.")
    config = inheritance.settled(config, overrides, given)
    built = {label: _build(config, label, contender) for label, contender in contenders.items()}
    plans, shared = {}, dict[Any, tuple[Opened, Data]]()
    for label, (own, model) in built.items():
        if (key := operator.attrgetter(*_ENCODED)(own)) not in shared:
            shared[key] = _prepared(own, model, given)
        opened, data = shared[key]
        own = own.model_copy(update={"features": data.config.features, "data": data.config.data})
        own = dataclasses.replace(opened, config=own).resolved(own_loss=False).config
        early_stopping.check_monitor(own.train, own.features.labels, ())
        plans[label] = variants.plan_for(data, own, model)

    split = "test" if "test" in data.splits else "valid"
    measured = {}
    for label, (spec, rows) in plans.items():
        each = [_measure(spec, _with_seed(rows, n), split, label) for n in range(seeds)]
        measured[label] = {
            target: {m: intervals.over_seeds([seed[target][m] for seed in each]) for m in metrics}
            for target, metrics in each[0].items()
        }
    return Comparison._of(measured, split, confidence)


def _labelled(models: Sequence[str] | Mapping[str, Contender]) -> dict[str, Contender]:
    if isinstance(models, Mapping):
        labelled = {str(label): contender for label, contender in models.items()}
    elif isinstance(models, list | tuple) and all(isinstance(name, str) for name in models):
        labelled = {name: name for name in models}
    else:
        labelled = {}
    if len(labelled) < 2:
        raise Error(
            f"models is {show(models)}. Give two or more, as in ['deepfm', 'dcn'] or "
            "{'small': {'model.hidden': [64]}, 'mine': module}."
        )
    return labelled


def _build(shared: Config, label: str, contender: Contender) -> tuple[Config, nn.Module]:
    if isinstance(contender, nn.Module):
        return shared, contender
    changes = contender if isinstance(contender, Mapping) else {"model": contender}
    config = _changed(shared, changes)
    for key in _SHARED:
        if operator.attrgetter(key)(config) != operator.attrgetter(key)(shared):
            raise Error(
                f"Model {label!r} changes `{key}`, but all models share one split and one "
                "label. Put that change in overrides=."
            )
    return config, model_config.build(config.model)


def _changed(shared: Config, changes: Mapping[str, Any]) -> Config:
    """A column that is to be ignored loses the role that it had, and its crosses."""
    ignored = changes.get("features.ignore", ())
    ignored, features = {ignored} if isinstance(ignored, str) else set(ignored), shared.features
    kept: dict[str, Any] = {
        role: tuple(c for c in columns if not ignored & {c.name, c.source})
        for role in ("dense", "categorical", "times")
        if (columns := getattr(features, role))
    }
    kept["crosses"] = tuple(cross for cross in features.crosses if not ignored & set(cross.columns))
    more = {"features.ignore": sorted({*features.ignore, *ignored})} if ignored else {}
    lean = shared.model_copy(update={"features": features.model_copy(update=kept)})
    return load_config(lean, {**changes, **more})


def _prepared(config: Config, model: nn.Module, given: Mapping[str, Any]) -> tuple[Opened, Data]:
    opened, model = open_run(config, model, given)
    if opened.splits.keys() == {"train"}:
        raise Error("There are no rows to compare on. Pass test= or valid=, or set data.holdout.")
    own = opened.resolved(own_loss=False)
    return opened, assemble(own, fit.chosen_encoding(own, model, {}), model)[1]


def _with_seed(data: Data, offset: int) -> Data:
    seed = (data.config.train.seed + offset) % 2**32
    settings = data.config.train.model_copy(update={"seed": seed})
    config = data.config.model_copy(update={"train": settings})
    return dataclasses.replace(data, config=config, seed=None if data.seed is None else seed)


def _measure(spec: Spec, data: Data, split: str, label: str) -> dict[str, dict[str, Measured]]:
    """By label and by metric."""
    note(f"{label}, seed {data.config.train.seed}")
    best = variants.trained(*fit.first_state(spec, data), data)
    total = evaluation.accumulate(best.spec, best.state, data, split)
    scored, found = Labelled.of(data.encoding.schema.labels, total), {}
    for at, target in enumerate(scored.targets):
        _, _, weights = column = scored.column(at)
        if not weights.any() or (not target.regression and auc(*column) is None):
            raise Error(
                f"The {split} data has only one class or no rows of {target.name!r}, so models "
                "can't be compared on it. Give more rows."
            )
        measures = intervals.measures(regression=target.regression)
        found[target.name] = {name: measure(*column) for name, measure in measures.items()}
    return found
