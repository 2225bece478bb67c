"""Where a run keeps its checkpoints and its best model: on disk, or else in host memory."""

import dataclasses
import json
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from jctr._util import atomic
from jctr._util.console import is_primary
from jctr.checkpoint.storage import Arrays
from jctr.data.features.encoding import Encoding
from jctr.routing.processes import barrier
from jctr.training.callbacks import tensorboard
from jctr.training.state import Spec, State
from jctr.training.storage import checkpoints, snapshot
from jctr.training.storage.checkpoints import Manifest
from jctr.training.storage.progress import Progress


@dataclasses.dataclass
class InMemory:
    """Holds a host copy of the best state, and nothing else."""

    best: Arrays | None = None

    def save(self, spec: Spec, state: State, progress: Progress, kept_step: int) -> None:
        if progress.best and progress.best.step == progress.step:
            self.best = None  # freed first, so that there are never two
            self.best = snapshot.take(spec, state)

    def load(self, spec: Spec, step: int) -> tuple[Spec, State]:
        assert self.best is not None
        return snapshot.restore(spec, self.best, "The best model")

    def wait(self) -> None:
        pass

    check = wait

    def log(self, progress: Progress) -> None:
        pass

    def last_good(self) -> str:
        return ""


@dataclasses.dataclass
class OnDisk:
    """Writes a run's `checkpoints/`, `history.jsonl` and TensorBoard events."""

    folder: Path
    manifest: Manifest
    encoding: Encoding
    _writing: Future[None] | None = None

    def save(self, spec: Spec, state: State, progress: Progress, kept_step: int) -> None:
        """Copies the state to the host, and writes that copy while training goes on."""
        self.wait()
        arrays = snapshot.take(spec, state)
        if is_primary():
            manifest = self.manifest.model_copy(
                update={"progress": progress, "kept_step": kept_step}
            )
            writer, folder = ThreadPoolExecutor(1, "jctr-checkpoint"), self.folder / "checkpoints"
            self._writing = writer.submit(checkpoints.save, folder, manifest, self.encoding, arrays)
            writer.shutdown(wait=False)

    def wait(self) -> None:
        """Returns once this process's last save is on disk, or raises its error."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def check(self) -> None:
        if self._writing and self._writing.done():
            self.wait()

    def load(self, spec: Spec, step: int) -> tuple[Spec, State]:
        barrier()  # the process that wrote it has finished
        return checkpoints.read_state(self.folder / "checkpoints" / str(step), spec)

    def log(self, progress: Progress) -> None:
        if is_primary():
            lines = (f"{json.dumps(record)}\n" for record in progress.history)
            atomic.write_text(self.folder / "history.jsonl", "".join(lines))
            tensorboard.write_events(self.folder, progress.history)

    def last_good(self) -> str:
        saved = checkpoints.steps(self.folder / "checkpoints")
        return (
            f" The last good checkpoint, of step {saved[-1]:,}, is in {self.folder}."
            if saved
            else ""
        )


Keeper = InMemory | OnDisk
