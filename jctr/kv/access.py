"""The operations by key that leave other keys alone: reading, assigning and erasing."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32

from jctr.kernels.duplicates import last_copy
from jctr.kernels.gather import take
from jctr.kernels.row_copy import put_rows
from jctr.kv import batch, index, words
from jctr.kv.strategies import Strategy
from jctr.kv.table import Table
from jctr.kv.wide import Wide
from jctr.kv.words import Words

Found = Bool[Array, " n"]


def find(table: Table, keys: Any) -> tuple[Float[Array, "n dim"], Found]:
    """Each key's row, or zeros, and whether it was found. No score changes.

    >>> kv.find(table, [2, 9])[0].tolist()
    [[20.0], [0.0]]
    """
    return _find(table, batch.keys(keys))


def find_scores(table: Table, keys: Any) -> tuple[Wide, Found]:
    """Each key's stored score, or 0, and whether it was found.

    >>> np.asarray(kv.find_scores(table, [2, 9])[0]).tolist()
    [1, 0]
    """
    slots = locate(table, batch.keys(keys))[1]
    return Wide(take(table.index.scores, slots), np.dtype(np.uint64)), slots >= 0


def contains(table: Table, keys: Any) -> Found:
    """Whether each key is in the table.

    >>> kv.contains(table, [2, 9]).tolist()
    [True, False]
    """
    return locate(table, batch.keys(keys))[1] >= 0


def assign(table: Table, keys: Any, values: Any, scores: Any = None) -> tuple[Table, Found]:
    """Writes the row and score of each key that is held, and says which those are.

    >>> kv.assign(table, [2, 9], [[0], [0]])[1].tolist()
    [True, False]
    """
    keys = batch.keys(keys)
    values, scores = batch.rows(table, keys, values), batch.scores(table.strategy, keys, scores)
    return _assign(table, keys, values, scores, scored=True)


def assign_scores(table: Table, keys: Any, scores: Any = None) -> tuple[Table, Found]:
    """`assign` for the scores alone. Under the LRU strategies it marks the keys as just used.

    >>> np.asarray(kv.find_scores(kv.assign_scores(table, [2])[0], [1, 2])[0]).tolist()
    [1, 2]
    """
    keys = batch.keys(keys)
    return _assign(table, keys, None, batch.scores(table.strategy, keys, scores), scored=True)


def assign_values(table: Table, keys: Any, values: Any) -> tuple[Table, Found]:
    """`assign` for the rows alone.

    >>> kv.find(kv.assign_values(table, [2], [[5]])[0], [2])[0].tolist()
    [[5.0]]
    """
    keys = batch.keys(keys)
    return _assign(table, keys, batch.rows(table, keys, values), None, scored=False)


def erase(table: Table, keys: Any) -> tuple[Table, Found]:
    """Removes the keys, and says which were held. Their slots are free at once.

    >>> kv.erase(table, [2, 9])[1].tolist()
    [True, False]
    """
    slots = locate(table, batch.keys(keys))[1]
    return dataclasses.replace(table, index=index.erase(table.index, slots)), slots >= 0


@jax.jit
def locate(table: Table, keys: Words) -> tuple[Int32[Array, " n"], Int32[Array, " n"]]:
    """Each key's bucket, and its slot or -1."""
    buckets = index.bucket_of(keys, len(table.index.digests))
    return buckets, index.locate(table.index, keys, buckets, capability=table.capability)


def rescore(
    table: Table, found: Array, last: Array, scores: Words | None, strategy: Strategy
) -> tuple[Table, Words]:
    """Advances the clock and scores the slots found. Also gives the keys' scores."""
    clock = words.add(table.clock, words.pair(min(len(found), 1)))
    scored, scores = index.rescore(
        table.index,
        found,
        last,
        scores,
        strategy=strategy,
        clock=clock,
        epoch=table.epoch,
        capability=table.capability,
    )
    return dataclasses.replace(table, index=scored, clock=clock), scores


def write_rows(table: Table, slots: Array, last: Array, values: Array) -> Table:
    """Writes the row of each key's last copy."""
    slots = jnp.where(index.is_last(last), slots, -1)
    held = put_rows(table.values, slots, values, capability=table.capability)
    return dataclasses.replace(table, values=held)


@jax.jit
def _find(table: Table, keys: Words) -> tuple[Array, Array]:
    buckets = index.bucket_of(keys, len(table.index.digests))
    slots, rows = index.fetch(table.index, table.values, keys, buckets, capability=table.capability)
    return rows, slots >= 0


@functools.partial(jax.jit, static_argnames="scored")
def _assign(
    table: Table, keys: Words, values: Array | None, scores: Words | None, *, scored: bool
) -> tuple[Table, Array]:
    _, found = locate(table, keys)
    last = last_copy(keys, found, capability=table.capability)
    if scored:
        table, _ = rescore(table, found, last, scores, table.strategy)
    return table if values is None else write_rows(table, found, last, values), found >= 0
