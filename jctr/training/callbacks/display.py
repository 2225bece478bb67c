"""What a run shows while it trains."""

import contextlib
import datetime
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import rich.console
import rich.progress

from jctr._util.console import is_primary, note

_NOTABLE_WAIT = 0.2
_LOG_SECONDS = 15
"""Away from a terminal, the time between lines that stand in for the bar."""


@contextlib.contextmanager
def progress_bar(first: int, last: int, batch_size: int) -> Iterator[Callable[[int, float], None]]:
    """Yields a function to call with each finished step and its loss."""
    console = rich.console.Console(stderr=True, force_jupyter=False)
    live = console.is_terminal and is_primary()
    columns = rich.progress.BarColumn(20), rich.progress.TextColumn("{task.description}")
    bar = rich.progress.Progress(*columns, console=console, transient=True, disable=not live)
    task = bar.add_task("compiling", total=last, completed=first)
    started = shown = 0.0

    def advance(step: int, loss: float) -> None:
        nonlocal started, shown
        now = time.monotonic()
        if step == first + 1:  # the first step includes compiling
            started = shown = now
        elif now - shown >= (0.2 if live else _LOG_SECONDS):
            shown, pace = now, (now - started) / (step - first - 1)
            left = datetime.timedelta(seconds=round(pace * (last - step)))
            status = (
                f"step {step:,}/{last:,}  loss {loss:.4f}  {batch_size / pace:,.0f} samples/s  "
                f"at most {left} left"
            )
            bar.update(task, completed=step, description=status)
            if not live:
                note(status)

    with bar if live else contextlib.nullcontext():
        yield advance


def describe_metrics(metrics: Mapping[str, Any]) -> str:
    names = {
        "auc": "AUC",
        "best_possible_auc": "best possible AUC",
        "logloss": "log loss",
        "normalized_entropy": "normalised entropy",
        "calibration": "calibration",
        "average_loss": "average loss",
    }
    return "  ".join(
        f"{label} {'undefined' if metrics[key] is None else format(metrics[key], '.4f')}"
        for key, label in names.items()
        if key in metrics
    )


def describe_record(record: Mapping[str, Any]) -> str:
    shown, waiting = ("auc", "logloss", "average_loss"), record["waiting_for_data"]
    valid = {key: value for key, value in record.get("valid", {}).items() if key in shown}
    return (
        f"epoch {record['epoch']:.3g}  step {record['step']:,}  loss {record['loss']:.4f}  "
        f"{record['samples_per_second']:,.0f} samples/s"
        + (f" ({waiting:.0%} of the time waiting for data)" if waiting > _NOTABLE_WAIT else "")
        + (f"  valid {describe_metrics(valid)}" if valid else "")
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
