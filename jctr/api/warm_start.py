"""Carries what an earlier run learned into a new one, and reports what it couldn't."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jctr._util.console import note
from jctr.api import run_folder
from jctr.checkpoint import storage
from jctr.checkpoint.storage import Arrays
from jctr.config import Config
from jctr.data.features.encoding import Encoding
from jctr.data.features.schema import IdSpace, Schema
from jctr.embedding.dynamic.directory import MAX_LOAD
from jctr.errors import Error
from jctr.training import growth
from jctr.training.state import Spec, State
from jctr.training.storage import checkpoints, snapshot
from jctr.training.storage.snapshot import Snapshot

Pairs = np.ndarray
"""Some rows of an old table, above the rows of the new one that stand for the same ids."""

_LEARNED = "params", "average", "collections", "optimizer"
_CARRIED = "step", *_LEARNED, "loss_scale", "ids"


def aligned(config: Config) -> Config:
    """`config` with its columns in the earlier run's order, or with that run's if it lists none."""
    output = Path(config.output).resolve() if config.output else None
    if output == Path(str(config.train.warm_start)).resolve():
        raise Error(
            f"train.warm_start and output are both {output}. Give the new run a new folder."
        )
    # Once a run has a checkpoint of its own, it no longer needs the earlier one.
    own = run_folder.latest_checkpoint(output) if output and not config.overwrite else None
    old, new = _earlier(own or _last_checkpoint(config)).features, config.features
    changes: dict[str, Any] = {"dense": old.dense, "categorical": old.categorical}
    if new.dense is not None or new.categorical is not None:
        kinds = "dense", "categorical", "crosses"
        changes = {kind: _in_order(getattr(new, kind), getattr(old, kind)) for kind in kinds}
    return config.model_copy(update={"features": new.model_copy(update=changes)})


def earlier_encoding(config: Config) -> Encoding:
    """The earlier run's encoding, less the numbers whose settings have changed."""
    checkpoint = _last_checkpoint(config)
    encoding = checkpoints.read_encoding(checkpoint)
    old, new = (
        {(c.name, c.transform, c.buckets) for c in each.features.dense or ()}
        for each in (_earlier(checkpoint), config)
    )
    same = {name for name, *_ in old & new}
    numbers = tuple(number for number in encoding.schema.numbers if number.name in same)
    return dataclasses.replace(
        encoding, schema=encoding.schema.model_copy(update={"numbers": numbers})
    )


def carry(config: Config, spec: Spec, fresh: State, schema: Schema) -> tuple[Spec, State]:
    """The `fresh` state, which is donated, with all that still fits of the earlier run's last."""
    checkpoint = _last_checkpoint(config)
    old, arrays = storage.read_arrays(checkpoint, lambda _: True), snapshot.take(spec, fresh)
    growth.release(fresh)
    earlier = checkpoints.read_manifest(checkpoint).encoding
    successors = _successors(_inputs(earlier, old), _inputs(schema, arrays))
    if successors is None:
        old = {path: array for path, array in old.items() if path[0] not in _LEARNED}
    afresh = [*_carry_dense(old, arrays)]
    for table in schema.tables:
        afresh += _carry_table(table, earlier, schema, old, arrays)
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
    return snapshot.restore(spec, arrays, f"The checkpoint {checkpoint}")


def logit_offset(config: Config) -> float:
    """What undoes the negative sampling that the earlier run was trained under."""
    return math.log(_earlier(_last_checkpoint(config)).data.negative_sampling)


def _last_checkpoint(config: Config) -> Path:
    folder = Path(str(config.train.warm_start))
    if (checkpoint := run_folder.latest_checkpoint(folder)) is None:
        raise Error(
            f"train.warm_start is {folder}, which holds no checkpoint. Name a run's folder."
        )
    return checkpoint


