"""A trained model, and `load`, which opens one that a run saved."""

import dataclasses
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import flax.linen as nn
import numpy as np

from jctr import _plan, _prepare, _run_folder
from jctr._config_files import load_config
from jctr._console import note
from jctr._prepare import Data
from jctr.config import Config
from jctr.data.encoding import Encoding
from jctr.data.source import Source
from jctr.errors import Error
from jctr.models import config as models
from jctr.training import checkpoints, display, metrics, scoring, snapshot
from jctr.training.state import Spec, State

__all__ = ["Run", "load"]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """A model with its feature encoding, which scores raw rows.

    Attributes:
        config: The settings it was trained with, every default filled in.
        spec: The static half of the model, for `jctr.apply`.
        state: Its arrays, at the best step by validation.
        metrics: By split (`valid`, `test`), the scores of that step.
        history: A record of each evaluation during training.
        folder: Where it is saved, if it is.
    """

    config: Config = dataclasses.field(repr=False)
    spec: Spec = dataclasses.field(repr=False)
    state: State = dataclasses.field(repr=False)
    _encoding: Encoding = dataclasses.field(repr=False)
    metrics: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    history: Sequence[Mapping[str, Any]] = dataclasses.field(default=(), repr=False)
    folder: Path | None = None

    @classmethod
    def from_state(cls, spec: Spec, data: Data, state: State) -> Self:
        """Wraps the result of a training loop of one's own."""
        return cls(config=data.config, spec=spec, state=state, _encoding=data.encoding)

    def evaluate(self, data: Any) -> dict[str, Any]:
        """The metrics of labelled rows.

        The keys are `auc`, `logloss`, `normalized_entropy` and `calibration` (None where the data
        leaves one undefined), `rows`, and `unseen`: by column, how many ids got its rare row.
        """
        spec, rows = self._open(data, labelled=True)
        return scoring.evaluate(spec, self.state, rows, "given")

    def predict(self, data: Any) -> np.ndarray:
        """The click probability of each row, in order. No label is needed."""
        return np.concatenate([np.zeros(0), *stream_predictions(self, data)])

    def _open(self, data: Any, *, labelled: bool) -> tuple[Spec, Data]:
        splits = {
            "given": Source.open(data, "given", self.config.data, self._encoding.schema.label)
        }
        rows = _prepare.dataset(self.config, self._encoding, self.spec, splits, labelled=labelled)
        sized = any(stack.capacities[0] for stack in self.spec.layout.stacks)
        return self.spec if sized else _plan.sized_for(self.spec, rows, "given"), rows


def stream_predictions(run: Run, data: Any) -> Iterator[np.ndarray]:
    """`run.predict`, a batch at a time."""
    spec, rows = run._open(data, labelled=False)
    counts = np.zeros(len(spec.fields), int)
    for scores in scoring.score(spec, run.state, rows, "given"):
        counts += scores.unseen
        yield metrics.probabilities(scores.logits)
    if unseen := scoring.unseen_by_field(spec, counts):
        note(display.describe_unseen(unseen))


def load(
    folder: str | os.PathLike[str],
    *,
    model: nn.Module | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Run:
    """Opens the best model in a run's folder for scoring, on the devices that are here.

    Its state holds no optimizer state: to go on training, call `fit` with the same `output`.

    Args:
        folder: The `output` of a run.
        model: The module, if it is one's own and can't be imported by name.
        overrides: Changes to the stored config, such as `data.format` or `mesh.local`.
    """
    folder = Path(folder)
    if (latest := _run_folder.latest_checkpoint(folder)) is None:
        raise Error(f"{folder} holds no checkpoint. Name the folder that training printed.")
    manifest = checkpoints.read_manifest(latest)
    kept = latest.with_name(str(manifest.kept_step))
    config = load_config(manifest.config | {"mesh": {}}, overrides)
    encoding = checkpoints.read_encoding(kept)
    spec = snapshot.for_scoring(
        _plan.make_spec(config, encoding.schema, model or models.build(config.model))
    )
    spec, state = checkpoints.read_state(kept, spec)
    scores = folder / "metrics.json"
    return Run(
        config=config,
        spec=spec,
        state=state,
        _encoding=encoding,
        metrics=json.loads(scores.read_bytes()) if scores.exists() else {},
        history=manifest.progress.history,
        folder=folder,
    )
