"""The `jctr` command. Results go to stdout and progress to stderr; a mistake exits with 2."""

import atexit
import gc
import sys
from collections.abc import Sequence

from jctr.errors import Error

__all__ = ["main"]

_SCORING = "evaluate", "predict", "export"
"""These run in one process, so their devices can start before their arguments are read."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command and exits. Without `arguments`, it is the process's own."""
    if arguments is None:
        # Searching all that JAX loads for garbage takes over a second, much of it at the exit.
        gc.disable()
        if sys.argv[1:] and sys.argv[1] in _SCORING and "--help" not in sys.argv:
            from jctr._util import devices

            devices.start()
    from jctr.checkpoint import storage
    from jctr.cli import app, failure

    if arguments is None:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)
    storage.quieten()
    try:
        app.app(arguments, prog_name="jctr")
    except Error as error:
        failure.report(error, 2)
