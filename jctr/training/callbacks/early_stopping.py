"""Judges each evaluation: keeps track of the best, and acts once the score stops improving."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jctr.data.features.config import Label
from jctr.errors import Error, show, suggest
from jctr.training.callbacks.base import LoopCallback, Position
from jctr.training.config import TrainConfig
from jctr.training.storage.progress import Best, Progress

_LOSSES = "combined_loss", "logloss", "rmse"
_LOWER_IS_BETTER = *_LOSSES, "normalized_entropy", "mae"
_MONITORS = {
    "binary": ("auc", "pr_auc", "grouped_auc", "logloss", "normalized_entropy"),
    "regression": ("rmse", "mae", "r2"),
}


@dataclasses.dataclass
class EarlyStopping(LoopCallback):
    config: TrainConfig

    def on_evaluation(self, at: Position, *, planned: bool) -> Position:
        progress = at.progress
        if (valid := progress.history[-1].get("valid")) is None:
            return at
        this = Best(step=progress.step, metrics=valid)
        if self._beats(this, progress.kept):
            at = at.with_progress(kept=this)
        if not planned:  # a longer run wouldn't have made it, so it mustn't steer one
            return at
        if self._beats(this, progress.best):
            return at.with_progress(best=this, stale=0)
        at = at.with_progress(stale=progress.stale + 1)
        return at._replace(ending=at.ending or stalled(self.config, at.progress))

    def _beats(self, this: Best, other: Best | None) -> bool:
        monitor = self.config.monitor
        return other is None or merit(monitor, this.metrics) > merit(monitor, other.metrics)


def usual_monitor(labels: Sequence[Label], *, own_loss: bool) -> str:
    """Another loss may give logits another meaning, but they still rank."""
    binary = labels[0].task == "binary"
    if own_loss and binary:
        return "auc"
    return "combined_loss" if len(labels) > 1 else "logloss" if binary else "rmse"


def monitored(monitor: str, metrics: Mapping[str, Any]) -> float | None:
    """A metric by its name, or one label's by its path."""
    if monitor in metrics:
        return metrics[monitor]
    label, _, name = monitor.removeprefix("labels.").rpartition(".")
    return metrics["labels"][label][name]


def merit(monitor: str, metrics: Mapping[str, Any]) -> tuple[bool, float]:
    """Higher is better. Where the data leaves the monitor undefined, the loss decides."""
    if (value := monitored(monitor, metrics)) is None:
        return False, -(next(metrics[name] for name in _LOSSES if name in metrics) or 0.0)
    name = monitor if monitor in metrics else monitor.rpartition(".")[2]
    return True, -value if name in _LOWER_IS_BETTER else value


class LowerOnPlateau(LoopCallback):
    def on_evaluation(self, at: Position, *, planned: bool) -> Position:
        schedule, stale = at.spec.optimizer.schedule, at.progress.stale
        if not (planned and stale and schedule and schedule.plateau):
            return at
        if stale % schedule.plateau.patience:
            return at
        lowered = at.state.rate_scale * schedule.plateau.factor
        return at._replace(state=dataclasses.replace(at.state, rate_scale=lowered))


def stalled(config: TrainConfig, progress: Progress) -> bool:
    return isinstance(config.patience, int) and progress.stale >= config.patience


def check_monitor(config: TrainConfig, labels: Sequence[Label], own_metrics: Iterable[str]) -> None:
    by_task = _MONITORS | {(first := labels[0].task): (*_MONITORS[first], *own_metrics)}
    known = ["auto", *by_task[first]]
    if len(labels) > 1:
        paths = (f"labels.{own.name}.{name}" for own in labels for name in by_task[own.task])
        known += ["combined_loss", *paths]
    if config.monitor not in known:
        raise Error(
            f"train.monitor is {show(config.monitor)}, and there is no such metric. "
            f"{suggest(config.monitor, known)} Pass your own to jctr.fit in metrics=."
        )
    if config.monitor.rpartition(".")[2] == "grouped_auc" and config.group is None:
        raise Error("train.monitor is grouped_auc. Name its column, as in train.group=user.")
