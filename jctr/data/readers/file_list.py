"""HugeCTR's file lists: a count, then that many paths, one a line."""

import posixpath
import re
import warnings

import pyarrow.fs

from jctr.data.readers import base
from jctr.errors import Error

MAX_BYTES = 64 << 20
_COUNT = rb"[ \t]*(\d{1,18})[ \t]*(?:\r?\n|\Z)"


def looks_like_list(head: bytes, *, strictly: bool) -> bool:
    """Whether a file starts with a count, and `strictly`, then names a Norm or Parquet file."""
    return bool(re.match(_COUNT + (rb".*\.(data|parquet)\s*(\n|\Z)" if strictly else b""), head))


def read(path: str) -> list[str]:
    """The files that a list names."""
    with base.reading(path), base.open_seekable(path) as file:
        first, *lines = file.read(min(file.size(), MAX_BYTES)).decode(errors="replace").split("\n")
    count = int(first)
    named = [(number, line.strip()) for number, line in enumerate(lines, 2) if line.strip()]
    if not 0 < count <= len(named):
        raise Error(
            f"{path}, line 1: the count is {count:,}, and {len(named):,} paths follow. "
            "A list needs at least one, and as many as it counts."
        )
    if count < len(named):
        message = f"{path} counts {count:,} of its {len(named):,} paths, so the rest aren't read."
        warnings.warn(message, stacklevel=2)
    return [_find(path, number, name) for number, name in named[:count]]


def _find(path: str, number: int, name: str) -> str:
    """A relative path starts at the working directory, or failing that, beside the list."""
    for candidate in name, posixpath.join(posixpath.dirname(path), name):
        with base.reading(f"{path}, line {number}"):
            system, inner = base.filesystem(candidate)
            if system.get_file_info(inner).type == pyarrow.fs.FileType.File:
                return candidate
    raise Error(
        f"{path}, line {number}: no file at {name}. Check the path; a relative one starts at the "
        "working directory, or at the list's folder."
    )
