"""How far a run has come, and what its evaluations have decided."""

import math
from fractions import Fraction
from typing import Any

from jctr._util.settings import Settings


class Best(Settings):
    step: int
    metrics: dict[str, Any]


class Progress(Settings):
    """With the state, this is all that resuming needs: the step gives the place in the data."""

    step: int = 0
    start: int = 0
    """The step that a warm start began from."""
    before: dict[str, Any] | None = None
    """The earlier run's metrics on the training data, if they were asked for."""
    before_unsampled: dict[str, Any] | None = None
    """The same with negative sampling undone, if there is any."""
    stopped: bool = False
    """Whether the run has reached a goal that ends it for good."""
    best: Best | None = None
    """Of the planned evaluations, which alone steer the run."""
    kept: Best | None = None
    """Of all, which includes those that only the end of a shorter run called for."""
    stale: int = 0
    """Evaluations since the best one."""
    history: tuple[dict[str, Any], ...] = ()

    @property
    def done(self) -> int:
        """The steps of this run alone."""
        return self.step - self.start

    @property
    def improved(self) -> bool:
        """Whether this very step is the best so far."""
        return self.kept is not None and self.kept.step == self.step

    @property
    def kept_step(self) -> int:
        """The step whose model the run would return."""
        return self.kept.step if self.kept else self.step

    def next_multiple(self, interval: int | Fraction) -> int:
        """The next step that ends one of this run's intervals of that many steps."""
        return self.start + math.ceil(interval * (self.done // interval + 1))
