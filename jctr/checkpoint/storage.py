"""Named arrays and a JSON document on disk. This is the only use of Orbax.

A folder is an Orbax step. Arrays that come as `Rows` lie in a file `rows.N` for each process, and
the document lists their chunks.
"""

import contextlib
import functools
import importlib
import itertools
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
from jctr.checkpoint import row_files
from jctr.checkpoint.row_files import Damaged
from jctr.checkpoint.rows import Rows
from jctr.errors import Error

Arrays = Mapping[tuple[str, ...], Any]
"""NumPy arrays and `Rows`, by their path in a tree."""

_CHUNK_BYTES = 256 << 20
_DRAFT, _ROWS = ".draft", "rows"
_WAIT_MILLISECONDS = 24 * 3600 * 1000
"""A process that dies ends the wait, so this need only outlast the slowest disk."""
_barriers = itertools.count()


def import_soon() -> None:
    """Has Orbax imported on another thread, while the caller waits for something else."""
    threads.in_background(importlib.import_module, "orbax.checkpoint")


def save(
    folder: Path, arrays: Arrays, document: Mapping[str, Any], *, together: bool = False
) -> None:
    """Writes a folder, whose name is a number, and which appears only once it is whole.

    `together`, every process calls this with its own chunks, and the first writes all else.
    """
    draft, processes = folder.with_name(_DRAFT), jax.process_count() if together else 1
    process = jax.process_index() if together else 0
    wait = _wait_for_all if processes > 1 else lambda: None
    tables = {path: array for path, array in arrays.items() if isinstance(array, Rows)}
    with writing(folder):
        try:
            if process == 0:
                shutil.rmtree(draft, ignore_errors=True)  # of a save that was killed
                draft.mkdir(parents=True)
            wait()
            if not draft.exists():
                raise Error(f"Process {process} doesn't see {folder.parent}. Use a shared folder.")
            entries = row_files.write(draft / f"{_ROWS}.{process}", tables)
            (draft / f"{process}.json").write_text(json.dumps(entries))
            wait()
            if process == 0:
                listed = [json.loads((draft / f"{n}.json").read_text()) for n in range(processes)]
                others = {path: array for path, array in arrays.items() if path not in tables}
                step = draft / folder.name
                _save_step(step, others, {**document, _ROWS: row_files.merged(listed)})
                for file in list(draft.glob(f"{_ROWS}.*")):
                    file.rename(step / file.name)
                step.rename(folder)
            wait()
        finally:
            if process == 0:
                shutil.rmtree(draft, ignore_errors=True)


def _wait_for_all() -> None:
    """Without the devices, so that training can go on meanwhile."""
    import orbax.checkpoint as ocp

    barrier = ocp.multihost.get_barrier_sync_fn()
    barrier(key=f"jctr_save_{next(_barriers)}", timeout_ms=_WAIT_MILLISECONDS)


def _save_step(folder: Path, arrays: Arrays, document: Mapping[str, Any]) -> None:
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
    try:
        with _manager(folder) as manager:
            manager.save(int(folder.name), args=items, force=True)
    except ValueError as error:  # how TensorStore reports a failed write
        code = re.search(r"os_error_code='(\d+)'", str(error))
        raise OSError(os.strerror(int(code[1])) if code else _first_line(error)) from None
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


def read_arrays(
    folder: Path, wanted: Callable[[tuple[str, ...]], bool], damaged: Damaged | None = None
) -> Arrays:
    """Those of a checkpoint's arrays whose paths are `wanted`. `Rows` are read when they are used,
    and `damaged` words what is then found wrong with them."""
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
    damaged = damaged or functools.partial(_damaged, folder)
    entries = {tuple(entry["path"]): entry for entry in document.get(_ROWS, ())}
    return arrays | {
        path: row_files.opened(folder, entry, damaged)
        for path, entry in entries.items()
        if wanted(path)
    }


def map_rows(folder: Path) -> Arrays:
    """The `Rows` that one process saved in order, as views of their file."""
    with _reading(folder):
        return row_files.mapped(folder, read_document(folder).get(_ROWS, ()))


def checksums(folder: Path) -> dict[str, int]:
    """By name, what stands for each array's contents."""
    document = read_document(folder)
    tables = {"/".join(entry["path"]): _own_checksum(entry) for entry in document.get(_ROWS, ())}
    return document["checksums"] | tables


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

    def checksum(array: np.ndarray) -> int:
        return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    found = threads.map_parallel(checksum, list(arrays.values()))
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
        raise _damaged(folder, _first_line(error)) from None


def _damaged(folder: Path, finding: str) -> Error:
    return Error(
        f"The checkpoint {folder} is damaged: {finding}. Restore it from a copy, or remove it to "
        "fall back on the run's other checkpoint, if it has one."
    )


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200].rstrip(".")


def _escaped(name: str) -> str:
    """Orbax joins keys with dots into file names, and a column's name may hold anything."""
    return quote(name, safe="").replace(".", "%2E")
