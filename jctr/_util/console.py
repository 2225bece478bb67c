"""Messages for people. They go to stderr, and from one process only."""

import sys

import jax


def is_primary() -> bool:
    """Whether this is the process that writes logs and files."""
    return not jax.distributed.is_initialized() or jax.process_index() == 0


def printable(text: str) -> str:
    """`text` with control characters spelled out, since it may quote a user's file."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def note(text: str) -> None:
    if is_primary():
        print(printable(text), file=sys.stderr, flush=True)
