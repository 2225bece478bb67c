"""What a run shows while it trains."""

import contextlib
import dataclasses
import datetime
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from jctr._util import progress
from jctr._util.console import note, printable
from jctr.data.loader.dataset import Dataset
from jctr.training.callbacks.base import LoopCallback, Position
from jctr.training.config import TrainConfig
from jctr.training.loop import last_step
from jctr.training.state import Info

_LABELS = {
    "auc": "AUC",
    "best_possible_auc": "best possible AUC",
    "grouped_auc": "grouped AUC",
    "pr_auc": "PR-AUC",
    "logloss": "log loss",
    "normalized_entropy": "normalised entropy",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
    "calibration": "calibration",
    "combined_loss": "combined loss",
    "average_loss": "average loss",
}
_NOTABLE_WAIT = 0.2


@dataclasses.dataclass
class ProgressLog(LoopCallback):
    """A progress bar, and a line for each evaluation."""

    config: TrainConfig
    own_metrics: Sequence[str]

    def following(
        self, start: Position, data: Dataset
    ) -> contextlib.AbstractContextManager[object]:
        self._first, self._last = start.progress.step, last_step(self.config, data, start.progress)
        self._latest: tuple[int, Any] | None = None
        self._batch_size, self._started = data.batch_size, time.monotonic()
        return progress.showing(self._status)

    def on_step(self, step: int, info: Info) -> bool:
        if step == self._first + 1:  # the first step includes compiling
            self._started = time.monotonic()
        else:
            self._latest = step, info.loss
        return False

    def _status(self) -> tuple[float, str]:
        if self._latest is None:
            return self._first / self._last, f"Compiling: {time.monotonic() - self._started:.0f} s"
        step, loss = self._latest
        # Until now, and not until that step was reported, as a group's steps are reported at once.
        pace = max(time.monotonic() - self._started, 1e-9) / (step - self._first - 1)
        left = datetime.timedelta(seconds=round(pace * (self._last - step)))
        return step / self._last, (
            f"step {step:,}/{self._last:,}  loss {loss:.4f}  "
            f"{self._batch_size / pace:,.0f} samples/s  at most {left} left"
        )

    def on_evaluation(self, at: Position, *, planned: bool) -> Position:
        monitor = self.config.monitor.rpartition(".")[2]
        shown = "auc", "logloss", "rmse", "average_loss", monitor, *self.own_metrics
        note(_describe_record(at.progress.history[-1], shown))
        return at


def describe_metrics(metrics: Mapping[str, Any], keys: Iterable[str] = _LABELS) -> str:
    """With several labels, each has a further line."""
    if not (labels := metrics.get("labels")):
        return _line(metrics, keys)
    keys, width = list(keys), max(len(printable(name)) for name in labels)
    lines = (f"  {printable(name):{width}}  {_line(own, keys)}" for name, own in labels.items())
    return "\n".join([_line(metrics, ("combined_loss", "average_loss")), *lines])


def _line(metrics: Mapping[str, Any], keys: Iterable[str]) -> str:
    return "  ".join(
        f"{_LABELS.get(key, key)} "
        f"{'undefined' if metrics[key] is None else format(metrics[key], '.4f')}"
        for key in dict.fromkeys(keys)
        if key in metrics
    )


def _describe_record(record: Mapping[str, Any], shown: Iterable[str]) -> str:
    valid, waiting = record.get("valid"), record["waiting_for_data"]
    return (
        f"epoch {record['epoch']:.3g}  step {record['step']:,}  loss {record['loss']:.4f}  "
        f"{record['samples_per_second']:,.0f} samples/s"
        + (f" ({waiting:.0%} of the time waiting for data)" if waiting > _NOTABLE_WAIT else "")
        + (f"  {record['extra_rounds']:,} extra rounds" if record["extra_rounds"] else "")
        + (f"  {record['skipped']:,} steps overflowed" if record["skipped"] else "")
        + (f"  valid {describe_metrics(valid, shown)}" if valid else "")
        + (f"\n  {_describe_ids(record['ids'].values())}" if "ids" in record else "")
    )


def _describe_ids(tables: Collection[Mapping[str, int]]) -> str:
    total = sum(map(Counter, tables), Counter[str]())
    return (
        f"{total['size']:,} dynamic ids in {total['slots']:,} slots: {total['admitted']:,} "
        f"admitted, {total['evicted']:,} evicted, {total['refused']:,} refusals"
    )


def describe_unseen(unseen: Mapping[str, int]) -> str:
    """The ids that got a rare row, with the columns that have most of them."""
    most = sorted(unseen, key=lambda name: -unseen[name])
    counts = ", ".join(f"{name} {unseen[name]:,}" for name in most[:5])
    return (
        f"{sum(unseen.values()):,} ids were rare or unseen in training and got their column's rare "
        f"row: {counts}{', ...' if len(most) > 5 else ''}"
    )
