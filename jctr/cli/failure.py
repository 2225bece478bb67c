"""How a command ends on a user's mistake."""

import logging
import os
import sys
from typing import Any, NoReturn

import jax

from jctr._util.console import printable
from jctr.errors import Error


def report(error: Error, status: int, *last_lines: str) -> NoReturn:
    print(f"error: {printable(str(error))}", *last_lines, sep="\n", file=sys.stderr, flush=True)
    if jax.distributed.is_initialized():
        os._exit(status)  # an orderly exit would wait for processes that are waiting for this one
    sys.exit(status)


def quieten_orbax() -> None:
    """Its threads print a traceback each for a failed read or write, which is reported anyway."""
    for name in "absl", "asyncio", "concurrent.futures":
        logging.getLogger(name).setLevel(logging.CRITICAL)

    def unless_a_late_write(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = unless_a_late_write
