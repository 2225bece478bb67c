"""Runs the trials of a search, and makes one model of the best."""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import pyarrow as pa

from jctr._util.console import note, verbosity
from jctr.api import fit
from jctr.api.config_files import load_config
from jctr.api.search import ensembles, space, variants
from jctr.api.search.studies import Proposal, Trial
from jctr.api.splits import Data
from jctr.config import Config
from jctr.errors import Error
from jctr.metrics.scores import Metric
from jctr.models import config as models
from jctr.training import interval
from jctr.training.callbacks import user
from jctr.training.callbacks.base import LoopCallback, Position
from jctr.training.callbacks.early_stopping import monitored
from jctr.training.state import Spec
from jctr.training.storage import snapshot
from jctr.training.storage.progress import Progress
from jctr.training.storage.snapshot import Snapshot

_OF_TRAINING = (
    *("optimizer.", "train.", "model.dropout"),
    *("embedding.optimizer", "embedding.l2", "embedding.decay", "embedding.rate_scale"),
)
"""The settings in which the members of an ensemble may differ."""


class Member(NamedTuple):
    arrays: Snapshot
    progress: Progress


@dataclasses.dataclass(frozen=True)
class Search:
    data: Data
    model: nn.Module | None
    """The user's own, if they passed one."""
    functions: Mapping[str, Any]
    metrics: Mapping[str, Metric]
    callbacks: Sequence[user.Callback]
    space: space.Space
    size: int
    """That of the ensemble."""
    trials: list[Trial]
    _members: dict[int, Member] = dataclasses.field(default_factory=dict)

    def run(self, count: int, after_each: Callable[[], object]) -> None:
        monitor, seed = self.data.config.train.monitor, self.data.config.train.seed
        first = space.start(self.space, self.data.config)
        while (number := len(self.trials)) < count:
            trial = self._tried(Proposal.after(self.trials, self.space, first, monitor, seed))
            self.trials.append(trial)
            for left in self._members.keys() - self.best():
                del self._members[left]
            after_each()
            tried = space.settings(self.space, trial.drawn).items()
            shown = (f"{k} {x:.3g}" if isinstance(x, float) else f"{k} {x}" for k, x in tried)
            measured = "" if trial.score is None else f"  {monitor} {trial.score:.4f}"
            note(f"trial {number}  {trial.state}{measured}  {'  '.join(shown)}")

    def best(self) -> list[int]:
        """The best trial, and the next best that have its architecture."""

        def architecture(number: int) -> dict[str, Any]:
            drawn = self.trials[number].drawn
            return {key: x for key, x in drawn.items() if not key.startswith(_OF_TRAINING)}

        done = [number for number, trial in enumerate(self.trials) if trial.state == "complete"]
        done.sort(key=lambda number: -self.trials[number].merits[-1])
        return [n for n in done if architecture(n) == architecture(done[0])][: self.size]

    def result(self) -> tuple[Position, Data]:
        """A member that an earlier call found is trained again, to the same weights."""
        if not (best := self.best()):
            raise Error("Every trial diverged. Search lower learning rates.")
        members = [self._members.get(n) or self._trained(n, self.trials[n].drawn) for n in best]
        config = self._config(best[0], self.trials[best[0]].drawn)
        spec, data = self._planned(config.model_copy(update={"ensemble": len(best)}))
        spec, state = ensembles.joined(spec, [member.arrays for member in members])
        history = members[0].progress.history
        progress = Progress(step=int(state.step), history=history, stopped=True)
        return Position(spec, state, progress), data

    def table(self) -> pa.Table:
        best, rows = self.best(), []
        # Arrow's columns have one type, and a list of choices needn't.
        mixed = [key for key, values in self.space.items() if _is_mixed(values)]
        for number, trial in enumerate(self.trials):
            tried = space.settings(self.space, trial.drawn)
            tried |= {key: str(tried[key]) for key in mixed}
            own = trial.model_dump(include={"state", "score", "seconds"})
            rows.append({"trial": number, **own, "member": number in best, **tried})
        return pa.Table.from_pylist(rows)

    def _tried(self, proposal: Proposal) -> Trial:
        number, drawn, started = len(self.trials), proposal.drawn, time.perf_counter()
        try:
            self._members[number] = self._trained(number, drawn, proposal)
        except interval.Halt:
            state, kept = "diverged", None
        else:
            state = "pruned" if proposal.pruned else "complete"
            kept = self._members[number].progress.kept
        score = monitored(proposal.monitor, kept.metrics) if kept else None
        seconds = time.perf_counter() - started
        return Trial(drawn=drawn, state=state, merits=proposal.merits, score=score, seconds=seconds)

    def _config(self, number: int, drawn: Mapping[str, Any]) -> Config:
        seed = (self.data.config.train.seed + number) % 2**32
        changes = {"train.seed": seed} | space.settings(self.space, drawn)
        return load_config(self.data.config, changes)

    def _planned(self, config: Config) -> tuple[Spec, Data]:
        model = self.model or models.build(config.model)
        return variants.plan_for(self.data, config, model, **self.functions)

    def _trained(self, number: int, drawn: Mapping[str, Any], *pruner: LoopCallback) -> Member:
        """The learning rate goes into the state, so that all rates share one program."""
        config, usual = self._config(number, drawn), self.data.config.optimizer.learning_rate
        factor = config.optimizer.learning_rate / usual if usual else 1
        shared = factor > 0 and usual > 0 and config.embedding.optimizer is not None
        if shared:
            config = load_config(config, {"optimizer.learning_rate": usual})
        with verbosity(False):
            spec, data = self._planned(config)
            spec, state = fit.first_state(spec, data)
            if shared and state.pace:
                pace = state.pace._replace(table_rate=state.pace.table_rate / factor)
                state = dataclasses.replace(state, rate_scale=state.rate_scale * factor, pace=pace)
            callbacks = [*pruner, *map(user.Adapter, self.callbacks)]
            best = variants.trained(spec, state, data, self.metrics, callbacks)
        return Member(snapshot.take(best.spec, best.state), best.progress)


def _is_mixed(values: Sequence[Any]) -> bool:
    return len({float if type(x) is int else type(x) for x in values if x is not None}) > 1
