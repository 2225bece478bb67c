"""The `jctr` command. Results go to stdout and progress to stderr; a mistake exits with 2."""

import atexit
import gc
import sys
from collections.abc import Sequence

from jctr.errors import Error

__all__ = ["main"]

_OBJECTS_BETWEEN_SEARCHES = 100_000
_SCORING = "evaluate", "predict", "export", "serve"
"""Outside a job, their devices can start before their arguments are read."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command and exits. Without `arguments`, it is the process's own."""
    if arguments is None:
        # Searching all that JAX loads for garbage takes over a second, much of it at the exit.
        gc.disable()
        _start_early(sys.argv[1] if sys.argv[1:] and "--help" not in sys.argv else "")
    from jctr.checkpoint import storage
    from jctr.cli import app, failure

    if arguments is None:
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_SEARCHES)
        gc.enable()
        atexit.register(gc.freeze)
    storage.quieten()
    try:
        app.app(arguments, prog_name="jctr")
    except Error as error:
        failure.report(error, 2)


def _start_early(command: str) -> None:
    """What a command will wait for goes on while the rest of jctr is imported."""
    if command in _SCORING:
        from jctr._util import devices
        from jctr.routing import launchers

        if not launchers.launch() and not any(word.startswith("mesh.") for word in sys.argv):
            devices.start()
    elif command in ("train", "tune"):
        from jctr._util import usual_loops

        usual_loops.start()
