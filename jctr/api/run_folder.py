"""A run's folder: starting one, and deciding whether one can be resumed."""

import contextlib
import itertools
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from jctr._util import atomic
from jctr.api.config_files import to_yaml
from jctr.config import Config
from jctr.data.io.source import Source
from jctr.errors import Error, show
from jctr.serving.folder import is_export
from jctr.training.callbacks.history import EVENTS
from jctr.training.storage import checkpoints
from jctr.training.storage.checkpoints import Manifest

_MARK = "# The settings of a jctr run, with every default.\n"
_LOCK = ".jctr.lock"
TRIALS = "trials.json"
_FILES = "config.yaml", "history.jsonl", "metrics.json", "checkpoints", EVENTS
_MAY_DIFFER = (
    *("data.train", "data.valid", "data.test"),  # their contents are compared instead
    "data.libsvm",  # it follows from those contents
    *("train.epochs", "train.steps", "train.patience", "train.eval_every"),
    *("train.checkpoint_every", "train.kernels", "train.algorithm_search"),
    *("data.cache", "data.host_gib", "data.device_gib", "mesh", "output", "overwrite"),
)


def new_folder(model_name: str) -> Path:
    """Makes a folder under `runs/` that no other run has."""
    stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{model_name.rpartition(':')[2]}"
    folders = (Path("runs", f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
    while True:
        with atomic.writing(folder := next(folders)):
            try:
                folder.mkdir(parents=True)
            except FileExistsError:
                continue
        return folder


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keeps other runs out of a folder. The claim ends with the process, however that ends."""
    if folder.exists() and not folder.is_dir():
        raise Error(f"output is {folder}, which is a file. Name a folder.")
    made, lock = not folder.exists(), filelock.FileLock(folder / _LOCK, timeout=0)
    with atomic.writing(folder):
        try:
            lock.acquire()
        except filelock.Timeout:
            raise Error(
                f"Another run is writing to {folder}. Wait for it, or choose another output."
            ) from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            (folder / _LOCK).unlink()
        lock.release()
        if made and not any(folder.iterdir()):
            folder.rmdir()


def latest_checkpoint(folder: Path) -> Path | None:
    saved = checkpoints.steps(folder / "checkpoints")
    return folder / "checkpoints" / str(saved[-1]) if saved else None


def fingerprints(splits: Mapping[str, Source]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in sorted(splits.keys() - {"test"}):
        if name == "valid" and splits[name].files == splits["train"].files:
            found[name] = found["train"]
        else:
            found[name] = splits[name].fingerprint()
            found[f"{name}, whole"] = splits[name].whole_digest()
    return found


def resumable(folder: Path, overwrite: bool) -> Path | None:
    """The latest checkpoint, or None for a fresh start. This changes nothing."""
    if is_export(folder):
        raise Error(f"output is {folder}, which is an export. Choose another output.")
    settings = folder / "config.yaml"
    ours = settings.is_file() and settings.read_bytes().startswith(_MARK.encode())
    if not ours and (found := [name for name in _FILES if (folder / name).exists()]):
        raise Error(f"{folder} holds a {found[0]} that jctr didn't write. Choose another output.")
    return None if overwrite else latest_checkpoint(folder)


def check_resumable(
    folder: Path, manifest: Manifest, config: Config, fingerprints: Mapping[str, str]
) -> None:
    stored = Config.model_validate(manifest.config)  # fills in keys that are newer than the run
    found = [*differences(stored.model_dump(mode="json"), config.model_dump(mode="json"))]
    for split in sorted({"valid", *(key.removesuffix(", whole") for key in fingerprints)}):
        keys = {split, *manifest.fingerprints.keys() & {f"{split}, whole"}}  # version 1 lacks that
        if any(manifest.fingerprints.get(key) != fingerprints.get(key) for key in keys):
            name = f"data.{split}" if split in ("train", "valid") else f"the file of {split}"
            found.append(f"{name} has other contents")
    refuse(folder, found)


def refuse(folder: Path, differences: Sequence[str]) -> None:
    if differences:
        raise Error(
            f"{folder} holds a different run:\n  " + "\n  ".join(differences) + "\n"
            "Choose another output, or replace that run with overwrite=true."
        )


def begin(folder: Path, config: Config, *, fresh: bool, searched: bool = False) -> None:
    """Records the config. A fresh run first removes what jctr wrote there before."""
    with atomic.writing(folder):
        for name in ("metrics.json", "history.jsonl") if fresh else ("metrics.json",):
            (folder / name).unlink(missing_ok=True)
        if fresh and not searched and (folder / "config.yaml").exists():
            (folder / TRIALS).unlink(missing_ok=True)
    # The latest goes first, since it refers to the others.
    while fresh and (checkpoint := latest_checkpoint(folder)):
        atomic.remove(checkpoint)
    settings = config.model_dump(mode="json") | {"overwrite": False}
    atomic.write_text(folder / "config.yaml", _MARK + to_yaml(settings))


def write_metrics(folder: Path, metrics: Mapping[str, Any]) -> None:
    atomic.write_text(folder / "metrics.json", json.dumps(metrics, indent=2) + "\n")


def read_metrics(folder: Path) -> dict[str, Any]:
    """Nothing, if the run hasn't ended, or the model that they describe is gone."""
    latest = latest_checkpoint(folder)
    kept = latest and latest.with_name(str(checkpoints.read_manifest(latest).progress.kept_step))
    if not (kept and kept.exists()):
        return {}
    try:
        return dict(json.loads((path := folder / "metrics.json").read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError):
        raise Error(f"{path} is damaged. Remove it: the model doesn't need it.") from None


def differences(old: Any, new: Any, path: str = "") -> Iterator[str]:
    if path in _MAY_DIFFER or path.endswith((".placement", ".cache_rows")) or old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for at, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{path}[{at}]")
    else:
        yield f"{path} was {show(old)} and is now {show(new)}"
