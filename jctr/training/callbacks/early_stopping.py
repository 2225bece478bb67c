"""Judges each evaluation: keeps track of the best, and acts once the score stops improving."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from jctr.errors import Error, show, suggest
from jctr.training.callbacks.base import LoopCallback, Position
from jctr.training.config import TrainConfig
from jctr.training.storage.progress import Best, Progress

_LOWER_IS_BETTER = "logloss", "normalized_entropy"
_MONITORS = "auc", "pr_auc", "grouped_auc", *_LOWER_IS_BETTER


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


def merit(monitor: str, metrics: Mapping[str, Any]) -> tuple[bool, float]:
    """Higher is better. Where the data leaves the monitor undefined, log loss decides."""
    if (value := metrics[monitor]) is None:
        return False, -(metrics["logloss"] or 0.0)
    return True, -value if monitor in _LOWER_IS_BETTER else value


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


def check_monitor(config: TrainConfig, own_metrics: Iterable[str]) -> None:
    if config.monitor not in (known := ["auto", *_MONITORS, *own_metrics]):
        raise Error(
            f"train.monitor is {show(config.monitor)}, and there is no such metric. "
            f"{suggest(config.monitor, known)} Pass your own to jctr.fit in metrics=."
        )
    if config.monitor == "grouped_auc" and config.group is None:
        raise Error("train.monitor is grouped_auc. Name its column, as in train.group=user.")
