"""Finds the files behind a path, a folder or a glob, on this machine or at a URI."""

import fnmatch
import glob
import re
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow.fs

from jctr._util.paths import local_text
from jctr.data.io import base
from jctr.errors import Error


def expand(pattern: str, sort: str = "natural") -> list[str]:
    """The files behind one name, sorted. In a folder, names starting with . or _ are left out."""
    pattern, key = local_text(pattern), _natural if sort == "natural" else str
    with base.reading(pattern):
        system, inner = base.filesystem(pattern)
        kind = system.get_file_info(inner).type
        if kind == pyarrow.fs.FileType.File:
            return [pattern]
        if kind == pyarrow.fs.FileType.Directory:
            found = system.get_file_info(pyarrow.fs.FileSelector(inner, recursive=True))
            inside = (PurePosixPath(f.path).relative_to(inner) for f in found if f.is_file)
            shown = [p for p in inside if not any(part[0] in "._" for part in p.parts)]
            shown.sort(key=lambda path: list(map(key, path.parts)))
            paths = [f"{pattern.rstrip('/')}/{path}" for path in shown]
        else:
            matches = sorted(_matches(pattern), key=key)
            each = (path for match in matches if match != pattern for path in expand(match, sort))
            paths = list(dict.fromkeys(each))  # `**` matches a file, and its folder too
    if not paths:
        raise Error(f"No file at {pattern}. Check the path; a relative one starts at {Path.cwd()}.")
    return paths


def _natural(name: str) -> Any:
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


def _matches(pattern: str) -> list[str]:
    if "://" not in pattern:
        return glob.glob(pattern, recursive=True)  # noqa: PTH207
    if not (split := re.fullmatch(r"(.+?://[^*\[]*)/([^/]*[*\[][^/]*)(/.*)?", pattern)):
        return []
    folder, name, rest = split.groups("")
    system, inner = base.filesystem(folder)
    listed = system.get_file_info(pyarrow.fs.FileSelector(inner, allow_not_found=True))
    names = [f.base_name for f in listed if not (rest and f.is_file) and f.base_name[0] != "."]
    found = [f"{folder}/{each}" for each in names if fnmatch.fnmatchcase(each, name)]
    if name == "**" and rest:
        deeper = (match for each in found for match in _matches(f"{each}/**{rest}"))
        return [*_existing(folder + rest), *deeper]
    return [match for each in found for match in _existing(each + rest)] if rest else found


def _existing(pattern: str) -> list[str]:
    system, inner = base.filesystem(pattern)
    absent = system.get_file_info(inner).type == pyarrow.fs.FileType.NotFound
    return _matches(pattern) if absent else [pattern]
