"""Finds the files that a user names, and opens each with the reader for its format."""

import glob
import os
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow.fs

from jctr.data.config import DataConfig
from jctr.data.readers import base, libsvm, lines, memory, parquet, raw, text
from jctr.errors import Error

_FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".libsvm": "libsvm",
    ".libfm": "libsvm",
    ".svm": "libsvm",
    ".libffm": "libffm",
    ".ffm": "libffm",
    ".bin": "raw",
    ".raw": "raw",
}


def open_files(data: Any, name: str, config: DataConfig, label: str) -> list[base.File]:
    """Opens a table in memory, or a path, folder or glob, or a list of those."""
    given = data if isinstance(data, list | tuple) else [data]
    if not given or not all(isinstance(item, str | os.PathLike) for item in given):
        return [memory.open_table(data, f"the {name} table")]
    paths = [path for item in given for path in expand(os.fspath(item))]
    return [_open(path, config, label) for path in paths]


def format_of(path: str) -> str:
    """The format that a file's suffix implies, looking past that of its compression."""
    name = PurePosixPath(path)
    if name.suffix in lines.COMPRESSED:
        name = name.with_suffix("")
    if name.suffix.lower() in (".zip", ".xz", ".7z", ".tar", ".tgz", ".xlsx"):
        raise Error(
            f"{path}: jctr doesn't open {name.suffix} files. Use text, as it is or compressed as "
            f"{', '.join(lines.COMPRESSED)}, or Parquet."
        )
    return _FORMATS.get(name.suffix.lower(), "text")


def _open(path: str, config: DataConfig, label: str) -> base.File:
    match format_of(path) if config.format == "auto" else config.format:
        case "parquet":
            return parquet.open_parquet(path)
        case "libsvm" | "libffm" as form:
            return libsvm.open_libsvm(path, config.skip_lines, label, with_fields=form == "libffm")
        case "raw" if path.endswith(lines.COMPRESSED):
            raise Error(f"{path}: a Raw file can't be read compressed. Decompress it first.")
        case "raw":
            return raw.open_raw(path, config.raw, label)
        case _:
            return text.open_text(path, config, label)


def expand(pattern: str) -> list[str]:
    """The files behind one name, sorted. In a folder, names starting with . or _ are left out."""
    pattern = os.path.expanduser(pattern)  # noqa: PTH111 (Path would fold a URI's slashes)
    with base.reading(pattern):
        system, inner = base.filesystem(pattern)
        kind = system.get_file_info(inner).type
        if kind == pyarrow.fs.FileType.File:
            return [pattern]
        if kind == pyarrow.fs.FileType.Directory:
            found = system.get_file_info(pyarrow.fs.FileSelector(inner, recursive=True))
            inside = sorted(PurePosixPath(f.path).relative_to(inner) for f in found if f.is_file)
            shown = [p for p in inside if not any(part[0] in "._" for part in p.parts)]
            paths = [f"{pattern.rstrip('/')}/{path}" for path in shown]
        else:
            matches = sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
            each = (path for match in matches if match != pattern for path in expand(match))
            paths = list(dict.fromkeys(each))  # `**` matches a file, and its folder too
    if not paths:
        raise Error(f"No file at {pattern}. Check the path; a relative one starts at {Path.cwd()}.")
    return paths
