"""Messages for people. They go to stderr, and from one process only."""

import contextlib
import contextvars
import sys
from collections.abc import Iterator

_verbose = contextvars.ContextVar("verbose", default=True)


def is_primary() -> bool:
    """Whether this is the process that writes logs and files."""
    jax = sys.modules.get("jax")  # data is read without it
    return not jax or not jax.distributed.is_initialized() or jax.process_index() == 0


def printable(text: str) -> str:
    """`text` with control characters spelled out, since it may quote a user's file."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


@contextlib.contextmanager
def verbosity(verbose: bool) -> Iterator[None]:
    """A block that, unless `verbose`, shows only warnings."""
    token = _verbose.set(verbose)
    try:
        yield
    finally:
        _verbose.reset(token)


def shows_notes() -> bool:
    return _verbose.get() and is_primary()


def note(text: str) -> None:
    if shows_notes():
        print(printable(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    with verbosity(True):
        note(f"warning: {text}")
