"""Decides whether the model class that a stored run names may be imported.

Importing a module runs it, and a run's folder may come from anyone. So the user must have named the
class too: now, or in an earlier command, which leaves a mark in their own cache folder.
"""

import contextlib
import sys
from pathlib import Path
from urllib.parse import quote

from jctr._util.paths import cache_folder
from jctr.errors import Error, show
from jctr.models.config import BUILT_IN


def remember(name: str) -> None:
    """Notes that the user has named this model."""
    if name not in BUILT_IN:
        with contextlib.suppress(OSError):  # they will only have to name it again
            _mark(name).parent.mkdir(parents=True, exist_ok=True)
            _mark(name).touch()


def check(name: str, folder: Path) -> None:
    if name in BUILT_IN or name.partition(":")[0] in sys.modules:
        return
    with contextlib.suppress(OSError):
        if _mark(name).exists():
            return
    raise Error(
        f"The run in {folder} names the model class {show(name)}, and importing that runs its "
        "code. If you trust it, name it yourself: add model.name=MODULE:CLASS to the command, or "
        "in Python pass the module as model=."
    )


def _mark(name: str) -> Path:
    return cache_folder() / "models" / quote(name, safe="")
