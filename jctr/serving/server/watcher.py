"""Keeps the newest export that works ready to score."""

import gc
import threading
from collections.abc import Callable
from pathlib import Path

from jctr._util import atomic
from jctr._util.console import note, warn
from jctr.serving.predictor import Predictor
from jctr.serving.server.limits import Refusal
from jctr.serving.server.metrics import Metrics
from jctr.serving.server.model import Model

_POLL_SECONDS = 1

Load = Callable[[Path], Predictor]


class Watcher:
    def __init__(self, folder: Path, load: Load, metrics: Metrics) -> None:
        self._folder, self._open, self._metrics = folder, load, metrics
        self._model: Model | None = None

    def model(self) -> Model:
        if self._model is None:
            raise Refusal(503, "The model is being compiled. Try again once the server is ready.")
        return self._model

    def run(self, stopping: threading.Event) -> None:
        """Only the first export's failure is raised. Another is tried again once it changes."""
        seen = self._files()
        self._load()
        while not stopping.wait(_POLL_SECONDS):
            if (files := self._files()) != seen:
                seen = files
                try:
                    self._load()
                except Exception as error:
                    self._metrics.loads.labels("failed").inc()
                    warn(f"The last export stays in use. {error}")
                # JAX holds the old model's arrays in a cycle. Its last batch is soon scored.
                stopping.wait(_POLL_SECONDS)
                gc.collect()

    def _load(self) -> None:
        # A link is followed once, so that all the parts come from one of its targets.
        self._model = model = Model(self._open(atomic.current(self._folder).resolve()))
        self._metrics.drift = model.drift
        self._metrics.loaded.set_to_current_time()
        self._metrics.loads.labels("ok").inc()
        note(f"Ready with the {model.name} in {self._folder}")

    def _files(self) -> set[tuple[int, int, int]] | None:
        """All of them, since a copy may bring the manifest before the arrays."""
        try:
            found = [path.stat() for path in atomic.current(self._folder).rglob("*")]
        except OSError:
            return None
        return {(file.st_ino, file.st_size, file.st_mtime_ns) for file in found}
