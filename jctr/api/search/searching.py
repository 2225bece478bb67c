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

_LEARNING_RATE = "optimizer.learning_rate"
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
        settings = self.data.config.train
        first = space.start(self.space, self.data.config)
        while (number := len(self.trials)) < count:
            started, score = time.perf_counter(), None
            proposal = Proposal.after(
                self.trials, self.space, first, settings.monitor, settings.seed
            )
            try:
                self._members[number] = member = self._trained(number, proposal.drawn, proposal)
                kept = member.progress.kept
                score = monitored(settings.monitor, kept.metrics) if kept else None
                state = "pruned" if proposal.pruned else "complete"
            except interval.Halt:
                state = "diverged"
            own = {
                "drawn": proposal.drawn,
                "merits": proposal.merits,
                "state": state,
                "score": score,
            }
            self.trials.append(Trial(**own, seconds=time.perf_counter() - started))  # type: ignore[arg-type]
            for left in self._members.keys() - self.best():
                del self._members[left]
            after_each()
            tried = space.settings(self.space, proposal.drawn).items()
            shown = "  ".join(
                f"{k} {x:.3g}" if isinstance(x, float) else f"{k} {x}" for k, x in tried
            )
            measured = "" if score is None else f"  {settings.monitor} {score:.4f}"
            note(f"trial {number}  {state}{measured}  {shown}")

    def best(self) -> list[int]:
        """The best trial, and the next best that have its architecture."""

        def architecture(number: int) -> dict[str, Any]:
            return {
                k: x for k, x in self.trials[number].drawn.items() if not k.startswith(_OF_TRAINING)
            }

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
        return Position(
            spec, state, Progress(step=int(state.step), history=history, stopped=True)
        ), data

    def table(self) -> pa.Table:
        best, rows = self.best(), []
        for number, trial in enumerate(self.trials):
            tried = space.settings(self.space, trial.drawn)
            # Arrow's columns have one type, and a list of choices needn't.
            mixed = [k for k, own in self.space.items() if len(set(map(type, own)) - {int}) > 1]
            own = trial.model_dump(include={"state", "score", "seconds"})
            rows.append(
                {"trial": number, **own, "member": number in best}
                | tried
                | {k: str(tried[k]) for k in mixed}
            )
        return pa.Table.from_pylist(rows)

    def _config(self, number: int, drawn: Mapping[str, Any]) -> Config:
        seed = (self.data.config.train.seed + number) % 2**32
        return load_config(
            self.data.config, {"train.seed": seed} | space.settings(self.space, drawn)
        )

    def _planned(self, config: Config) -> tuple[Spec, Data]:
        model = self.model or models.build(config.model)
        return variants.plan_for(self.data, config, model, **self.functions)

    def _trained(self, number: int, drawn: Mapping[str, Any], *pruner: LoopCallback) -> Member:
        """The learning rate goes into the state, so that all rates share one program."""
        config, usual = self._config(number, drawn), self.data.config.optimizer.learning_rate
        factor = config.optimizer.learning_rate / usual if usual else 1
        shared = factor > 0 and usual > 0 and config.embedding.optimizer is not None
        with verbosity(False):
            spec, data = self._planned(
                load_config(config, {_LEARNING_RATE: usual}) if shared else config
            )
            spec, state = fit.first_state(spec, data)
            if shared and state.pace:
                pace = state.pace._replace(table_rate=state.pace.table_rate / factor)
                state = dataclasses.replace(state, rate_scale=state.rate_scale * factor, pace=pace)
            callbacks = [*pruner, *map(user.Adapter, self.callbacks)]
            best = variants.trained(spec, state, data, self.metrics, callbacks)
        return Member(snapshot.take(best.spec, best.state), best.progress)
