"""Opens each file that a user names with the reader for its format."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from jctr._util import threads
from jctr.data.config import DataConfig
from jctr.data.io import base, in_memory, lines, listing, parquet
from jctr.data.io.folders import partitions
from jctr.data.io.folders.partitions import Placed
from jctr.data.io.hugectr import file_list, norm, norm_index, parquet_set, raw
from jctr.data.io.text import delimited, json_lines, layout, libsvm, lookalikes
from jctr.errors import Error

_FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".libsvm": "libsvm",
    ".libfm": "libsvm",
    ".svm": "libsvm",
    ".libffm": "libffm",
    ".ffm": "libffm",
    ".bin": "raw",
    ".raw": "raw",
}
_NOT_OPENED = (
    *(".zip", ".xz", ".7z", ".tar", ".tgz", ".xlsx", ".xls", ".ods"),
    *(".orc", ".avro", ".feather", ".arrow", ".lance", ".tfrecord", ".tfrecords"),
    *(".npy", ".npz", ".pkl", ".h5", ".hdf5", ".sqlite"),
)
_LIBSVM_FILES = 4


def open_files(
    data: Any,
    name: str,
    config: DataConfig,
    label: str,
    is_label: layout.IsLabel = layout.USUAL_LABEL,
) -> list[base.File]:
    """Opens a table in memory, or a path, folder or glob, or a list of those.

    `is_label` tells whether a cell could be a label, for text that may lack that column.
    """
    if not (found := _find(data, config)):
        return [in_memory.open_table(data, f"the {name} table")]
    groups: list[tuple[str, list[str], Placed]] = []
    for placed in found:
        form, paths = identify(placed.path, placed.format or config.format)
        if groups and form == groups[-1][0] == "norm":  # together they settle which slots are lists
            groups[-1][1].extend(paths)
        else:
            groups.append((form, paths, placed))

    def open_group(form: str, paths: list[str]) -> list[base.File]:
        try:
            return _open(form, paths, name, config, label, is_label)
        except lines.Empty:
            if len(groups) == 1:
                raise
            return []

    # A compressed file is read through on one core, and any other on all.
    cores = threads.cores() if groups[0][1][0].endswith(lines.COMPRESSED) else 4
    tasks = [functools.partial(open_group, form, paths) for form, paths, _ in groups]
    opened = threads.run_ahead(tasks, threads=cores, ahead=cores) if tasks[1:] else [tasks[0]()]
    files = [
        (form, file, at) for (form, _, at), own in zip(groups, opened, strict=True) for file in own
    ]
    if not files:
        raise Error(
            f"{found[0].path} is empty, as are the other files. Check the job that wrote them."
        )
    # Spark leaves nulls out of JSON, so a file may lack a key that the others have.
    keys = dict.fromkeys(key for form, file, _ in files if form == "jsonl" for key in file.columns)
    return _with_columns(
        [
            partitions.added(file, partitions.with_nulls(at, keys if form == "jsonl" else ()))
            for form, file, at in files
        ]
    )


def settled(config: DataConfig, train: Any) -> DataConfig:
    """With the layout of libsvm training files stated, so that later files are read alike."""
    if config.libsvm != "auto" or not (found := _find(train, config)):
        return config
    paths = [each.path for each in found[:: -(-len(found) // _LIBSVM_FILES)]]
    if {format_of(p) if config.format == "auto" else config.format for p in paths} != {"libsvm"}:
        return config
    return config.model_copy(update={"libsvm": libsvm.layout_of(paths, config.skip_lines)})


def _find(data: Any, config: DataConfig) -> list[Placed]:
    """The files that `data` names, less those of no bytes. Nothing if it is a table."""
    given = data if isinstance(data, list | tuple) else [data]
    if not given or not all(isinstance(item, str | os.PathLike) for item in given):
        return []
    found = [each for item in given for each in listing.find(os.fspath(item), config.sort)]
    return partitions.aligned([each for each in found if each.size != 0] or found[:1])


def _with_columns(files: Sequence[base.File]) -> list[base.File]:
    """A file without rows may lack columns, so it takes those of one that has rows.

    It stays in the list, since stored runs' fingerprints count it.
    """
    filled = [file for file in files if any(part.rows for part in file.parts)]
    if not filled:
        return list(files)
    own = {key: getattr(filled[0], key) for key in ("columns", "empty_columns", "features")}
    return [f if any(p.rows for p in f.parts) else dataclasses.replace(f, **own) for f in files]


def format_of(path: str) -> str:
    """The format that a file's suffix implies, looking past that of its compression."""
    name = PurePosixPath(path)
    if name.suffix in lines.COMPRESSED:
        name = name.with_suffix("")
    if name.suffix.lower() in _NOT_OPENED:
        raise Error(
            f"{path}: jctr doesn't open {name.suffix} files. Use text, as it is or compressed as "
            f"{', '.join(lines.COMPRESSED)}, or Parquet."
        )
    if name.suffix.lower() == ".vw":
        raise Error(f"{path} {lookalikes.VOWPAL_WABBIT}")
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
    if guessing and head.startswith(b"PAR1\x15"):  # Hive gives its files no suffix
        return "parquet", [path]
    if not file_list.looks_like_list(head, strictly=guessing):
        return "norm" if guessing and norm_index.looks_like_norm(head) else form, [path]
    paths = file_list.read(path)
    listed = format_of(paths[0]) if guessing else form
    return "parquet_set" if listed == "parquet" else "norm", paths


def _open(
    form: str, paths: list[str], name: str, config: DataConfig, label: str, is_label: layout.IsLabel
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
        case "jsonl":
            return [json_lines.open_json_lines(path, config.skip_lines) for path in paths]
        case "libsvm" | "libffm":
            fields = form == "libffm"
            return [libsvm.open_libsvm(path, config, label, with_fields=fields) for path in paths]
        case "raw":
            return [raw.open_raw(path, config, label, name) for path in paths]
        case _:
            return [delimited.open_text(path, config, label, is_label) for path in paths]
