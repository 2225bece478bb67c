"""A run's checkpoints: a folder for each saved step, whole in itself."""

import re
from pathlib import Path
from typing import Any

import pydantic

from jctr._util import atomic
from jctr._util.console import is_primary, warn
from jctr._util.settings import Settings
from jctr.checkpoint import storage
from jctr.checkpoint.storage import Arrays
from jctr.data.features import counts
from jctr.data.features.encoding import Encoding
from jctr.data.features.schema import Schema, from_version_1
from jctr.errors import Error
from jctr.training.state import Spec, State
from jctr.training.storage import snapshot
from jctr.training.storage.progress import Progress

FORMAT_VERSION = 2


class Manifest(Settings):
    """What a checkpoint holds besides arrays."""

    format_version: int = FORMAT_VERSION
    config: dict[str, Any]
    fingerprints: dict[str, str]
    encoding: Schema
    progress: Progress = Progress()
    functions: dict[str, dict[str, str]] | None = None
    """A digest of each that the user gave, by the libraries that traced it. None if unknown."""


def steps(folder: Path) -> list[int]:
    """The saved steps, ascending. A save that was cut short has another name, and isn't one."""
    found = (path.name for path in folder.glob("*") if path.is_dir())
    return sorted(int(name) for name in found if re.fullmatch("0|[1-9][0-9]*", name))


def save(folder: Path, manifest: Manifest, encoding: Encoding, arrays: Arrays) -> None:
    """Saves the step of `manifest`, then removes the checkpoints that it no longer refers to.

    Every process must call this, with its own rows.
    """
    parts = {
        "vocabularies": encoding.vocabularies,
        "sightings": encoding.sightings,
        "counts": encoding.counts,
    }
    fitted: Arrays = {(kind, name): a for kind in parts for name, a in parts[kind].items()}
    step = manifest.progress.step
    document = manifest.model_dump(mode="json")
    storage.save(folder / str(step), {**arrays, **fitted}, document, together=True)
    for old in set(steps(folder)) - {step, manifest.progress.kept_step} if is_primary() else ():
        atomic.remove(folder / str(old))


def read_manifest(checkpoint: Path) -> Manifest:
    document = storage.read_document(checkpoint)
    if (version := document.get("format_version")) not in (1, FORMAT_VERSION):
        raise Error(
            f"The checkpoint {checkpoint} has format version {version}, and this jctr reads "
            f"versions 1 to {FORMAT_VERSION}. Upgrade jctr."
        )
    storage.check_document(checkpoint, document)
    document = _from_version_1(document) if version == 1 else document
    try:
        return Manifest(**{key: document.get(key) for key in Manifest.model_fields})  # type: ignore[arg-type]
    except pydantic.ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise Error(
            f"The checkpoint {checkpoint} is damaged at {place}. Restore it from a copy."
        ) from None


def _from_version_1(document: dict[str, Any]) -> dict[str, Any]:
    config, progress = document["config"], document["progress"]
    config["data"] |= {"sort": "text", "decimal": "."}
    config["embedding"] |= {"step_scale": 1, "decay": 0, "rate_scale": 1}
    label = config["features"]["label"]
    if others := [{"name": name, "soft": True} for name in label.pop("auxiliary")]:
        config["features"]["label"] = [label, *others]
    for record in progress["history"]:
        if record["step"] == document["kept_step"] and "valid" in record:
            progress["kept"] = {"step": record["step"], "metrics": record["valid"]}
    encoding = from_version_1(document["encoding"])
    return document | {"format_version": FORMAT_VERSION, "encoding": encoding}


def read_latest(checkpoint: Path) -> Manifest:
    """The manifest of a run's latest checkpoint, which stands in for a best one that is gone."""
    progress = (manifest := read_manifest(checkpoint)).progress
    if progress.kept_step in steps(checkpoint.parent):
        return manifest
    warn(
        f"the best checkpoint, {checkpoint.with_name(str(progress.kept_step))}, is gone. That of "
        f"step {progress.step:,} takes its place."
    )
    progress = progress.model_copy(update={"best": None, "kept": None})
    return manifest.model_copy(update={"progress": progress})


def read_encoding(checkpoint: Path, *, to_train: bool = False) -> Encoding:
    schema = read_manifest(checkpoint).encoding
    sizes = {table.name: table.id_rows for table in schema.tables if table.ids == "vocabulary"}
    kinds = "vocabularies", "sightings", "counts"

    def wanted(path: tuple[str, ...]) -> bool:
        by_fold = path[0] == "counts" and counts.by_fold(path[1])
        return path[0] in kinds and (to_train or not (path[0] == "sightings" or by_fold))

    arrays = storage.read_arrays(checkpoint, wanted) if sizes or schema.counted else {}
    vocabularies, *others = ({p[1]: a for p, a in arrays.items() if p[0] == k} for k in kinds)
    for name, size in sizes.items():
        if name not in vocabularies or vocabularies[name].shape != (size,):
            raise Error(
                f"The checkpoint {checkpoint} lacks the vocabulary of table {name!r}. "
                "Restore it from a copy."
            )
    return Encoding(schema, vocabularies, *others)


def read_state(checkpoint: Path, spec: Spec) -> tuple[Spec, State]:
    """Reads only the arrays that `spec` needs, onto its mesh, as `snapshot.restore` does."""
    arrays = storage.read_arrays(checkpoint, snapshot.shapes(spec).__contains__)
    return snapshot.restore(spec, arrays, f"The checkpoint {checkpoint}")
