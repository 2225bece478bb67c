"""The one way in which anything joins the training loop."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from jctr.data.loader.dataset import Dataset
from jctr.training.state import Info, Spec, State
from jctr.training.storage.progress import Progress


class Position(NamedTuple):
    """A run at one of its steps. The spec changes when a dynamic table grows."""

    spec: Spec
    state: State
    progress: Progress
    ending: bool = False
    settle: Callable[[Spec, State], State] | None = None
    """What the tables need before they are scored or saved, which takes a pass over them."""

    def settled(self) -> "Position":
        """For whoever reads the tables. This donates."""
        state = self.settle(self.spec, self.state) if self.settle else self.state
        return self._replace(state=state, settle=None)

    def with_progress(self, **changes: object) -> "Position":
        return self._replace(progress=self.progress.model_copy(update=changes))


class LoopCallback:
    """The loop takes an interval of steps, and then pauses with its devices idle.

    The methods of a pause are called in the order below. Each returns the position to go on from,
    which it may have changed, and which must be the same in every process.
    """

    def following(
        self, start: Position, data: Dataset
    ) -> contextlib.AbstractContextManager[object]:
        """A block that the whole loop runs in."""
        return contextlib.nullcontext()

    def next_pause(self, progress: Progress) -> int | None:
        """A step after which the loop must pause."""
        return None

    def on_step(self, step: int, info: Info) -> bool:
        """Called for every step in turn, a few behind the devices. True asks for a pause soon."""
        return False

    def on_pause(self, at: Position) -> Position:
        return at

    def on_evaluation(self, at: Position, *, planned: bool) -> Position:
        """The history has a new record. It is not `planned` if only the run's end called for it."""
        return at

    def after_pause(self, at: Position) -> Position:
        return at
