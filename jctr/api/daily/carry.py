"""Carries what an earlier run learned into a new one, and reports what it couldn't."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jctr._util.console import note
from jctr.api.daily import warm_start
from jctr.checkpoint import storage
from jctr.checkpoint.rows import Rows
from jctr.checkpoint.storage import Arrays
from jctr.config import Config
from jctr.data.features.encoding import Encoding
from jctr.data.features.schema import IdSpace, Schema
from jctr.embedding.dynamic.directory import MAX_LOAD
from jctr.embedding.optimizers import DECAYED_AT
from jctr.training.state import Spec, State
from jctr.training.storage import checkpoints, snapshot
from jctr.training.storage.snapshot import Snapshot

Numbering = np.ndarray
"""For each row of an old table, the row of the new one that stands for the same id, or -1."""

_LEARNED = "params", "average", "collections", "optimizer"
_CARRIED = "step", *_LEARNED, "loss_scale", "ids"


def carry(config: Config, spec: Spec, fresh: State, encoding: Encoding) -> tuple[Spec, State]:
    """The `fresh` state, which is donated, with all that still fits of the earlier run's best."""
    checkpoint = warm_start.shipped(config)
    old = dict(storage.read_arrays(checkpoint, lambda _: True))
    arrays = snapshot.without_rows(spec, fresh)
    earlier, schema = checkpoints.read_manifest(checkpoint).encoding, encoding.schema
    successors = _successors(_inputs(earlier, old), _inputs(schema, arrays))
    if successors is None:
        old = {path: array for path, array in old.items() if path[0] not in _LEARNED}
    # It is the average that scored.
    old |= {("params", *path[1:]): array for path, array in old.items() if path[0] == "average"}
    afresh = [*_carry_dense(old, arrays)]
    params = (path for path in arrays if path[0] == "params")
    if spec.prior and _same_labels(earlier, schema) and all(_fits(p, old, arrays) for p in params):
        sampling = (
            warm_start.config_of(checkpoint).data.negative_sampling / config.data.negative_sampling
        )
        zeros = np.zeros_like(arrays["calibration", "base"])
        base = np.array(old.get(("calibration", "base"), zeros), np.float32)
        base.flat[0] += math.log(sampling)
        arrays["calibration", "base"] = base
        scale = old.get(("calibration", "scale"), zeros + 1)
        arrays["calibration", "earlier_scale"] = np.array(scale, np.float32)
    for table in schema.tables:
        afresh += _carry_table(table, earlier, encoding, old, arrays)
    for name, space in spec.layout.key_spaces.items():
        room = max(space.slots, len(arrays["keys", name, "keys"]) / MAX_LOAD)
        arrays["keys", name, "slots"] = np.array(int(room))
    note(f"Going on from step {int(old['step',]):,} of {config.train.warm_start}.")
    if listed := "; ".join(dict.fromkeys(afresh)):
        note(f"These don't fit the earlier run, and start afresh: {listed}.")
    for column, predecessor in (successors or {}).items():
        note(f"Column {column!r} takes the place of {predecessor!r}, and its dense weights.")
    if left := [t.name for t in earlier.tables if t.name not in {t.name for t in schema.tables}]:
        note(f"These tables of the earlier run are left behind: {', '.join(left)}.")
    return snapshot.restore(spec, arrays, f"The checkpoint {checkpoint}", onto=fresh.tables)


def _same_labels(earlier: Schema, schema: Schema) -> bool:
    """Whether the outputs mean what they did. A model's only label may be renamed."""
    old, new = (
        [(len(own) > 1 and t.name, t.task, t.given) for t in own]
        for own in (earlier.labels, schema.labels)
    )
    return old == new


def _inputs(schema: Schema, arrays: Arrays) -> list[list[str]]:
    """The column behind each place, in each way that models lay their inputs side by side."""
    numbers = schema.dense_names
    tables = (
        (f.name, arrays.get(("tables", "embedding", f.table, "weights"))) for f in schema.fields
    )
    vectors = [name for name, rows in tables if rows is not None for _ in range(rows.shape[1])]
    return [numbers, [f.name for f in schema.fields], vectors, numbers + vectors, vectors + numbers]


def _successors(before: list[list[str]], now: list[list[str]]) -> dict[str, str] | None:
    """The new columns that weights of unchanged shape now read, each with the one it replaces.

    None if such weights would read an old column in another's place.
    """
    found: dict[str, str] = {}
    for old, new in zip(before, now, strict=True):
        changed = {n: o for n, o in zip(new, old, strict=False) if n != o and len(old) == len(new)}
        if changed.keys() & set(old) or set(changed.values()) & set(new):
            return None
        found |= changed
    return found


def _fits(path: tuple[str, ...], old: Arrays, new: Snapshot) -> bool:
    return path in old and old[path].shape == new[path].shape


def _carry_dense(old: Arrays, new: Snapshot) -> Iterator[str]:
    for path in (path for path in new if path[0] in _CARRIED):
        if _fits(path, old, new):
            new[path] = old[path]
        elif path[0] == "average":  # it comes after the weights, which it starts from
            new[path] = new["params", *path[1:]]
        elif path[0] == "params":
            yield f"the weights {'/'.join(path[1:])}"
        elif path == ("ids", "sketch") and new[path].size:
            yield "the counts of ids that have no row yet"
        elif path[0] == "optimizer" and path not in old:
            yield "some of the dense optimizer's state"


