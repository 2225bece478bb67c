"""The operations that admit new keys, and so may evict others."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int8

from jctr.kernels.duplicates import last_copy
from jctr.kernels.gather import take
from jctr.kernels.row_copy import take_or_put
from jctr.kernels.row_update import grouped, sum_rows
from jctr.kernels.slot_assignment import Newcomers
from jctr.kv import batch, index, strategies, words
from jctr.kv.access import locate, rescore, write_rows
from jctr.kv.index import Outcome, Plan, Status
from jctr.kv.scanning import Page, packed
from jctr.kv.strategies import Strategy
from jctr.kv.table import Table
from jctr.kv.words import Words

Statuses = Int8[Array, " n"]


def insert_or_assign(
    table: Table, keys: Any, values: Any, scores: Any = None, *, ignore_evict_strategy: bool = False
) -> tuple[Table, Statuses]:
    """Writes the row and score of each key, admitting those that are new.

    Of several copies of a key the last row wins, and LFU counts add up.

    >>> kv.insert_or_assign(table, [2, 9], [[0], [0]])[1] == kv.Status.INSERTED
    Array([False,  True], dtype=bool)

    Args:
        scores: Counts to add under the LFU strategies, scores under `customized`, else None.
        ignore_evict_strategy: Stores `scores` as given, as when moving entries between tables.
            The clock and the epoch catch up with them, so that they can age.

    Returns:
        The table, and a `Status` for each key.
    """
    strategy = "customized" if ignore_evict_strategy else table.strategy
    return _insert_or_assign(table, *_checked(table, keys, values, scores, strategy), strategy)


def insert_and_evict(
    table: Table, keys: Any, values: Any, scores: Any = None
) -> tuple[Table, Statuses, Page]:
    """`insert_or_assign`, which also returns the entries that were evicted or refused.

    >>> int(kv.insert_and_evict(kv.create(2, 1), [1, 2, 3], np.ones((3, 1)))[2].count)
    1
    """
    return _insert_and_evict(table, *_checked(table, keys, values, scores, table.strategy))


def find_or_insert(
    table: Table, keys: Any, values: Any, scores: Any = None
) -> tuple[Table, Float[Array, "n dim"], Statuses]:
    """Scores every key and returns its row: the one held, or else the one given, now admitted.

    >>> kv.find_or_insert(table, [2, 9], [[5], [5]])[1].tolist()
    [[20.0], [5.0]]
    """
    return _find_or_insert(table, *_checked(table, keys, values, scores, table.strategy))


def accum_or_assign(
    table: Table, keys: Any, values: Any, accumulate: Any, scores: Any = None
) -> tuple[Table, Statuses]:
    """Adds to the rows of held keys where `accumulate` is true; admits new keys where it is false.

    An input whose flag disagrees with the table, as it was before the call, is `SKIPPED`.
    The deltas of a key's copies add up.

    >>> kv.find(kv.accum_or_assign(table, [2], [[5]], [True])[0], [2])[0].tolist()
    [[25.0]]
    """
    keys, values, scores = _checked(table, keys, values, scores, table.strategy)
    return _accum_or_assign(table, keys, values, scores, batch.flags(keys, accumulate))


def _checked(
    table: Table, keys: Any, values: Any, scores: Any, strategy: Strategy
) -> tuple[Words, Array, Words | None]:
    keys = batch.keys(keys)
    return keys, batch.rows(table, keys, values), batch.scores(strategy, keys, scores)


@functools.partial(jax.jit, static_argnames="strategy")
def _insert_or_assign(
    table: Table, keys: Words, values: Array, scores: Words | None, strategy: Strategy
) -> tuple[Table, Array]:
    table, plan = _plan(table, keys, locate(table, keys), scores, strategy)
    table, outcome = _carry_out(table, plan)
    if strategy != table.strategy:
        table = _caught_up(table, plan.newcomers.scores)
    return write_rows(table, outcome.slots, plan.last, values), outcome.status


@jax.jit
def _insert_and_evict(
    table: Table, keys: Words, values: Array, scores: Words | None
) -> tuple[Table, Array, Page]:
    table, plan = _plan(table, keys, locate(table, keys), scores, table.strategy)
    table = write_rows(table, plan.found, plan.last, values)  # a hit may be evicted too
    held = table.index.keys, table.index.scores, table.values
    leaving = [
        jnp.where(plan.evicts[:, None], take(array, plan.chosen), own)
        for array, own in zip(held, (keys, plan.newcomers.scores, values), strict=True)
    ]
    table, leaving = _read_first(table, leaving)
    table, outcome = _carry_out(table, plan)
    left = index.is_last(plan.last) & (plan.evicts | (outcome.status == Status.REFUSED))
    page = packed(table, left, *leaving, rows=len(keys))
    return write_rows(table, plan.chosen, plan.last, values), outcome.status, page


@jax.jit
def _find_or_insert(
    table: Table, keys: Words, values: Array, scores: Words | None
) -> tuple[Table, Array, Array]:
    buckets, found = locate(table, keys)
    where = index.to_match(buckets, found, table.strategy), found
    table, plan = _plan(table, keys, where, scores, table.strategy)
    held, rows = take_or_put(
        table.values, found, values, plan.last, plan.chosen, capability=table.capability
    )
    table, outcome = _carry_out(dataclasses.replace(table, values=held), plan)
    return table, rows, outcome.status


@jax.jit
def _accum_or_assign(
    table: Table, keys: Words, values: Array, scores: Words | None, accumulate: Array
) -> tuple[Table, Array]:
    buckets, found = locate(table, keys)
    buckets, found = (jnp.where(accumulate == (found >= 0), a, -1) for a in (buckets, found))
    table, plan = _plan(table, keys, (buckets, found), scores, table.strategy)
    deltas = grouped(jnp.where(found >= 0, plan.last, -1), values)
    sums = take(table.values, found) + sum_rows(deltas, len(keys), capability=table.capability)
    rows = jnp.where(found[:, None] >= 0, sums.astype(values.dtype), values)
    table, rows = _read_first(table, rows)
    table, outcome = _carry_out(table, plan)
    return write_rows(table, outcome.slots, plan.last, rows), outcome.status


def _plan(
    table: Table, keys: Words, where: tuple[Array, Array], scores: Words | None, strategy: Strategy
) -> tuple[Table, Plan]:
    buckets, found = where
    last = last_copy(keys, buckets, capability=table.capability)
    table, scores = rescore(table, found, last, scores, strategy)
    offered = Newcomers(keys, scores, buckets, jnp.ones(len(keys), bool))
    return table, index.plan(table.index, offered, found, last, True, strategy, table.capability)


def _carry_out(table: Table, plan: Plan) -> tuple[Table, Outcome]:
    changed, outcome = index.carry_out(table.index, plan, table.capability)
    # A status reads the keys, which the next call in the same `jit` writes.
    table, status = _read_first(dataclasses.replace(table, index=changed), outcome.status)
    return table, outcome._replace(status=status)


def _read_first(table: Table, read: Any) -> tuple[Table, Any]:
    """Finishes a read before the table is written. XLA would otherwise copy the table for it."""
    return jax.lax.optimization_barrier((table, read))


def _caught_up(table: Table, scores: Words) -> Table:
    """The table with a clock and an epoch that none of the scores is ahead of."""
    clock, epoch = table.clock, table.epoch
    if table.strategy in strategies.BY_EPOCH:
        epoch = jnp.maximum(epoch, scores[:, 1].max(initial=0))
        scores = words.pair(jnp.where(scores[:, 1] == epoch, scores[:, 0], 0))
    if table.strategy in strategies.TIMED:
        clock = words.largest(jnp.concatenate([clock[None], scores]))
    return dataclasses.replace(table, clock=clock, epoch=epoch)
