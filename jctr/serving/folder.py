"""An export's folder: a JSON manifest, the serialised program, and arrays in Orbax's format."""

import collections
import contextlib
import functools
import json
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import pydantic

from jctr._util import atomic
from jctr._util.settings import Settings
from jctr._version import __version__
from jctr.checkpoint import storage
from jctr.checkpoint.rows import read_all
from jctr.data.config import DataConfig
from jctr.data.features.counts import by_fold
from jctr.data.features.encoding import Encoding
from jctr.data.features.schema import Schema, from_version_1
from jctr.errors import Error, show
from jctr.serving.tables import Stacks

FORMAT_VERSION = 2

Format = Literal["jax", "onnx", "tensorflow"]

_MANIFEST, _PROGRAM, _ARRAYS = "jctr_export.json", "program.jaxexport", "arrays"
_SAVED_MODEL = "saved_model.pb", "fingerprint.pb", "variables", "assets"
ONNX_FILES = "model.onnx", "model.onnx.data"


class ExportManifest(Settings):
    """What an export holds besides its program and arrays."""

    format_version: int = FORMAT_VERSION
    written_by: str = f"jctr {__version__}"
    jax_version: str | None = None
    """That which wrote the program."""
    format: Format
    model: str
    """For people to read. Nothing is imported by this name."""
    data: DataConfig
    """How the files to be scored are laid out."""
    encoding: Schema
    metrics: dict[str, dict[str, Any]]
    stacks: Stacks = ()
    """How the program takes the tables. In version 1 they are among its other weights."""
    config: dict[str, Any] | None = None
    """For a built-in model, the settings from which the program can be made again."""
    checksums: dict[str, int] = pydantic.Field(default_factory=dict)
    """The CRC-32 of the program and of each array."""


class Contents(NamedTuple):
    manifest: ExportManifest
    encoding: Encoding
    program: bytes
    weights: Mapping[str, np.ndarray]
    tables: storage.Arrays


def is_export(folder: Path) -> bool:
    return (folder / _MANIFEST).is_file()


def check_replaceable(folder: Path) -> None:
    """Refuses any place but a new one, an empty folder, or an export with nothing added to it."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise Error(f"{folder} is a file, and an export is a folder. Name another place.")
    ours = {_MANIFEST, _PROGRAM, _ARRAYS} if is_export(folder) else set()
    if ours and (folder / _SAVED_MODEL[0]).exists():
        ours.update(_SAVED_MODEL)
    if ours and (folder / ONNX_FILES[0]).exists():
        ours.update(ONNX_FILES)
    with atomic.writing(folder):
        found = *folder.iterdir(), *folder.glob("assets/*")  # jctr leaves that folder empty
    others = sorted({path.relative_to(folder).as_posix() for path in found} - ours)
    if others:
        raise Error(
            f"{folder} holds {show(others[0])}, which is no part of a jctr export, so it wasn't "
            "replaced. Name a new or empty folder."
        )


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yields a folder to fill, which takes the place of `folder` if all goes well."""
    folder = folder.resolve()
    with atomic.atomic_file(folder) as draft:
        draft.mkdir()
        yield draft
        check_replaceable(folder)


def write(folder: Path, contents: Contents) -> None:
    encoding = contents.encoding
    counts = {name: own for name, own in encoding.counts.items() if not by_fold(name)}
    parts = {"weights": contents.weights, "vocabularies": encoding.vocabularies, "counts": counts}
    arrays: storage.Arrays = {(kind, n): a for kind in parts for n, a in parts[kind].items()}
    storage.save(folder / _ARRAYS / "0", {**arrays, **contents.tables}, {})
    checksums = _checksums(folder, contents.program)
    manifest = contents.manifest.model_copy(
        update={"checksums": checksums, "jax_version": jax.__version__}
    )
    (folder / _PROGRAM).write_bytes(contents.program)
    (folder / _MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")


def read(folder: Path) -> Contents:
    """Reads data alone: JSON, StableHLO and arrays. Tables are read, and checked, when used."""
    manifest = _read_manifest(folder)
    try:
        program = (folder / _PROGRAM).read_bytes()
        arrays = storage.read_arrays(
            folder / _ARRAYS / "0", lambda _: True, functools.partial(_damaged, folder)
        )
    except OSError as error:
        raise _damaged(folder, f"{_PROGRAM} can't be read ({error.strerror})") from None
    except Error:
        raise _damaged(folder, f"the folder {_ARRAYS} can't be read") from None
    found = _checksums(folder, program)
    for name in manifest.checksums | found:
        if manifest.checksums.get(name) != found.get(name):
            raise _damaged(folder, f"{name} is not as it was written")

    def part(kind: str) -> dict[str, np.ndarray]:
        return {path[1]: array for path, array in arrays.items() if path[0] == kind}

    encoding = Encoding(manifest.encoding, part("vocabularies"), counts=part("counts"))
    sizes = {t.name: (t.id_rows,) for t in manifest.encoding.tables if t.ids == "vocabulary"}
    if sizes != {name: keys.shape for name, keys in encoding.vocabularies.items()}:
        raise _damaged(folder, f"the tables in {_MANIFEST} don't match the vocabularies")
    tables = {path: rows for path, rows in arrays.items() if path[0] == "tables"}
    named = {table for stack in manifest.stacks for table in stack}
    if named != {path[1:3] for path in tables}:
        raise _damaged(folder, f"the stacks in {_MANIFEST} don't match the tables")
    return Contents(manifest, encoding, program, part("weights"), tables)


def map_tables(folder: Path, contents: Contents) -> storage.Arrays:
    """Views of their file, once all of it has been checked."""
    mapped = storage.map_rows(folder / _ARRAYS / "0")
    read_through(contents.tables)
    return mapped


def read_through(tables: storage.Arrays) -> None:
    collections.deque(read_all([chunk for rows in tables.values() for chunk in rows.chunks]), 0)


def _read_manifest(folder: Path) -> ExportManifest:
    try:
        document = dict(json.loads((folder / _MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError):
        raise _damaged(folder, f"{_MANIFEST} is not a JSON object") from None
    if (version := document.get("format_version")) not in (1, FORMAT_VERSION):
        raise Error(
            f"The export {folder} has format version {show(version)}, and this jctr reads versions "
            f"1 to {FORMAT_VERSION}. Upgrade jctr."
        )
    try:
        if version == 1:
            document["encoding"] = from_version_1(document["encoding"])
            document["data"] |= {"decimal": "."}
        return ExportManifest.model_validate(document)
    except (KeyError, TypeError):
        raise _damaged(folder, f"encoding is wrong in {_MANIFEST}") from None
    except pydantic.ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"])) or "a key"
        raise _damaged(folder, f"{place} is wrong in {_MANIFEST}") from None


def _checksums(folder: Path, program: bytes) -> dict[str, int]:
    """The arrays check themselves. In the manifest, their sums tie them to this program."""
    return {_PROGRAM: zlib.crc32(program), **storage.checksums(folder / _ARRAYS / "0")}


def _damaged(folder: Path, finding: str) -> Error:
    return Error(
        f"The export {folder} is damaged: {finding}. Restore it from a copy, or export again."
    )
