"""Holds back Ctrl-C and SIGTERM until a run has saved itself."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from jctr.routing.processes import from_all_processes


@contextlib.contextmanager
def deferred() -> Iterator[list[int]]:
    """Yields a list that a signal is put in. A second signal has its usual effect."""
    caught: list[int] = []
    previous: dict[int, Any] = {}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def catch(number: int, _: Any) -> None:
        caught.append(number)
        restore()

    if threading.current_thread() is threading.main_thread():
        previous = {n: signal.signal(n, catch) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield caught
    finally:
        restore()


def agreed(caught: list[int]) -> int:
    """The signal that any process has had, or 0."""
    return int(from_all_processes(np.array(max(caught, default=0), np.int32)).max())


def resume(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
