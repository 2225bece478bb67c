"""Keeps a run's history in its folder, as JSON lines and as TensorBoard's events."""

import contextlib
import dataclasses
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jctr._util import atomic
from jctr._util.console import is_primary
from jctr.data.loader.dataset import Dataset
from jctr.training.callbacks.base import LoopCallback, Position

Records = Sequence[Mapping[str, Any]]

EVENTS = "events.out.tfevents.jctr"


@dataclasses.dataclass
class History(LoopCallback):
    """The file starts as the checkpoint's history, without what a crashed run had added since."""

    folder: Path

    @contextlib.contextmanager
    def following(self, start: Position, data: Dataset) -> Iterator[None]:
        if is_primary():
            self.write(start.progress.history, kept=0)
        yield

    def on_evaluation(self, at: Position, *, planned: bool) -> Position:
        if is_primary():
            self.write(at.progress.history, kept=len(at.progress.history) - 1)
        return at

    def write(self, history: Records, *, kept: int) -> None:
        """Makes the file hold `history`, of which it has the first `kept` records already."""
        lines = (f"{json.dumps(record)}\n" for record in history)
        atomic.write_text(self.folder / "history.jsonl", "".join(lines))


class TensorBoard(History):
    """Each number is a scalar. New events are appended, so that a running TensorBoard sees them."""

    def write(self, history: Records, *, kept: int) -> None:
        from tensorboard.compat.proto.event_pb2 import Event  # slow to import, and scoring needn't
        from tensorboard.summary.writer.record_writer import RecordWriter

        events = [] if kept else [Event(wall_time=time.time(), file_version="brain.Event:2")]
        for record in history[kept:]:
            events.append(event := Event(wall_time=time.time(), step=record["step"]))
            for tag, value in _scalars({key: record[key] for key in record if key != "step"}):
                event.summary.value.add(tag=tag, simple_value=value)
        with (
            atomic.writing(path := self.folder / EVENTS),
            path.open("ab" if kept else "wb") as file,
        ):
            for event in events:
                RecordWriter(file).write(event.SerializeToString())


def _scalars(record: Mapping[str, Any], within: str = "") -> Iterator[tuple[str, float]]:
    """Numbers by path, such as `valid/auc`. Those outside any section belong to `train`."""
    for key, value in record.items():
        if isinstance(value, Mapping):
            yield from _scalars(value, f"{within}{key}/")
        elif isinstance(value, int | float):
            yield f"{within or 'train/'}{key}", value
