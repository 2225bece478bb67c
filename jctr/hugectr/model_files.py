"""Moves a model between HugeCTR's files and a snapshot of its state."""

import collections
import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from flax import traverse_util

from jctr._util.console import is_primary
from jctr.checkpoint.rows import Rows, listed
from jctr.checkpoint.storage import Arrays
from jctr.embedding.dynamic.host_keys import Keyed
from jctr.errors import Error
from jctr.hugectr import dense_file, sparse_file, translation
from jctr.hugectr.config import Config, Embedding
from jctr.hugectr.sparse_file import RecordLayout, Records
from jctr.training.storage import snapshot
from jctr.training.storage.snapshot import Snapshot


def write(config: Config, arrays: Arrays, label: int) -> None:
    """Writes the dense file, and a sparse file for each embedding. Every process must call this."""
    if not is_primary():
        for embedding in config.embeddings:
            collections.deque(_records(config, embedding, arrays), 0)
        return
    prefix = config.solver.snapshot_prefix
    dense = {p: array for p, array in arrays.items() if p[0] in ("params", "collections")}
    tree = traverse_util.unflatten_dict(dense)
    variables = {"params": tree.get("params", {}), **tree.get("collections", {})}
    dense_file.write(dense_file.name(prefix, label), config.graph(), variables)
    for at, embedding in enumerate(config.embeddings):
        path, layout = sparse_file.name(prefix, at, label), RecordLayout.of(config, embedding)
        sparse_file.write(path, layout, _records(config, embedding, arrays))


def read_dense(config: Config, path: Path) -> Snapshot:
    graph = config.graph()
    variables = dense_file.read(path, graph, graph.check(config.solver.batchsize))
    tree = {"params": variables.pop("params"), "collections": variables}
    return dict(traverse_util.flatten_dict(tree))


def read_sparse(config: Config, embedding: Embedding, path: Path, fresh: Arrays) -> Snapshot:
    """The arrays that a file changes, of a `fresh` snapshot without rows."""
    rows = sparse_file.read(path, RecordLayout.of(config, embedding))
    keys, first = np.unique(rows.keys.astype(np.int64), return_index=True)
    record = rows.keys.strides[0]
    if len(keys) < len(rows.keys):
        again = np.setdiff1d(np.arange(len(rows.keys)), first)[0]
        raise Error(
            f"{path}, offset {again * record}: the key {rows.keys[again]} comes a second time. An "
            "embedding has one row for a key, whatever its slot, so give each slot its own keys."
        )
    if not embedding.slot_sizes:
        if len(keys) > (capacity := config.capacity(embedding)):
            raise Error(
                f"{path} has {len(keys):,} keys, and embedding {embedding.top!r} may hold "
                f"{capacity:,}. Raise its max_vocabulary_size_per_gpu."
            )
        return _into_dynamic(embedding.top, keys, first, rows, fresh)
    total = sum(embedding.slot_sizes)
    if (stray := (keys < 0) | (keys >= total)).any():
        raise Error(
            f"{path}, offset {first[stray][0] * record}: the key is {keys[stray][0]}, but the "
            f"slot_size_array of {embedding.top!r} ends at {total:,}. Use the config that "
            "it was written under."
        )
    starts, changes = translation.first_keys(embedding), Snapshot()
    bounds = np.searchsorted(keys, [*starts, total])
    for slot, field in enumerate(config.fields(embedding)):
        own = slice(bounds[slot], bounds[slot + 1])
        place = "tables", "embedding", field, "weights"
        changes[place] = _with_records(fresh[place], keys[own] - starts[slot], rows, first[own])
    return changes


def _with_records(table: Rows, numbers: np.ndarray, rows: Records, places: np.ndarray) -> Rows:
    return table.with_rows(numbers, lambda cut: rows.values[places[cut]])


def _into_dynamic(
    table: str, keys: np.ndarray, first: np.ndarray, rows: Records, fresh: Arrays
) -> Snapshot:
    zeros = np.zeros(len(keys), np.int32)
    slots = zeros if rows.slots is None else rows.slots[first].astype(np.int32)
    keyed = Keyed(keys, zeros.astype(np.uint64), zeros, slots)
    changes: Snapshot = {("keys", table, name): array for name, array in keyed._asdict().items()}
    for path, reserved in fresh.items():
        if path[:3] == ("tables", "embedding", table):
            count, width = reserved.shape
            changes[path] = dataclasses.replace(reserved, shape=(count + len(keys), width))
            if path[3] == "weights":
                numbers = count + np.arange(len(keys))
                changes[path] = _with_records(changes[path], numbers, rows, first)
    return changes


def _records(config: Config, embedding: Embedding, arrays: Arrays) -> Iterator[Records]:
    def chunks(table: str, low: int, high: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Of the rows in that range, numbered from its start."""
        for chunk in arrays["tables", "embedding", table, "weights"].chunks:
            numbers = listed(chunk.numbers)
            within = (numbers >= low) & (numbers < high)
            yield numbers[within] - low, chunk.read()[within]

    if not embedding.slot_sizes:
        keyed = snapshot.keys_of(arrays, embedding.top)
        total = len(arrays["tables", "embedding", embedding.top, "weights"])
        for own, values in chunks(embedding.top, total - len(keyed.keys), total):
            yield Records(keyed.keys[own], keyed.origins[own], values)
        return
    starts = translation.first_keys(embedding)
    for slot, field in enumerate(config.fields(embedding)):
        for own, values in chunks(field, 0, embedding.slot_sizes[slot]):
            yield Records(starts[slot] + own, np.full(len(own), slot), values)
