"""Compiles the loops that most runs need in other processes, side by side, into Numba's cache.

In one process they would take their turns, for ten seconds of a new installation's first run.
"""

import functools
import importlib
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from numba import types

from jctr._util import threads

LIST = Path(__file__).with_suffix(".txt")
"""A line for each loop and signature, the slowest to compile first."""
_LEAST_CORES = 8


@functools.cache
def start() -> list[subprocess.Popen[bytes]]:
    """A process that fails costs nothing: its loops are then compiled when they are called."""
    if threads.cores() < _LEAST_CORES or not (names := uncached()):
        return []
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    command, count = [sys.executable, "-P", "-m", __name__], min(threads.cores() - 1, len(names))
    shares = [names[at::count] for at in range(count)]
    return [subprocess.Popen([*command, *share], env=environment, **quiet) for share in shares]


def wait() -> None:
    """Two processes mustn't add to one loop's cache at once."""
    for process in start():
        process.wait()


def uncached() -> list[str]:
    def is_cached(name: str) -> bool:
        source, folder = (
            Path((loop := _loop(name)).py_func.__code__.co_filename),
            loop.stats.cache_path,
        )
        indexes = Path(folder or "").glob(f"{source.stem}.{loop.__name__}-*.nbi")
        return not folder or any(i.stat().st_mtime >= source.stat().st_mtime for i in indexes)

    return [name for name in _signatures() if not is_cached(name)]


def _signatures() -> dict[str, list[str]]:
    found = defaultdict(list)
    for line in LIST.read_text(encoding="utf-8").splitlines():
        name, _, signature = line.partition(" ")
        found[name].append(signature)
    return found


def _loop(name: str) -> Any:
    module, _, function = name.rpartition(".")
    return getattr(importlib.import_module(module), function)


if __name__ == "__main__":
    for _name in sys.argv[1:]:
        for _signature in _signatures()[_name]:
            _loop(_name).compile(eval(_signature, dict(vars(types))))
