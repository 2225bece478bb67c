"""Keeps a run's best model: on disk with its latest checkpoint, or else by itself.

Beside the state that trains, the host never holds more than one copy of a process's rows.
"""

import abc
import contextlib
import dataclasses
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path

import jax
import numpy as np

from jctr._util import atomic, threads
from jctr._util.console import note
from jctr.checkpoint import storage
from jctr.checkpoint.storage import Arrays
from jctr.data.features.encoding import Encoding
from jctr.data.loader.dataset import Dataset
from jctr.errors import Error
from jctr.routing.processes import barrier, from_all_processes
from jctr.training import growth, interval
from jctr.training.callbacks import interrupts
from jctr.training.callbacks.base import LoopCallback, Position
from jctr.training.config import TrainConfig
from jctr.training.devices import memory
from jctr.training.state import Info, Spec, State
from jctr.training.storage import checkpoints, snapshot
from jctr.training.storage.checkpoints import Manifest
from jctr.training.storage.progress import Progress

CHECKPOINT_SECONDS = 600
_SMALL_BYTES = 64 << 20
_BYTES_A_SECOND = 25e6
"""About a twentieth of the pace at which a checkpoint is made."""


class Checkpointer(LoopCallback, abc.ABC):
    _copy: Position | None = None
    """The best so far, if it is kept on the devices."""

    @abc.abstractmethod
    def load(self, spec: Spec, step: int) -> tuple[Spec, State]: ...

    def best(self, end: Position) -> Position:
        """The end of a run, with the model that it keeps. This donates."""
        copy, self._copy = self._copy, None
        if end.progress.kept_step == end.progress.step:
            return end
        growth.release(end.state)
        if copy and copy.progress.step == end.progress.kept_step:
            return copy._replace(progress=end.progress)
        return Position(*self.load(end.spec, end.progress.kept_step), end.progress)

    def _copy_if_room(self, at: Position) -> bool:
        self._copy = None  # freed first, so that there are never two
        if state := memory.copied(at.spec, at.state):
            self._copy = at._replace(state=state)
        return state is not None


class InMemory(Checkpointer):
    """Holds a copy of the best state, and nothing else."""

    _rows: Arrays | None = None

    @contextlib.contextmanager
    def following(self, start: Position, data: Dataset) -> Iterator[None]:
        self._spare_folder = data.spool.folder
        yield

    def after_pause(self, at: Position) -> Position:
        if at.progress.improved and not at.ending:
            self._rows = None
            if not self._copy_if_room(at):
                own = snapshot.view(at.spec, at.state, "own")
                keep = snapshot.copied if memory.host_has_room(at.spec) else self._spilled
                self._rows = keep(own)
        return at

    def load(self, spec: Spec, step: int) -> tuple[Spec, State]:
        assert self._rows is not None
        return snapshot.restore(spec, self._rows, "The best model")

    def _spilled(self, arrays: Arrays) -> Arrays:
        """In a folder that goes when this object does."""
        with atomic.writing(parent := self._spare_folder or Path(tempfile.gettempdir())):
            parent.mkdir(parents=True, exist_ok=True)
            self._folder = tempfile.TemporaryDirectory(dir=parent)
        storage.save(folder := Path(self._folder.name, "0"), arrays, {})
        return storage.read_arrays(folder, lambda _: True)


