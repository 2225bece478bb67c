"""A run's checkpoints: a folder for each saved step, whole in itself."""

import re
from pathlib import Path
from typing import Any

import pydantic

from jctr._util import atomic
from jctr._util.console import warn
from jctr._util.settings import Settings
from jctr.checkpoint import storage
from jctr.checkpoint.storage import Arrays
from jctr.data.features.encoding import Encoding
from jctr.data.features.schema import Schema
from jctr.errors import Error
from jctr.training.state import Spec, State
from jctr.training.storage import snapshot
from jctr.training.storage.progress import Progress

FORMAT_VERSION = 1


class Manifest(Settings):
    """What a checkpoint holds besides arrays."""

    format_version: int = FORMAT_VERSION
    config: dict[str, Any]
    fingerprints: dict[str, str]
    encoding: Schema
    progress: Progress = Progress()
    kept_step: int = 0
    """The checkpoint whose model the run scores with, as of this one."""


def steps(folder: Path) -> list[int]:
    """The saved steps, ascending. A save that was cut short has another name, and isn't one."""
    found = (path.name for path in folder.glob("*") if path.is_dir())
    return sorted(int(name) for name in found if re.fullmatch("0|[1-9][0-9]*", name))


def save(folder: Path, manifest: Manifest, encoding: Encoding, arrays: Arrays) -> None:
    """Saves the step of `manifest`, then removes the checkpoints that it no longer refers to."""
    vocabularies: Arrays = {("vocabularies", n): keys for n, keys in encoding.vocabularies.items()}
    step, best = manifest.progress.step, manifest.progress.best
    document = manifest.model_dump(mode="json")
    storage.save(folder / str(step), {**arrays, **vocabularies}, document)
    for old in set(steps(folder)) - {step, manifest.kept_step, best and best.step}:
        atomic.remove(folder / str(old))


def read_manifest(checkpoint: Path) -> Manifest:
    document = storage.read_document(checkpoint)
    if (version := document.get("format_version")) != FORMAT_VERSION:
        raise Error(
            f"The checkpoint {checkpoint} has format version {version}, and this jctr reads "
            f"version {FORMAT_VERSION}. Upgrade jctr."
        )
    storage.check_document(checkpoint, document)
    try:
        return Manifest(**{key: document.get(key) for key in Manifest.model_fields})  # type: ignore[arg-type]
    except pydantic.ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise Error(
            f"The checkpoint {checkpoint} is damaged at {place}. Restore it from a copy."
        ) from None


def read_latest(checkpoint: Path) -> Manifest:
    """The manifest of a run's latest checkpoint, which stands in for a best one that is gone."""
    manifest, saved = read_manifest(checkpoint), steps(checkpoint.parent)
    progress, kept = manifest.progress, manifest.kept_step
    if progress.best and progress.best.step not in saved:
        progress = progress.model_copy(update={"best": None})
    if kept not in saved:
        warn(
            f"the best checkpoint, {checkpoint.with_name(str(kept))}, is gone. That of "
            f"step {progress.step:,} takes its place."
        )
        kept = progress.step
    return manifest.model_copy(update={"progress": progress, "kept_step": kept})


def read_encoding(checkpoint: Path) -> Encoding:
    schema = read_manifest(checkpoint).encoding
    sizes = {table.name: table.id_rows for table in schema.tables if table.ids == "vocabulary"}
    arrays = (
        storage.read_arrays(checkpoint, lambda path: path[0] == "vocabularies") if sizes else {}
    )
    vocabularies = {name: keys for (_, name), keys in arrays.items()}
    for name, size in sizes.items():
        if name not in vocabularies or vocabularies[name].shape != (size,):
            raise Error(
                f"The checkpoint {checkpoint} lacks the vocabulary of table {name!r}. "
                "Restore it from a copy."
            )
    return Encoding(schema, vocabularies)


def read_state(checkpoint: Path, spec: Spec) -> tuple[Spec, State]:
    """Reads only the arrays that `spec` needs, onto its mesh, as `snapshot.restore` does."""
    arrays = storage.read_arrays(checkpoint, snapshot.shapes(spec).__contains__)
    return snapshot.restore(spec, arrays, f"The checkpoint {checkpoint}")
