"""Named arrays and a JSON document on disk. This is the only use of Orbax."""

import contextlib
import importlib
import json
import logging
import os
import re
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import jax
import numpy as np
from jax import tree

from jctr._util import threads
from jctr._util.atomic import writing
from jctr.errors import Error

Arrays = Mapping[tuple[str, ...], np.ndarray]
"""Arrays by their path in a tree."""

_CHUNK_BYTES = 256 << 20


def import_soon() -> None:
    """Has Orbax imported on another thread, while the caller waits for something else."""
    threads.in_background(importlib.import_module, "orbax.checkpoint")


def save(folder: Path, arrays: Arrays, document: Mapping[str, Any]) -> None:
    """Writes an Orbax step, whose number is the folder's name, with a tree and a JSON item.

    What earlier saves beside it left unfinished is removed.
    """
    import orbax.checkpoint as ocp  # takes a second or two, so only once it's needed

    nested: dict[str, Any] = {}
    for path, array in arrays.items():
        if array.size:
            *parents, leaf = map(_escaped, path)
            node = nested
            for parent in parents:
                node = node.setdefault(parent, {})
            node[leaf] = array
    # Orbax refuses an array with no elements.
    empty = [[path, a.shape, str(a.dtype)] for path, a in arrays.items() if not a.size]
    document = {**document, "empty_arrays": empty, "checksums": _checksums(arrays)}
    chunked = tree.map(lambda _: ocp.SaveArgs(chunk_byte_size=_CHUNK_BYTES), nested)
    items = ocp.args.Composite(
        arrays=ocp.args.PyTreeSave(nested, save_args=chunked),
        document=ocp.args.JsonSave(document | {"checksum": _own_checksum(document)}),
    )
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            with _manager(folder) as manager:
                manager.save(int(folder.name), args=items, force=True)
        except ValueError as error:  # how TensorStore reports a failed write
            code = re.search(r"os_error_code='(\d+)'", str(error))
            raise OSError(os.strerror(int(code[1])) if code else _first_line(error)) from None
        finally:
            for unfinished in folder.parent.glob("*.orbax-checkpoint-tmp*"):
                shutil.rmtree(unfinished, ignore_errors=True)
        for mark in folder.rglob("commit_success.txt"):
            mark.write_text("")  # it holds the path, which whoever gets a copy needn't see


def read_document(folder: Path) -> dict[str, Any]:
    with _reading(folder):
        return dict(json.loads((folder / "document" / "metadata").read_text(encoding="utf-8")))


def check_document(folder: Path, document: Mapping[str, Any]) -> None:
    """Apart from reading, so that a caller can first refuse a newer format by name."""
    with _reading(folder):
        if document["checksum"] != _own_checksum(document):
            raise ValueError("its document is not as it was written")


def read_arrays(folder: Path, wanted: Callable[[tuple[str, ...]], bool]) -> Arrays:
    """Those of a checkpoint's arrays whose paths are `wanted`."""
    import orbax.checkpoint as ocp

    def names(path: tuple[Any, ...]) -> tuple[str, ...]:
        return tuple(unquote(entry.key) for entry in path)

    check_document(folder, document := read_document(folder))
    with _reading(folder), _manager(folder) as manager:
        stored = manager.item_metadata(int(folder.name))["arrays"].tree
        chosen = tree.map_with_path(lambda p, _: 0 if wanted(names(p)) else ocp.PLACEHOLDER, stored)
        options = tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), stored)
        items = ocp.args.Composite(arrays=ocp.args.PyTreeRestore(chosen, restore_args=options))
        restored = manager.restore(int(folder.name), args=items)["arrays"]
        arrays = {
            tuple(path): np.zeros(shape, kind) for path, shape, kind in document["empty_arrays"]
        }
        arrays |= {names(path): array for path, array in tree.leaves_with_path(restored)}
        arrays = {path: np.asarray(array) for path, array in arrays.items() if wanted(path)}
        for name, checksum in _checksums(arrays).items():
            if checksum != document["checksums"][name]:
                raise ValueError(f"{name} is not as it was written")
    return arrays


def quieten() -> None:
    """Stops Orbax's threads printing a traceback each for a failure that is reported anyway.

    This holds for the process.
    """
    for name in "absl", "asyncio", "concurrent.futures":
        logging.getLogger(name).setLevel(logging.CRITICAL)

    def unless_a_late_write(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = unless_a_late_write


def _checksums(arrays: Arrays) -> dict[str, int]:
    """Orbax checks none of an array's bytes, so a changed bit would load."""
    listed = list(arrays.values())

    def checksum(at: int) -> int:
        return zlib.crc32(np.ascontiguousarray(listed[at]).reshape(-1).view(np.uint8).data)

    found = threads.map_parallel(checksum, range(len(listed)))
    return dict(zip(map("/".join, arrays), found, strict=True))


def _own_checksum(document: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps({**document, "checksum": None}).encode())


def _manager(folder: Path) -> Any:
    """A manager for this process alone: it is given whole arrays, so it waits for no other."""
    import orbax.checkpoint as ocp

    process = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=process, active_processes={process}, barrier_sync_key_prefix=f"jctr{process}"
    )
    registry = ocp.handlers.DefaultCheckpointHandlerRegistry()
    # Weights hardly compress, and trying would take longer than writing them.
    arrays = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
    registry.add("arrays", ocp.args.PyTreeSave, arrays)
    registry.add("arrays", ocp.args.PyTreeRestore, arrays)
    document = ocp.JsonCheckpointHandler(multiprocessing_options=alone)
    registry.add("document", ocp.args.JsonSave, document)
    registry.add("document", ocp.args.JsonRestore, document)
    options = ocp.CheckpointManagerOptions(
        create=False, enable_async_checkpointing=False, multiprocessing_options=alone
    )
    return ocp.CheckpointManager(
        folder.parent.resolve(), options=options, handler_registry=registry
    )


@contextlib.contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax raises a bare Exception for some kinds of damage
        raise Error(
            f"The checkpoint {folder} is damaged: {_first_line(error)}. Restore it from a copy, "
            "or remove it to fall back on the run's other checkpoint, if it has one."
        ) from None


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200].rstrip(".")


def _escaped(name: str) -> str:
    """Orbax joins keys with dots into file names, and a column's name may hold anything."""
    return quote(name, safe="").replace(".", "%2E")
