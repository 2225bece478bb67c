"""Callbacks as users write them, and their place in the loop."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jctr.errors import Error, show
from jctr.routing.processes import from_all_processes
from jctr.training.callbacks.base import LoopCallback, Position
from jctr.training.state import Info


class Callback:
    """Follows a run of `fit`. Each method is optional, and True from one ends the run.

    A run that ends so is evaluated and saved, and returns its best model. Its folder can be
    resumed.

    >>> class FirstOnly(jctr.Callback):
    ...     def on_evaluation(self, record):
    ...         return True
    >>> len(jctr.fit(config, train=rows, callbacks=[FirstOnly()]).history)
    1
    """

    def on_step(self, step: int, info: Info) -> bool | None:
        """Called for every step in turn, with NumPy scalars.

        It runs a few steps behind the device, which therefore doesn't wait for it. Those steps are
        still taken, and reported, after it has returned True.
        """
        return None

    def on_evaluation(self, record: dict[str, Any]) -> bool | None:
        """Called with each new line of the history."""
        return None

    def on_end(self, run: Any) -> None:
        """Called with the `Run` that `fit` is about to return."""


@dataclasses.dataclass
class Adapter(LoopCallback):
    callback: Callback
    _ending: bool = False

    def on_step(self, step: int, info: Info) -> bool:
        self._ending |= _says_stop(self.callback.on_step(step, info))
        return self._ending

    def on_pause(self, at: Position) -> Position:
        anywhere = from_all_processes(np.array(self._ending)).any()
        return at._replace(ending=True) if anywhere else at

    def on_evaluation(self, at: Position, *, planned: bool) -> Position:
        record = copy.deepcopy(at.progress.history[-1])
        self._ending |= _says_stop(self.callback.on_evaluation(record))
        return self.on_pause(at)


def checked(callbacks: Sequence[Callback]) -> Sequence[Callback]:
    if isinstance(callbacks, list | tuple) and all(isinstance(c, Callback) for c in callbacks):
        return callbacks
    raise Error(
        f"callbacks is {show(callbacks)}. Give a list of instances of subclasses of "
        "jctr.Callback, as in [Mine()]."
    )


def _says_stop(returned: object) -> bool:
    """Only True does, so that a method may pass on what a tracker's call returns."""
    return isinstance(returned, bool | np.bool_) and bool(returned)