def _carry_table(
    table: IdSpace, earlier: Schema, encoding: Encoding, old: Arrays, new: Snapshot
) -> Iterator[str]:
    schema = encoding.schema
    before = next((each for each in earlier.tables if each.name == table.name), None)
    paths = [path for path in new if path[0] == "tables" and path[2] == table.name]
    fitting = {p for p in paths if p in old and old[p].shape[1] == new[p].shape[1]}
    if before is None or before.ids != table.ids:
        ids = None
    elif table.ids == "dynamic":
        usable = all(path in fitting for path in paths if path[3] == "weights")
        ids = _take_over_keys(before, table, paths, old, new) if usable else None
    else:
        ids = _same_ids(before, table, earlier, encoding, old)
    if before is None or ids is None:
        yield f"table {table.name!r}"
        return
    if (lost := int((ids[0][: before.id_rows] < 0).sum())) > 0:
        yield f"{lost:,} ids of table {table.name!r}, which has no room for them"
    sources, targets = _same_reserved(table, earlier, schema)
    ids[0][sources] = targets
    rare_rows = [field.rare_row for field in earlier.fields if field.table == table.name]
    for path in paths:
        # State that only shares a name, as Adagrad's and Adam's squares do, isn't carried.
        then, now = (
            {p for p in each if p[:3] == path[:3] and p[3] != DECAYED_AT} for each in (old, paths)
        )
        alike = then == now
        given = table.pretrained and path[1] == "embedding"
        if path in fitting and (alike or path[3] == "weights"):
            rows, count = Rows.of(old[path]), len(new[path])
            moved = (rows.renumbered(numbering, count).chunks for numbering in ids)
            new[path] = new[path].with_chunks(itertools.chain.from_iterable(moved))
            if path[3] == "weights" and table.ids == "vocabulary" and rare_rows and not given:
                rare = rows[np.array(rare_rows[:1])]
                new[path] = _with_new_ids(new[path], table.id_rows, ids[0], rare)
        elif path[3] != DECAYED_AT:
            what = "rows" if path[3] == "weights" else "optimizer state"
            yield f"the {path[1]} {what} of table {table.name!r}"


def _with_new_ids(rows: Rows, ids: int, carried: Numbering, rare: np.ndarray) -> Rows:
    """They start from the rare row, which is how they have scored."""
    fresh = np.setdiff1d(np.arange(ids), carried[carried >= 0], assume_unique=True)
    return rows.with_rows(fresh, np.broadcast_to(rare, (len(fresh), rare.size)).__getitem__)


def _numbering(before: IdSpace, sources: Any, targets: np.ndarray) -> Numbering:
    found = np.full(before.rows, -1, np.int32)
    found[sources] = targets
    return found


def _take_over_keys(
    before: IdSpace, table: IdSpace, paths: list[tuple[str, ...]], old: Arrays, new: Snapshot
) -> list[Numbering]:
    """Gives an empty dynamic table the old one's keys, and a blank row for each."""
    count = len(old["keys", table.name, "keys"])
    new |= {path: array for path, array in old.items() if path[:2] == ("keys", table.name)}
    for path in paths:
        new[path] = dataclasses.replace(new[path], shape=(table.rows + count, new[path].shape[1]))
    return [np.concatenate([np.full(before.rows, -1), table.rows + np.arange(count)])]


def _same_ids(
    before: IdSpace, table: IdSpace, earlier: Schema, encoding: Encoding, old: Arrays
) -> list[Numbering] | None:
    """One, or several where an old row becomes several new ones."""
    schema = encoding.schema
    made_from = {
        (c.name, c.part) for f in schema.fields if f.table == table.name for c in f.columns
    }
    edges = [
        [n.edges for n in each.numbers if (n.column.name, n.column.part) in made_from]
        for each in (earlier, schema)
    ]
    if edges[0] != edges[1]:
        return None
    if table.ids == "vocabulary":
        keys = old["vocabularies", table.name], encoding.vocabularies[table.name]
        _, *pairs = np.intersect1d(*keys, assume_unique=True, return_indices=True)
        return [_numbering(before, *pairs)]
    rows = np.arange(before.id_rows, dtype=np.int32)
    if table.ids == "hash":  # with a multiple of the buckets, each old one is split among new ones
        starts = range(0, table.id_rows, before.id_rows)
        whole = table.id_rows % before.id_rows == 0
        return [_numbering(before, rows, start + rows) for start in starts] if whole else None
    targets = np.arange(before.id_rows) + (before.first_id - table.first_id)
    shared = (targets >= 0) & (targets < table.id_rows)
    return [_numbering(before, rows[shared], targets[shared])]


def _same_reserved(table: IdSpace, earlier: Schema, schema: Schema) -> np.ndarray:
    """Each field's missing and rare rows in the old table, above those in the new."""
    before = {field.name: field for field in earlier.fields if field.table == table.name}
    pairs = [
        (getattr(before[field.name], row), getattr(field, row))
        for field in schema.fields
        for row in ("missing_row", "rare_row")
        if field.table == table.name and field.name in before and getattr(field, row) is not None
    ]
    return np.array(pairs, int).reshape(-1, 2).T
