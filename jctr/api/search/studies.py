"""A search's trials: Optuna proposes and prunes them, and a file lets the search resume."""

import dataclasses
import importlib.util
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pydantic

from jctr._util import atomic
from jctr._util.settings import Settings
from jctr.api import run_folder
from jctr.api.search import space as spaces
from jctr.errors import Error
from jctr.training.callbacks.base import LoopCallback, Position
from jctr.training.callbacks.early_stopping import merit

_RANDOM_TRIALS, _UNPRUNED_EVALUATIONS = 6, 2


class Trial(Settings):
    drawn: dict[str, Any]
    state: str
    merits: list[float]
    """After each evaluation, that of the best so far. Higher is better."""
    score: float | None
    seconds: float


class _File(Settings):
    identity: dict[str, Any]
    trials: list[Trial]


def require_optuna() -> None:
    if importlib.util.find_spec("optuna") is None:
        raise Error("Tuning needs Optuna. Install it with: pip install 'jctr[tune]'")


def read(folder: Path, identity: Mapping[str, Any], *, overwrite: bool) -> list[Trial]:
    """The trials that a folder has of this very search."""
    has_run = run_folder.resumable(folder, overwrite) is not None
    if overwrite or not (path := folder / run_folder.TRIALS).exists():
        run_folder.refuse(folder, ["it is of jctr.fit, and no search"] * has_run)
        return []
    try:
        stored = _File.model_validate_json(path.read_bytes())
    except (OSError, pydantic.ValidationError):
        raise Error(f"{path} isn't a search's. Remove it, or choose another output.") from None
    now = json.loads(json.dumps(identity))
    run_folder.refuse(folder, [*run_folder.differences(stored.identity, now)])
    return stored.trials


def write(folder: Path, identity: Mapping[str, Any], trials: list[Trial]) -> None:
    document = _File(identity=dict(identity), trials=trials)
    atomic.write_text(folder / run_folder.TRIALS, document.model_dump_json(indent=1) + "\n")


@dataclasses.dataclass
class Proposal(LoopCallback):
    """The next trial, which depends only on the seed and on those before it. As a callback, it ends
    a run that is behind their median."""

    monitor: str
    _trial: Any
    merits: list[float] = dataclasses.field(default_factory=list)
    pruned: bool = False

    @classmethod
    def after(
        cls,
        trials: list[Trial],
        space: spaces.Space,
        first: Mapping[str, Any],
        monitor: str,
        seed: int,
    ) -> "Proposal":
        import optuna

        kinds, verbosity = spaces.distributions(space), optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS, seed=(seed + len(trials)) % 2**32
            ),
            pruner=optuna.pruners.MedianPruner(_RANDOM_TRIALS, _UNPRUNED_EVALUATIONS),
        )
        optuna.logging.set_verbosity(verbosity)
        states = optuna.trial.TrialState
        for trial in trials:
            complete = trial.state == "complete"
            known = optuna.trial.create_trial(
                state=states.COMPLETE if complete else states.PRUNED,
                value=trial.merits[-1] if complete else None,
                params=trial.drawn,
                distributions=kinds,
                intermediate_values=dict(enumerate(trial.merits)),
            )
            study.add_trial(known)
        if not trials:
            study.enqueue_trial(dict(first))
        return cls(monitor, study.ask(kinds))

    @property
    def drawn(self) -> dict[str, Any]:
        return dict(self._trial.params)

    def on_evaluation(self, at: Position, *, planned: bool) -> Position:
        assert at.progress.kept
        self.merits.append(merit(self.monitor, at.progress.kept.metrics)[1])
        self._trial.report(self.merits[-1], len(self.merits) - 1)
        # One that is still gaining may only be slow, as those that end up best often are.
        self.pruned = not (at.ending or at.progress.improved) and self._trial.should_prune()
        return at._replace(ending=at.ending or self.pruned)
