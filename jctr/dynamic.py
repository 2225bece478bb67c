"""Upkeep of a model's dynamic tables: count, erase or export the ids that meet a condition.

A predicate is a JAX function of one id's `(key, value, score)`, as in `jctr.kv`. The key is an
int64, the value is the id's embedding, and the score is its last step, or under `lfu` how often it
has been seen. `since` and `before` bound the last step that trained the id: since < step <= before.
"""

import dataclasses
import functools
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from jctr._util import atomic
from jctr._util.paths import user_path
from jctr.api import run_folder
from jctr.api.run import Run
from jctr.checkpoint import storage
from jctr.checkpoint.rows import Rows, listed
from jctr.checkpoint.storage import Arrays
from jctr.errors import Error, suggest
from jctr.kv import predicates, words
from jctr.kv.predicates import Predicate
from jctr.training.growth import grow
from jctr.training.storage import checkpoints, snapshot

__all__ = ["count", "erase", "export", "grow"]

_CHUNK = 1 << 14


def count(
    run: Run,
    predicate: Predicate | None = None,
    *,
    table: str | None = None,
    since: int | None = None,
    before: int | None = None,
) -> dict[str, int]:
    """By table, how many ids meet every condition that is given.

    >>> jctr.dynamic.count(run, lambda key, value, score: key < 2)
    {'ad': 2}
    """
    arrays, choice = snapshot.view(run.spec, run.state), _Choice(predicate, since, before)
    return {name: int(choice.of(arrays, name).sum()) for name in _tables(run, table)}


def erase(
    run: Run,
    predicate: Predicate | None = None,
    *,
    table: str | None = None,
    since: int | None = None,
    before: int | None = None,
    output: str | os.PathLike[str] | None = None,
) -> Run:
    """A run without the ids that meet every condition. They score as unseen ids do.

    `run` and its folder are unchanged. With `output`, the checkpoints of a saved run are copied to
    that new folder without those ids, optimizer state included, so a warm start can go on from it.

    >>> jctr.dynamic.count(jctr.dynamic.erase(run, lambda key, value, score: key < 2))
    {'ad': 3}
    """
    names, choice = _tables(run, table), _Choice(predicate, since, before)
    if choice == _Choice(None, None, None):
        raise Error("Nothing says which ids to erase. Give a predicate, `since` or `before`.")
    arrays = _without(snapshot.view(run.spec, run.state), names, choice)
    spec, state = snapshot.restore(run.spec, arrays, "The run")
    folder = None if output is None else user_path(output)
    if folder:
        _copy_without(run, folder, names, choice)
    return dataclasses.replace(run, spec=spec, state=state, folder=folder)


def export(
    run: Run,
    predicate: Predicate | None = None,
    *,
    table: str | None = None,
    since: int | None = None,
    before: int | None = None,
) -> pa.Table:
    """The ids that meet every condition, by table and then by key.

    The columns are `table`, `key`, `score`, `step`, `embedding` and `first_order`. Either of the
    last two is null where the model has none.

    >>> jctr.dynamic.export(run)["key"].to_pylist()
    [0, 1, 2, 3, 4]
    """
    arrays, choice = snapshot.view(run.spec, run.state), _Choice(predicate, since, before)
    parts = []
    for name in _tables(run, table):
        chosen = choice.of(arrays, name)
        keys, scores, steps, _ = snapshot.keys_of(arrays, name).only(chosen)
        embeddings, weights = pa.nulls(len(keys)), pa.nulls(len(keys), pa.float32())
        if (rows := _rows(arrays, name, "embedding")) is not None:
            vectors = np.asarray(rows.only(chosen), np.float32)
            embeddings = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        if (rows := _rows(arrays, name, "first_order")) is not None:
            weights = np.asarray(rows.only(chosen), np.float32)[:, 0]
        columns = {
            "table": pa.repeat(name, len(keys)),
            "key": keys,
            "score": scores,
            "step": steps,
            "embedding": embeddings.cast(pa.large_list(pa.float32())),
            "first_order": weights,
        }
        parts.append(pa.table(columns))
    return pa.concat_tables(parts)


@dataclasses.dataclass(frozen=True)
class _Choice:
    predicate: Predicate | None
    since: int | None
    before: int | None

    def of(self, arrays: Arrays, table: str) -> np.ndarray:
        """Which of a table's ids meet the conditions."""
        keys, scores, steps, _ = snapshot.keys_of(arrays, table)
        chosen = np.ones(len(keys), bool)
        if self.since is not None:
            chosen &= steps > self.since
        if self.before is not None:
            chosen &= steps <= self.before
        if self.predicate is not None:
            vectors: Any = _rows(arrays, table, "embedding")
            vectors = _rows(arrays, table, "first_order") if vectors is None else vectors
            for chunk in vectors.chunks:
                own, values = listed(chunk.numbers), chunk.read().astype(np.float32, copy=False)
                entries = words.from_host(keys[own]), values, words.from_host(scores[own])
                for start in range(0, len(own), _CHUNK):
                    # Pieces of one size compile once.
                    places = np.minimum(np.arange(start, start + _CHUNK), len(own) - 1)
                    held = np.asarray(self._holds(*(array[places] for array in entries)))
                    chosen[own[start : start + _CHUNK]] &= held[: len(own) - start]
        return chosen

    @functools.cached_property
    def _holds(self) -> Any:
        assert self.predicate is not None
        return jax.jit(
            functools.partial(predicates.holds, self.predicate, key_dtype=np.dtype("int64"))
        )


def _tables(run: Run, table: str | None) -> list[str]:
    if not (names := list(run.spec.layout.key_spaces)):
        raise Error("This run has no dynamic table. Train one with embedding.ids=dynamic.")
    if table is not None and table not in names:
        raise Error(f"There is no dynamic table {table!r}. {suggest(table, names)}")
    return names if table is None else [table]


def _rows(arrays: Arrays, table: str, role: str) -> Rows | None:
    """The weights of a table's keys, which follow its reserved rows."""
    if (weights := arrays.get(("tables", role, table, "weights"))) is None:
        return None
    reserved = len(weights) - len(arrays["keys", table, "keys"])
    return Rows.of(weights).only(np.arange(len(weights)) >= reserved)


def _without(arrays: Arrays, tables: list[str], choice: _Choice) -> Arrays:
    left = dict(arrays)
    for name in tables:
        kept = ~choice.of(arrays, name)
        for path, array in arrays.items():
            if path[:2] == ("keys", name) and array.ndim:
                left[path] = array[kept]
            elif path[0] == "tables" and path[2] == name:
                reserved = np.ones(len(array) - len(kept), bool)
                left[path] = Rows.of(array).only(np.concatenate([reserved, kept]))
    return left


def _copy_without(run: Run, folder: Path, tables: list[str], choice: _Choice) -> None:
    if run.folder is None:
        raise Error(
            "This run was never saved, so it has no checkpoints to copy. Leave out `output`."
        )
    if folder.exists():
        raise Error(f"{folder} exists. Name a new folder for the run without those ids.")
    with atomic.atomic_file(folder) as new:
        run_folder.begin(new, run.config.model_copy(update={"output": str(folder)}), fresh=True)
        for step in checkpoints.steps(run.folder / "checkpoints"):
            old = run.folder / "checkpoints" / str(step)
            arrays = _without(storage.read_arrays(old, lambda _: True), tables, choice)
            document = checkpoints.read_manifest(old).model_dump(mode="json")
            storage.save(new / "checkpoints" / str(step), arrays, document)
        if run.metrics:  # the drift check compares with them
            run_folder.write_metrics(new, run.metrics)
