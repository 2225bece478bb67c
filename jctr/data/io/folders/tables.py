"""Table formats, whose folders hold files of deleted and rewritten rows beside the live ones."""

import dataclasses
import functools
import os
import posixpath
import urllib.parse
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.fs

from jctr.data.io import base
from jctr.data.io.folders.partitions import KEYED, Placed
from jctr.errors import Error

_MARKERS = {"_delta_log": "Delta", ".hoodie": "Hudi", "snapshot/LATEST": "Paimon"}
_REMEDY = "Load it with its own library, and pass the table or write it out as Parquet."


def live(files: Sequence[Placed], named: str, *, whole: bool) -> list[Placed]:
    """Leaves out those files under the folder `named` that a Delta table no longer counts.

    `whole` says that they should be all that the folder has.
    """
    top = _full(named)

    @functools.cache
    def table_of(folder: str) -> str | None:
        if (kind := _format(folder)) == "Delta":
            return folder
        if kind:
            raise Error(
                f"{folder} holds a table in {kind}'s format, whose files may have dead rows, and "
                f"which jctr doesn't read. {_REMEDY}"
            )
        parent, name = posixpath.split(folder)
        inner = len(folder) > len(top) or KEYED.fullmatch(name) or name == "data"
        return table_of(parent) if inner and name and not parent.endswith(":") else None

    logs: dict[str, dict[str, Placed]] = {}
    kept = []
    for file in files:
        if (table := table_of(posixpath.dirname(path := _full(file.path)))) is None:
            kept.append(file)
            continue
        if table not in logs:
            logs[table] = _delta_files(table)
        if logged := logs[table].pop(path, None):
            kept.append(dataclasses.replace(logged, path=file.path))
    # These are elsewhere, as a clone's are, or else lost, which reading them will report.
    rest = (logs[table].values() for table in logs if whole and len(table) >= len(top))
    return kept + [file for each in rest for file in each]


def _full(path: str) -> str:
    return path if "://" in path else os.path.abspath(path).replace(os.sep, "/")  # noqa: PTH100


def _format(folder: str) -> str | None:
    system, inner = base.filesystem(folder)
    try:
        *markers, metadata = system.get_file_info([f"{inner}/{n}" for n in (*_MARKERS, "metadata")])
        if metadata.type == pyarrow.fs.FileType.Directory:
            inside = system.get_file_info(pyarrow.fs.FileSelector(metadata.path))
            if any(".metadata.json" in file.base_name for file in inside):
                return "Iceberg"
    except OSError:  # a user may be let into only a part of a bucket
        return None
    named = zip(markers, _MARKERS.values(), strict=True)
    return next((name for info, name in named if info.type != pyarrow.fs.FileType.NotFound), None)


def _delta_files(folder: str) -> dict[str, Placed]:
    """A Delta table's live files by their full paths. A column that one predates is null in it."""
    try:
        import deltalake
    except ImportError:
        raise Error(
            f'{folder} is a Delta table, which needs its library: pip install "jctr[delta]".'
        ) from None
    try:
        table = deltalake.DeltaTable(folder)
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            raise Error(f"{folder} is a Delta table with column mapping. {_REMEDY}")
        may_delete = "deletionVectors" in (table.protocol().reader_features or ())
        if may_delete and any(batch.num_rows for batch in table.deletion_vectors()):
            raise Error(f"{folder} is a Delta table with deletion vectors. {_REMEDY}")
        actions, schema = pa.table(table.get_add_actions()), pa.schema(table.schema().to_arrow())
    except (deltalake.exceptions.DeltaError, OSError) as error:
        problem = str(error).partition("\n")[0].rstrip(".")
        raise Error(f"{folder} is a Delta table that can't be read: {problem}.") from None
    nulls = {field.name: pa.scalar(None, field.type) for field in schema}
    keyed = bool(table.metadata().partition_columns)
    files = {}
    for at, path in enumerate(map(urllib.parse.unquote, actions["path"].to_pylist())):
        path = posixpath.join(folder, path) if ":/" not in path else path.removeprefix("file://")
        values = nulls | (dict(actions["partition"][at].items()) if keyed else {})
        files[path] = Placed(path, None, values, format="parquet")
    return files