@dataclasses.dataclass
class OnDisk(Checkpointer):
    """Writes a run's `checkpoints/`, and one more before Ctrl-C or SIGTERM takes effect."""

    folder: Path
    config: TrainConfig
    manifest: Callable[[], Manifest]
    """It may have to wait until the data is hashed, which training needn't."""
    encoding: Encoding
    _writing: Future[None] | None = None

    @contextlib.contextmanager
    def following(self, start: Position, data: Dataset) -> Iterator[None]:
        self._saved_at, self._saved_step = time.monotonic(), start.progress.step
        storage.import_soon()
        try:
            with interrupts.deferred() as self._signals:
                yield
        except interval.Halt as halt:
            self._save_copy()
            self._wait()
            if not (saved := checkpoints.steps(self.folder / "checkpoints")):
                raise
            last = f"The last good checkpoint, of step {saved[-1]:,}, is in {self.folder}."
            raise Error(f"{halt} {last}") from None
        finally:
            self._save_copy()  # whatever ends a run, its best model is kept
            self._wait()

    def next_pause(self, progress: Progress) -> int | None:
        every = self.config.checkpoint_every
        return every and progress.next_multiple(every)

    def on_step(self, step: int, info: Info) -> bool:
        return bool(self._signals)

    def after_pause(self, at: Position) -> Position:
        if self._writing and self._writing.done():
            self._wait()
        signal = interrupts.agreed(self._signals)
        if at.progress.improved:
            self._copy = None
        last = bool(signal) or at.ending
        if last or self._due(at) or (at.progress.improved and not self._put_off(at)):
            self._save_copy()
            self._save(at := at.settled(), changing=not last)
        if last:
            self._wait()  # here, where signals are still held back
            if signal := signal or interrupts.agreed(self._signals):
                note(
                    f"Saved step {at.progress.step:,}, and stopped. To go on, run with this output "
                    "and no overwrite."
                )
                interrupts.resume(signal)
        return at

    def load(self, spec: Spec, step: int) -> tuple[Spec, State]:
        barrier()  # the process that wrote it has finished
        return checkpoints.read_state(self.folder / "checkpoints" / str(step), spec)

    def _put_off(self, at: Position) -> bool:
        """Whether a copy of the best model will do until the next save."""
        if (soon := self._too_soon(at)) and at.spec.capability is None:
            self._wait()  # what is being written is a copy in the same memory
        return soon and self._copy_if_room(at)

    def _too_soon(self, at: Position) -> bool:
        """Whether saving a large state again would take a noticeable share of the run's time."""
        size, since = memory.bytes_of(at.state), time.monotonic() - self._saved_at
        soon = since < min(size / _BYTES_A_SECOND, CHECKPOINT_SECONDS)
        return jax.process_count() == 1 and _is_large(at) and soon

    def _due(self, at: Position) -> bool:
        progress = at.progress
        if self.config.checkpoint_every:
            return progress.done % self.config.checkpoint_every == 0
        evaluated = bool(progress.history) and progress.history[-1]["step"] == progress.step
        overdue = time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS
        return (evaluated and not self._too_soon(at)) or bool(
            from_all_processes(np.array(overdue))[0]
        )

    def _save_copy(self) -> None:
        if self._copy and self._copy.progress.step > self._saved_step:
            self._save(self._copy, changing=False)

    def _save(self, at: Position, *, changing: bool) -> None:
        """Writes while training goes on. A state that is `changing` is copied first: on the devices
        or else to the host. With no room on either, training waits."""
        interval.check_finite(at.state, at.progress.step)
        self._wait()
        copy = None
        if changing:
            self._copy = None  # it is on disk
            copy = memory.copied(at.spec, at.state) if _is_large(at) else None
        arrays = snapshot.view(at.spec, copy or at.state, "once")
        waits = changing and not copy and not memory.host_has_room(at.spec)
        arrays = snapshot.copied(arrays) if changing and not (copy or waits) else arrays
        self._writing = threads.in_background(self._write, at.progress, arrays)
        if waits:
            self._wait()
        self._saved_at, self._saved_step = time.monotonic(), at.progress.step

    def _write(self, progress: Progress, arrays: Arrays) -> None:
        manifest = self.manifest().model_copy(update={"progress": progress})
        checkpoints.save(self.folder / "checkpoints", manifest, self.encoding, arrays)

    def _wait(self) -> None:
        """Returns once this process's last save is on disk, or raises its error."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()


def _is_large(at: Position) -> bool:
    return memory.bytes_of(at.state) > _SMALL_BYTES
