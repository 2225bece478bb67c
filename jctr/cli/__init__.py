"""The `jctr` command. Results go to stdout and progress to stderr; a mistake exits with 2."""

import atexit
import contextlib
import gc
import sys
from collections.abc import Iterator, Sequence

from jctr.errors import Error

__all__ = ["main"]

_OBJECTS_BETWEEN_SEARCHES = 100_000


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command and exits. Without `arguments`, it is the process's own."""
    with _starting(sys.argv[1:]) if arguments is None else contextlib.nullcontext():
        from jctr.checkpoint import storage
        from jctr.cli import app, failure
    storage.quieten()
    try:
        app.app(arguments, prog_name="jctr")
    except Error as error:
        failure.report(error, 2)


@contextlib.contextmanager
def _starting(arguments: Sequence[str]) -> Iterator[None]:
    """A block for the imports, during which the slow part of the command's start goes on."""
    gc.disable()  # searching all that JAX loads takes over a second, much of it at the exit
    match [] if "--help" in arguments else arguments:
        case ["train" | "tune", *_]:
            from jctr._util import usual_loops

            usual_loops.start()
        case ["evaluate" | "predict" | "export" | "serve", *rest]:
            from jctr._util import devices
            from jctr.routing import launchers

            if not launchers.in_a_job(rest):  # which must be joined before any device starts
                devices.start()
    yield
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_SEARCHES)
    gc.enable()
    atexit.register(gc.freeze)