def _in_order(columns: Any, like: Any) -> Any:
    """New columns fill the places of dropped ones first, so that the others keep theirs."""
    order = {column.name: at for at, column in enumerate(like or ())}
    names = [column.name for column in columns or ()]
    vacant = itertools.chain(
        [at for name, at in order.items() if name not in names], itertools.count(len(order))
    )
    order |= zip([name for name in names if name not in order], vacant, strict=False)
    return columns and tuple(sorted(columns, key=lambda column: order[column.name]))


def _inputs(schema: Schema, arrays: Arrays) -> list[list[str]]:
    """The column behind each place, in each way that models lay their inputs side by side."""
    numbers = [number.name for number in schema.numbers if number.dense]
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


def _earlier(checkpoint: Path) -> Config:
    return Config.model_validate(checkpoints.read_manifest(checkpoint).config)


def _carry_dense(old: Arrays, new: Snapshot) -> Iterator[str]:
    for path in (path for path in new if path[0] in _CARRIED):
        if path in old and old[path].shape == new[path].shape:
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
    table: IdSpace, earlier: Schema, schema: Schema, old: Arrays, new: Snapshot
) -> Iterator[str]:
    before = next((each for each in earlier.tables if each.name == table.name), None)
    paths = [path for path in new if path[0] == "tables" and path[2] == table.name]
    fitting = {p for p in paths if p in old and old[p].shape[1] == new[p].shape[1]}
    if before is None or before.ids != table.ids:
        ids = None
    elif table.ids == "dynamic":
        usable = all(path in fitting for path in paths if path[3] == "weights")
        ids = _take_over_keys(before, table, paths, old, new) if usable else None
    else:
        ids = _same_ids(before, table, earlier, schema)
    if before is None or ids is None:
        yield f"table {table.name!r}"
        return
    if (lost := before.id_rows - len(np.unique(ids[0]))) > 0:
        yield f"{lost:,} ids of table {table.name!r}, which has no room for them"
    sources, targets = np.hstack([ids, _same_reserved(table, earlier, schema)])
    for path in paths:
        # State that only shares a name, as Adagrad's and Adam's squares do, isn't carried.
        alike = {p for p in old if p[:3] == path[:3]} == {p for p in paths if p[1] == path[1]}
        if path in fitting and (alike or path[3] == "weights"):
            new[path][targets] = old[path][sources]
        else:
            what = "rows" if path[3] == "weights" else "optimizer state"
            yield f"the {path[1]} {what} of table {table.name!r}"


def _take_over_keys(
    before: IdSpace, table: IdSpace, paths: list[tuple[str, ...]], old: Arrays, new: Snapshot
) -> Pairs:
    """Gives an empty dynamic table the old one's keys, and a blank row for each."""
    count = len(old["keys", table.name, "keys"])
    new |= {path: array for path, array in old.items() if path[:2] == ("keys", table.name)}
    new |= {path: np.pad(new[path], [(0, count), (0, 0)]) for path in paths}
    return np.add.outer([before.rows, table.rows], np.arange(count))


def _same_ids(before: IdSpace, table: IdSpace, earlier: Schema, schema: Schema) -> Pairs | None:
    made_from = {c for field in schema.fields if field.table == table.name for c in field.columns}
    edges = [[n.edges for n in each.numbers if n.name in made_from] for each in (earlier, schema)]
    if edges[0] != edges[1]:
        return None
    rows = np.arange(table.id_rows)
    if table.ids == "hash":  # with a multiple of the buckets, each old one is split among new ones
        return None if table.id_rows % before.id_rows else np.stack([rows % before.id_rows, rows])
    sources = rows + table.first_id - before.first_id
    shared = (sources >= 0) & (sources < before.id_rows)
    return np.stack([sources, rows])[:, shared]


def _same_reserved(table: IdSpace, earlier: Schema, schema: Schema) -> Pairs:
    """Each field's missing and rare rows."""
    before = {field.name: field for field in earlier.fields if field.table == table.name}
    pairs = [
        (getattr(before[field.name], row), getattr(field, row))
        for field in schema.fields
        for row in ("missing_row", "rare_row")
        if field.table == table.name and field.name in before and getattr(field, row) is not None
    ]
    return np.array(pairs, int).reshape(-1, 2).T
