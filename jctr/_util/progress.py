"""Shows that a long phase is under way: as a bar in a terminal, and as a line now and then."""

import contextlib
import contextvars
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import rich.console
import rich.progress

from jctr._util.console import note, shows_notes

T = TypeVar("T")
Status = Callable[[], tuple[float, str]]
"""Gives the share that is done, and a line of text. Another thread calls it."""

_FIRST_SECONDS, _MOST_SECONDS = 3.0, 30.0
_showing = contextvars.ContextVar("showing", default=False)


@contextlib.contextmanager
def showing(status: Status) -> Iterator[None]:
    """A block that shows its status, unless it is part of one that does."""
    if _showing.get() or not shows_notes():
        yield
        return
    ended, token = threading.Event(), _showing.set(True)
    thread = threading.Thread(target=_show, args=(status, ended), name="jctr-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        _showing.reset(token)
        ended.set()
        thread.join()


def phase(label: str) -> contextlib.AbstractContextManager[None]:
    """`showing`, for work that can't tell how far it has come."""
    began = time.monotonic()
    return showing(lambda: (0, f"{label}: {time.monotonic() - began:.0f} s"))


@contextlib.contextmanager
def counting(
    label: str, rows: int
) -> Iterator[Callable[[Iterable[T], Iterable[int]], Iterator[T]]]:
    """`showing`, for a pass over some rows. It yields a wrapper for items of known sizes."""
    done = 0

    def counted(items: Iterable[T], sizes: Iterable[int]) -> Iterator[T]:
        nonlocal done
        for item, size in zip(items, sizes, strict=False):
            done += size
            yield item

    with showing(lambda: (done / max(rows, 1), f"{label}: {min(done, rows):,} of {rows:,} rows")):
        yield counted


def _show(status: Status, ended: threading.Event) -> None:
    began, console = time.monotonic(), rich.console.Console(stderr=True, force_jupyter=False)
    if not console.is_terminal:
        while not ended.wait(
            min(max((time.monotonic() - began) / 2, _FIRST_SECONDS), _MOST_SECONDS)
        ):
            note(status()[1])
    elif not ended.wait(0.3):
        columns = rich.progress.BarColumn(20), rich.progress.TextColumn("{task.description}")
        with rich.progress.Progress(*columns, console=console, transient=True) as bar:
            task = bar.add_task("", total=1)
            while not ended.wait(0.1):
                share, text = status()
                bar.update(task, completed=share, description=text)
