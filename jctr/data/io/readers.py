"""Opens each file that a user names with the reader for its format."""

import functools
import os
from pathlib import PurePosixPath
from typing import Any

from jctr._util import threads
from jctr.data.config import DataConfig
from jctr.data.io import base, in_memory, libsvm, lines, listing, parquet, text
from jctr.data.io.hugectr import file_list, norm, norm_index, parquet_set, raw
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
        return [in_memory.open_table(data, f"the {name} table")]
    groups: list[tuple[str, list[str]]] = []
    for path in (path for item in given for path in listing.expand(os.fspath(item), config.sort)):
        form, paths = identify(path, config.format)
        if groups and form == groups[-1][0] == "norm":  # together they settle which slots are lists
            groups[-1][1].extend(paths)
        else:
            groups.append((form, paths))
    tasks = [functools.partial(_open, form, paths, name, config, label) for form, paths in groups]
    if len(tasks) == 1:
        return tasks[0]()
    # A compressed file is read through on one core, and any other on all.
    together = threads.cores() if groups[0][1][0].endswith(lines.COMPRESSED) else 4
    opened = threads.run_ahead(tasks, threads=together, ahead=together)
    return [file for files in opened for file in files]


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


def identify(path: str, stated: str = "auto") -> tuple[str, list[str]]:
    """The format of a file, and the file itself, or those that it names if it is a list.

    A list of Parquet files has a format of its own, `parquet_set`.
    """
    form = format_of(path) if stated == "auto" else stated
    if path.endswith(lines.COMPRESSED):
        if form in ("norm", "raw"):
            raise Error(
                f"{path}: a {form.title()} file can't be read compressed. Decompress it first."
            )
        return form, [path]
    guessing = stated == "auto" and form == "text"
    if not guessing and form not in ("norm", "parquet"):
        return form, [path]
    with base.reading(path), base.open_stream(path) as stream:
        head = stream.read(4096)
    if not file_list.looks_like_list(head, strictly=guessing):
        return "norm" if guessing and norm_index.looks_like_norm(head) else form, [path]
    paths = file_list.read(path)
    listed = format_of(paths[0]) if guessing else form
    return "parquet_set" if listed == "parquet" else "norm", paths


def _open(
    form: str, paths: list[str], name: str, config: DataConfig, label: str
) -> list[base.File]:
    if config.slot_sizes is not None and form not in ("raw", "parquet_set"):
        raise Error(
            f"{paths[0]}: data.slot_sizes applies only to Raw and to lists of Parquet files. "
            "Remove it."
        )
    match form:
        case "norm":
            return norm.open_norm(paths, config.norm, label)
        case "parquet_set":
            return parquet_set.open_set(paths, config.slot_sizes, label)
        case "parquet":
            return [parquet.open_parquet(path) for path in paths]
        case "libsvm" | "libffm":
            fields = form == "libffm"
            return [
                libsvm.open_libsvm(path, config.skip_lines, label, with_fields=fields)
                for path in paths
            ]
        case "raw":
            return [raw.open_raw(path, config, label, name) for path in paths]
        case _:
            return [text.open_text(path, config, label) for path in paths]
