"""Finds the files behind a path, a folder or a glob, on this machine or at a URI."""

import fnmatch
import glob
import itertools
import re
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow.fs

from jctr._util.paths import local_text
from jctr.data.io import base
from jctr.data.io.folders import partitions, tables
from jctr.data.io.folders.partitions import Placed
from jctr.errors import Error


def find(pattern: str, sort: str) -> list[Placed]:
    """The files that hold the rows behind one name, with the values that their folders give."""
    sizes = _sizes(pattern := local_text(pattern), sort)
    if pattern in sizes:
        return [partitions.placed(pattern, sizes[pattern], pattern.rpartition("/")[0])]
    named, is_folder = pattern, all(path.startswith(_inside(pattern)) for path in sizes)
    if not is_folder:
        parts = pattern.split("/")
        named = "/".join(itertools.takewhile(lambda part: not re.search(r"[*?\[]", part), parts))
    named = named.rstrip("/")
    found = [partitions.placed(path, size, named) for path, size in sizes.items()]
    if not (found := tables.live(found, named, whole=is_folder)):
        raise Error(f"{pattern} has none of its Delta table's live rows. Name the table's folder.")
    return found


def expand(pattern: str, sort: str = "natural") -> list[str]:
    """The files behind one name, sorted. In a folder, names starting with . or _ are left out."""
    return list(_sizes(local_text(pattern), sort))


def _sizes(pattern: str, sort: str) -> dict[str, int]:
    if not (sizes := _walk(pattern, sort)):
        raise Error(f"No file at {pattern}. Check the path; a relative one starts at {Path.cwd()}.")
    return sizes


def _walk(pattern: str, sort: str) -> dict[str, int]:
    key = _natural if sort == "natural" else str
    with base.reading(pattern):
        system, inner = base.filesystem(pattern)
        if (info := system.get_file_info(inner)).is_file:
            return {pattern: info.size}
        if info.type == pyarrow.fs.FileType.Directory:
            found = system.get_file_info(pyarrow.fs.FileSelector(inner, recursive=True))
            inside = {PurePosixPath(f.path).relative_to(inner): f.size for f in found if f.is_file}
            shown = [p for p in inside if not any(part[0] in "._" for part in p.parts)]
            shown.sort(key=lambda path: list(map(key, path.parts)))
            return {f"{_inside(pattern)}{path}": inside[path] for path in shown}
        matches = (match for match in sorted(_matches(pattern), key=key) if match != pattern)
        # `**` matches a file, and its folder too.
        return dict(item for match in matches for item in _walk(match, sort).items())


def _inside(folder: str) -> str:
    return f"{folder.rstrip('/')}/"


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
