"""Paths as users give them, in a call or in a config."""

import os
from pathlib import Path
from typing import Any

import platformdirs


def user_path(given: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(given))  # noqa: PTH111 (Path's raises for a name like `~old`)


def cache_folder() -> Path:
    return platformdirs.user_cache_path("jctr", appauthor=False)


def path_text(given: Any) -> Any:
    if isinstance(given, float):
        raise ValueError(f"{given} is a number, which loses its zeros. Put a path in quotes.")
    return os.fspath(given) if isinstance(given, os.PathLike) else given


def folder_text(given: Any) -> Any:
    """A local folder in one spelling, so that `monday/` and `monday` are the same setting."""
    text = path_text(given)
    return str(user_path(text)) if text and isinstance(text, str) else text
