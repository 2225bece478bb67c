"""Paths as users give them, in a call or in a config."""

import os
import re
import urllib.parse
from pathlib import Path
from typing import Any

import platformdirs

from jctr.errors import Error

_URI = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+):/")
"""One slash is enough, as that is all that `Path` leaves of two."""


def local_text(given: str) -> str:
    """A `file:` URI or a path with a tilde as a plain path. Any other URI stays as it is."""
    if not given.lower().startswith("file:/"):
        return os.path.expanduser(given)  # noqa: PTH111 (Path's raises for a name like `~old`)
    path = re.sub(r"^//(localhost)?(?=/)", "", given[5:])
    if path.startswith("//"):
        raise Error(f"{given} names a host. For a file here, write file:///PATH or just the path.")
    return urllib.parse.unquote(path)


def user_path(given: str | os.PathLike[str]) -> Path:
    """A place on this machine."""
    if uri := _URI.match(text := local_text(os.fspath(given))):
        raise Error(
            f"{text} is a URI, and only data is read from {uri[1]}. Name a local or mounted path, "
            "and copy to or from there."
        )
    return Path(text)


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
