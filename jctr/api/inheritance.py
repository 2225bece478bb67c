"""Fills in what a config leaves unsaid from the run that it resumes, or that it starts from."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jctr._util.overrides import spelt_out
from jctr._util.paths import user_path
from jctr.api import config_files, own_models, run_folder
from jctr.api.config_files import ConfigLike
from jctr.api.daily import warm_start
from jctr.config import Config
from jctr.training.storage import checkpoints

Tree = dict[str, Any]

_OF_THE_CALL = (
    *("mesh", "output", "overwrite"),
    *("data.test", "data.cache", "data.host_gib", "data.device_gib"),
)
_OF_THE_DAY = (
    "data.train",
    "data.valid",
    "data.synthetic",
    "data.sort",
    "data.raw.samples",
    "embedding.decay",
    "embedding.rate_scale",
)
_INPUTS = "dense", "categorical", "times"
_ROLES = *_INPUTS, "ignore", "weight", "label"


def settled(
    config: ConfigLike,
    overrides: Mapping[str, Any] | None = None,
    given: Mapping[str, Any] | None = None,
    *,
    resuming: bool = False,
    has_model: bool = False,
) -> Config:
    """The checked config. `given` has the splits that were passed as arguments."""
    changes = {**(overrides or {}), **_paths(given or {})}
    # An override may reach into a list of columns that only the stored run has.
    late = {key: changes.pop(key) for key in list(changes) if key.startswith("features.")}
    tree, where = config_files.stated(config, changes)
    own = checkpoint_in_output(tree) if resuming else None
    if not (checkpoint := own or _checkpoint_of_warm_start(tree)):
        return config_files.checked(*config_files.stated(tree, late, where))
    stored = checkpoints.read_manifest(checkpoint).config
    if not has_model and "name" not in spelt_out(tree.get("model"), "model"):
        own_models.check(stored["model"]["name"], checkpoint.parents[1])
    for key in _OF_THE_CALL if own else (*_OF_THE_CALL, *_OF_THE_DAY):
        _remove(stored, key)

    def merged() -> Config:
        whole = _merged(stored, tree, "", resumed=bool(own))
        return config_files.checked(*config_files.stated(whole, late, where))

    found, before = merged(), _listed(stored["features"]["label"])
    tasks = [label.get("task", "binary") for label in before]
    if own:
        return found
    if tasks != [label.task for label in found.features.labels]:
        _remove(stored, "train.monitor")  # it was chosen for other labels
    if found.train.batch_size == "auto":
        _remove(stored, "embedding.accumulator_scale")  # which goes with the batch size
    return merged()


def checkpoint_in_output(tree: Tree) -> Path | None:
    """The one that a config resumes from, which its `output` and `overwrite` alone decide."""
    keys = {key: tree[key] for key in ("output", "overwrite") if key in tree}
    place = config_files.load_config({"features": {"label": "unread"}} | keys)
    return run_folder.resumable(Path(place.output), place.overwrite) if place.output else None


def _paths(given: Mapping[str, Any]) -> Tree:
    def is_path(data: Any) -> bool:
        items = data if isinstance(data, list | tuple) else [data]
        return bool(items) and all(isinstance(item, str | os.PathLike) for item in items)

    return {f"data.{n}": d if is_path(d) else None for n, d in given.items() if d is not None}


def _checkpoint_of_warm_start(tree: Tree) -> Path | None:
    train = spelt_out(tree.get("train"), "train")
    folder = train.get("warm_start") if isinstance(train, dict) else None
    named = isinstance(folder, str | int | os.PathLike)  # anything else is refused with the rest
    return warm_start.latest(user_path(str(folder))) if named else None


def _remove(tree: Tree, key: str) -> None:
    section, _, rest = key.partition(".")
    if rest:
        _remove(tree.get(section, {}), rest)
    else:
        tree.pop(section, None)


def _merged(stored: Any, given: Any, path: str, *, resumed: bool) -> Any:
    if resumed and isinstance(given, str) and given == "auto" and _is_resolved(path):
        return stored
    if path in [f"features.{role}" for role in _INPUTS] and stored and given is not None:
        earlier = {column["name"]: column for column in stored}
        columns = (spelt_out(column, "") for column in _listed(given))
        return [earlier.get(_name(c), {}) | c if isinstance(c, dict) else c for c in columns]
    if path == "features.label" and given and list in (type(stored), type(given)):
        return _merged(_listed(stored), given, "features.dense", resumed=resumed)  # as any columns
    if not isinstance(stored, dict) or given is None:
        return given
    if not isinstance(section := spelt_out(given, path.rpartition(".")[2]), dict):
        return given
    if section.get("name", stored.get("name")) != stored.get("name"):
        return given  # another model, optimizer or label, which takes none of this one's options
    if path == "train" and "epochs" in section:
        stored = stored | {"steps": None}  # which would overrule them
    if path == "features":
        stored = _without_columns(stored, section)
    return stored | {
        key: _merged(stored.get(key), value, f"{path}.{key}".lstrip("."), resumed=resumed)
        for key, value in section.items()
    }


def _is_resolved(path: str) -> bool:
    return path.startswith(("train.", "precision.", "embedding.", "features.counts"))


def _without_columns(stored: Tree, given: Tree) -> Tree:
    """The stored `features`, less the columns to which `given` gives another role."""
    taken = {_name(column) for role in _ROLES for column in _listed(given.get(role) or ())}
    return stored | {
        role: [column for column in stored[role] if _name(column) not in taken]
        for role in (*_INPUTS, "ignore")
        if stored.get(role) and role not in given
    }


def _listed(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


def _name(column: Any) -> str:
    column = spelt_out(column, "")
    return str(column.get("name") if isinstance(column, dict) else None)
