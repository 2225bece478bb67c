"""HugeCTR's file lists: a count, then that many paths, one a line."""

import codecs
import posixpath
import re

import pyarrow.fs

from jctr._util.console import warn
from jctr.data.io import base, lines
from jctr.errors import Error

_MAX_PATH_BYTES = 4096
_COUNT = rb"\s*\d{1,18}[ \t]*(?:[\r\n]|\Z)"
_PATH = rb"[^\r\n]*\.(data|parquet)[ \t]*([\r\n]|\Z)"


def looks_like_list(head: bytes, *, strictly: bool) -> bool:
    """Whether a file starts with a count, and `strictly`, then names a Norm or Parquet file."""
    pattern = _COUNT + (rb"\s*+" + _PATH if strictly else b"")
    return bool(re.match(pattern, head.removeprefix(codecs.BOM_UTF8)))


def read(path: str) -> list[str]:
    """The files that a list names."""
    rows = ((number, line.strip()) for number, line in lines.numbered(path) if line.strip())
    (first, stated), *named = rows
    if not 0 < (count := int(stated) if stated.isdigit() else 0) <= len(named):
        raise Error(
            f"{path}, line {first}: the count is {count:,}, and {len(named):,} paths follow. "
            "A list needs at least one, and as many as it counts."
        )
    if count < len(named):
        warn(f"{path} counts {count:,} of its {len(named):,} paths, so the rest aren't read.")
    return [
        _find(path, number, name[:_MAX_PATH_BYTES].decode(errors="replace"))
        for number, name in named[:count]
    ]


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
