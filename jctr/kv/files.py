"""A table on disk: as one file of our own, or as HierarchicalKV's three.

Both hold the same three headerless arrays of live entries. Ours is a zip archive of them, which
adds checksums, and a JSON member with everything else that the table needs in order to go on.
"""

import contextlib
import dataclasses
import functools
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO

import jax
import jax.numpy as jnp
import numpy as np

from jctr._util.atomic import atomic_file
from jctr._util.console import note
from jctr._util.paths import user_path
from jctr.errors import Error, show
from jctr.kv import words
from jctr.kv.index import Status
from jctr.kv.inserting import insert_or_assign
from jctr.kv.scanning import size_if
from jctr.kv.table import Table, create, set_global_epoch, size
from jctr.kv.wide import Wide

FORMAT = 1
_DOCUMENT = "table.json"
_CHUNK_BYTES = 64 << 20

PathLike = str | os.PathLike[str]


def save(table: Table, path: PathLike) -> int:
    """Writes the table to one file, whole or not at all, and returns the number of entries.

    >>> kv.save(table, "table.kv")
    3
    """
    document = {
        "format": FORMAT,
        "capacity": table.capacity,
        "dim": table.dim,
        "strategy": table.strategy,
        "dtype": table.values.dtype.name,
        "key_dtype": table.key_dtype.name,
        "clock": int(words.to_host(table.clock)),
        "epoch": int(table.epoch),
    }
    with atomic_file(user_path(path)) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document, indent=2))
        for name, array in _arrays(table).items():
            with archive.open(name, "w", force_zip64=True) as member:
                _write(table, array, member)
    return int(size(table))


def load(path: PathLike, *, capacity: int | None = None) -> Table:
    """The table that `save` wrote. It goes on to evict exactly what the saved one would.

    With another `capacity`, an entry that doesn't fit is an error.

    >>> kv.save(table, "table.kv"), kv.load("table.kv", capacity=256).capacity
    (3, 256)
    """
    path = user_path(path)
    with _reading(path), zipfile.ZipFile(path) as archive, contextlib.ExitStack() as stack:
        saved = json.loads(archive.read(_DOCUMENT))
        if saved["format"] != FORMAT:
            raise Error(
                f"{path} is a table in format {show(saved['format'])}, and this jctr reads format "
                f"{FORMAT}. Upgrade jctr."
            )
        options = {name: saved[name] for name in ("dim", "strategy", "dtype", "key_dtype")}
        table = create(saved["capacity"] if capacity is None else capacity, **options)
        sizes = {name: archive.getinfo(name).file_size for name in _arrays(table)}
        members = {name: stack.enter_context(archive.open(name)) for name in sizes}
        table = set_global_epoch(_merge(table, members, sizes, path), saved["epoch"])
        clock = words.from_host(np.array(saved["clock"], np.uint64))
    return dataclasses.replace(table, clock=jnp.asarray(clock))


def save_hkv(table: Table, prefix: PathLike) -> int:
    """Writes HierarchicalKV's `prefix.keys`, `.values` and `.scores`, and returns their count.

    >>> kv.save_hkv(table, "table")
    3
    """
    with contextlib.ExitStack() as stack:  # no file is replaced until all are written
        for name, array in _arrays(table).items():
            temporary = stack.enter_context(atomic_file(user_path(f"{prefix}.{name}")))
            with temporary.open("wb") as file:
                _write(table, array, file)
    if reserved := int(size_if(table, lambda key, *_: key.astype(jnp.int64) >> 2 == -1)):
        note(
            f"{prefix}.keys holds {reserved} of the keys -4 to -1. HierarchicalKV reserves those "
            "by default, and will skip them."
        )
    return int(size(table))


def load_hkv(table: Table, prefix: PathLike) -> Table:
    """`table` with the entries of HierarchicalKV's three files merged in, scores and all.

    The files don't say their dim or dtype, so the table's are assumed. If an entry of either would
    be lost for want of room, that is an error.

    >>> kv.save_hkv(table, "table"), int(kv.size(kv.load_hkv(kv.create(128, 1), "table")))
    (3, 3)
    """
    with _reading(prefix), contextlib.ExitStack() as stack:
        paths = {name: user_path(f"{prefix}.{name}") for name in _arrays(table)}
        files = {name: stack.enter_context(path.open("rb")) for name, path in paths.items()}
        sizes = {name: path.stat().st_size for name, path in paths.items()}
        return _merge(jax.tree.map(jnp.copy, table), files, sizes, prefix)


def _arrays(table: Table) -> dict[str, jax.Array]:
    return {"keys": table.index.keys, "values": table.values, "scores": table.index.scores}


def _row_bytes(array: jax.Array) -> int:
    return array.shape[1] * array.dtype.itemsize


def _chunk_rows(table: Table) -> int:
    return max(_CHUNK_BYTES // sum(map(_row_bytes, _arrays(table).values())), 1)


def _write(table: Table, array: jax.Array, file: IO[bytes]) -> None:
    occupied, rows = np.asarray(table.index.occupied), _chunk_rows(table)
    for start in range(0, table.capacity, rows):
        chunk = jax.lax.dynamic_slice_in_dim(array, start, min(rows, table.capacity - start))
        file.write(np.asarray(chunk)[occupied[start : start + rows]].tobytes())


def _merge(
    table: Table, files: Mapping[str, IO[bytes]], sizes: Mapping[str, int], source: PathLike
) -> Table:
    """Inserts the files' entries in chunks, using up `table`."""
    widths = {name: _row_bytes(array) for name, array in _arrays(table).items()}
    count, rows, dtype = sizes["keys"] // 8, _chunk_rows(table), table.values.dtype
    if any(sizes[name] != count * width for name, width in widths.items()):
        found = ", ".join(f"{name} has {sizes[name]:,} bytes" for name in widths)
        raise Error(
            f"The lengths of {source} disagree: {found}. With dim {table.dim} and {dtype}, an "
            f"entry takes 8, {widths['values']} and 8. Check dim and dtype, and that the three "
            "are whole and come from one save."
        )
    for _ in range(0, count, rows):
        chunk = {name: files[name].read(rows * width) for name, width in widths.items()}
        keys, scores = (np.frombuffer(chunk[name], np.uint32) for name in ("keys", "scores"))
        values = np.frombuffer(chunk["values"], dtype).reshape(-1, table.dim)
        table, lost = _insert(table, keys.reshape(-1, 2), values, scores.reshape(-1, 2))
        if lost:
            raise Error(
                f"The {count:,} entries of {source} don't all fit in {table.capacity:,} slots: a "
                "bucket is full. Use a larger capacity; twice the number of entries is ample."
            )
    return table


@functools.partial(jax.jit, donate_argnums=0)
def _insert(
    table: Table, keys: jax.Array, values: jax.Array, scores: jax.Array
) -> tuple[Table, jax.Array]:
    own_keys, own_scores = (Wide(pairs, np.dtype(np.uint64)) for pairs in (keys, scores))
    table, status = insert_or_assign(
        table, own_keys, values, own_scores, ignore_evict_strategy=True
    )
    return table, ((status != Status.HIT) & (status != Status.INSERTED)).any()


@contextlib.contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        name, reason = error.filename or path, error.strerror or error
        raise Error(f"{name} can't be read: {reason}. Check the path.") from None
    except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise Error(
            f"{path} is damaged, or wasn't written by kv.save: {error}. Restore it from a copy. "
            "For HierarchicalKV's files, use kv.load_hkv."
        ) from None
