"""How a command ends on a user's mistake."""

import os
import sys
from typing import NoReturn

import jax

from jctr._util.console import printable
from jctr.errors import Error


def report(error: Error, status: int, *last_lines: str) -> NoReturn:
    print(f"error: {printable(str(error))}", *last_lines, sep="\n", file=sys.stderr, flush=True)
    if jax.distributed.is_initialized():
        os._exit(status)  # an orderly exit would wait for processes that are waiting for this one
    sys.exit(status)
