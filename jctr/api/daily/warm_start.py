"""What a warm start asks of the earlier run: its checkpoint, columns, encoding and scores."""

import dataclasses
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn

from jctr._util.console import note, warn
from jctr.api import run_folder
from jctr.api.run import load_run
from jctr.api.splits import Data
from jctr.config import Config, FeaturesConfig
from jctr.data.features.encoding import Encoding
from jctr.errors import Error
from jctr.metrics.labelled import Labelled
from jctr.metrics.scores import Metric
from jctr.models import config as models
from jctr.training.callbacks.progress_log import describe_metrics
from jctr.training.storage import checkpoints

_READING = {
    *("column", "missing", "serve_as", "type", "separator", "weight_separator", "pooling"),
    *("transform", "buckets", "format", "zone"),
}


def latest(folder: Path) -> Path:
    if (checkpoint := run_folder.latest_checkpoint(folder)) is None:
        raise Error(
            f"train.warm_start is {folder}, which holds no checkpoint. Name a run's folder."
        )
    return checkpoint


def aligned(config: Config) -> Config:
    """`config` with its columns in the earlier run's order."""
    output = Path(config.output).resolve() if config.output else None
    if output == Path(str(config.train.warm_start)).resolve():
        raise Error(
            f"train.warm_start and output are both {output}. Give the new run a new folder."
        )
    # Once a run has a checkpoint of its own, it no longer needs the earlier one.
    own = run_folder.latest_checkpoint(output) if output and not config.overwrite else None
    old, new = config_of(own or shipped(config)).features, config.features
    places = {label.name: at for at, label in enumerate(old.labels)}
    for at, label in enumerate(new.labels):
        if places.get(label.name, at) != at:
            raise Error(
                f"Label {label.name!r} was number {places[label.name] + 1} in "
                f"{config.train.warm_start}, and a label's weights go by its place. Keep it there."
            )
    kinds = "dense", "categorical", "times", "crosses"
    changes = {kind: _in_order(getattr(new, kind), getattr(old, kind)) for kind in kinds}
    return config.model_copy(update={"features": new.model_copy(update=changes)})


def check_loss(config: Config) -> None:
    """For a run with no loss of its own. That is the one setting which can't be inherited."""
    if "loss" in (checkpoints.read_manifest(shipped(config)).functions or {}):
        raise Error(
            f"{config.train.warm_start} was trained with a loss of your own. Pass it as loss= "
            "again, or to change to log loss, pass optax.sigmoid_binary_cross_entropy."
        )


def score_first(data: Data, model: nn.Module, own: Mapping[str, Metric]) -> dict[str, Any]:
    """What the earlier run makes of all the new training data, as fields of a `Progress`."""
    config, source = data.config, data.splits["train"].whole()
    if not config.train.score_first or config.train.warm_start is None:
        return {}
    before = config_of(shipped(config)).model
    own_class = before.name not in models.BUILT_IN and before == config.model
    mesh = {"mesh": config.mesh.model_dump()}
    try:
        folder = Path(config.train.warm_start)
        run = load_run(folder, model=model if own_class else None, overrides=mesh)
        source.require(run._encoding.schema.columns(labelled=True))
        total, unseen = run._accumulate(source, labelled=True)
    except Error as error:
        warn(f"the earlier run can't score the new data, so there is no `before`. {error}")
        return {}
    scored = Labelled.of(run._encoding.schema.labels, total)
    found = {"before": scored.metrics(own) | {"unseen": unseen}}
    if (share := config.data.negative_sampling) < 1:
        found["before_unsampled"] = scored.unsampled(share).metrics(own)
    note(f"Before training on it, the new data scores {describe_metrics([*found.values()][-1])}")
    return found


def earlier_encoding(config: Config) -> Encoding:
    """The earlier run's encoding, whose schema has only the inputs that are still read alike."""
    checkpoint = shipped(config)
    encoding = checkpoints.read_encoding(checkpoint, to_train=True)
    old, new = (_readings(each.features) for each in (config_of(checkpoint), config))
    changed = {name for name in old if old[name] != new.get(name)}
    same = {
        kind: tuple(each for each in getattr(encoding.schema, kind) if each.name not in changed)
        for kind in ("numbers", "vectors", "fields")
    }
    return dataclasses.replace(encoding, schema=encoding.schema.model_copy(update=same))


def _readings(features: FeaturesConfig) -> dict[str, Any]:
    """By input, the settings that decide what is made of its values."""
    found = {c.name: (features.missing, c.model_dump(include=_READING)) for c in features.inputs}
    found |= {name: found[time.name] for time in features.times for name in time.fields}
    return found | {c.name: [found.get(name) for name in c.columns] for c in features.crosses}


def shipped(config: Config) -> Path:
    """The checkpoint that the earlier run scores with."""
    last = latest(Path(str(config.train.warm_start)))
    best = last.with_name(str(checkpoints.read_manifest(last).progress.kept_step))
    return best if best.exists() else last


def _in_order(columns: Any, like: Any) -> Any:
    """New columns fill the places of dropped ones first, so that the others keep theirs."""
    order = {column.name: at for at, column in enumerate(like or ())}
    names = [column.name for column in columns or ()]
    vacant = itertools.chain(
        [at for name, at in order.items() if name not in names], itertools.count(len(order))
    )
    order |= zip([name for name in names if name not in order], vacant, strict=False)
    return columns and tuple(sorted(columns, key=lambda column: order[column.name]))


def config_of(checkpoint: Path) -> Config:
    return Config.model_validate(checkpoints.read_manifest(checkpoint).config)
