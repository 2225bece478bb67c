"""What a run shows while it trains."""

import contextlib
import dataclasses
import datetime
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import rich.console
import rich.progress

from jctr._util.console import note, shows_notes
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
    "calibration": "calibration",
    "average_loss": "average loss",
}
_NOTABLE_WAIT = 0.2
_LOG_SECONDS = 15
"""Away from a terminal, the time between lines that stand in for the bar."""


@dataclasses.dataclass
class ProgressLog(LoopCallback):
    """A progress bar, and a line for each evaluation."""

    config: TrainConfig
    own_metrics: Sequence[str]

    def following(
        self, start: Position, data: Dataset
    ) -> contextlib.AbstractContextManager[object]:
        self._first, self._last = start.progress.step, last_step(self.config, data, start.progress)
        console = rich.console.Console(stderr=True, force_jupyter=False)
        self._live = console.is_terminal and shows_notes()
        columns = rich.progress.BarColumn(20), rich.progress.TextColumn("{task.description}")
        self._bar = rich.progress.Progress(*columns, console=console, transient=True)
        self._task = self._bar.add_task("compiling", total=self._last, completed=self._first)
        return self._bar if self._live else contextlib.nullcontext()

    def on_step(self, step: int, info: Info) -> bool:
        now = time.monotonic()
        if step == self._first + 1:  # the first step includes compiling
            self._started = self._shown = now
        elif now - self._shown >= (0.2 if self._live else _LOG_SECONDS):
            self._shown, pace = now, (now - self._started) / (step - self._first - 1)
            left = datetime.timedelta(seconds=round(pace * (self._last - step)))
            status = (
                f"step {step:,}/{self._last:,}  loss {info.loss:.4f}  "
                f"{self.config.batch_size / pace:,.0f} samples/s  at most {left} left"
            )
            self._bar.update(self._task, completed=step, description=status)
            if not self._live:
                note(status)
        return False

    def on_evaluation(self, at: Position, *, planned: bool) -> Position:
        shown = "auc", "logloss", "average_loss", self.config.monitor, *self.own_metrics
        note(_describe_record(at.progress.history[-1], shown))
        return at


def describe_metrics(metrics: Mapping[str, Any], keys: Iterable[str] = _LABELS) -> str:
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
        + (f"  valid {describe_metrics(valid, shown)}" if valid else "")
        + (f"  {record['extra_rounds']:,} extra rounds" if record["extra_rounds"] else "")
        + (f"  {record['skipped']:,} steps overflowed" if record["skipped"] else "")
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
