"""The operations that sweep the slots: erasing, counting and exporting by predicate."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int32

from jctr.kernels.gather import take
from jctr.kernels.slot_assignment import positions
from jctr.kv import index
from jctr.kv.predicates import KeyPredicate, Predicate, holds, without_value
from jctr.kv.table import MAX_CAPACITY, Table, whole
from jctr.kv.wide import Wide

Count = Int32[Array, ""]


class Page(NamedTuple):
    """Entries packed into the first `count` places of arrays of a fixed size. Zeros follow."""

    keys: Wide
    values: Float[Array, "n dim"]
    scores: Wide
    count: Count  # type: ignore[assignment]


class _Slots(NamedTuple):
    chosen: Bool[Array, " n"]
    keys: Array
    scores: Array
    values: Array


def erase_if_v2(table: Table, predicate: Predicate) -> tuple[Table, Count]:
    """Removes the entries for which `predicate(key, value, score)` holds, and counts them.

    >>> int(kv.erase_if_v2(table, lambda key, value, score: value[0] > 15)[1])
    2
    """
    # The barrier keeps XLA from reading the table once for each of the two results.
    doomed = jax.lax.optimization_barrier(_matches(table, _all(table), predicate))
    erased = dataclasses.replace(table, index=index.vacate(table.index, doomed))
    return erased, doomed.sum(dtype=jnp.int32)


def size_if(table: Table, predicate: Predicate) -> Count:
    """The number of entries for which `predicate(key, value, score)` holds.

    >>> int(kv.size_if(table, lambda key, value, score: key % 2 == 1))
    2
    """
    return _matches(table, _all(table), predicate).sum(dtype=jnp.int32)


def export_batch(table: Table, n: int, offset: ArrayLike = 0) -> Page:
    """The entries in slots `offset` to `offset + n`. For the next page, add `n` to `offset`.

    >>> int(kv.export_batch(table, table.capacity).count)
    3
    """
    return packed(table, *_window(table, n, offset), rows=int(n))


def export_batch_if_v2(table: Table, predicate: Predicate, n: int, offset: ArrayLike = 0) -> Page:
    """Those entries of `export_batch` for which `predicate(key, value, score)` holds.

    >>> int(kv.export_batch_if_v2(table, lambda key, value, score: value[0] > 15, 128).count)
    2
    """
    slots = _window(table, n, offset)
    return packed(table, _matches(table, slots, predicate), *slots[1:], rows=int(n))


def erase_if(table: Table, predicate: KeyPredicate) -> tuple[Table, Count]:
    """Superseded by `erase_if_v2`. This form takes `predicate(key, score)`.

    >>> int(kv.erase_if(table, lambda key, score: key == 2)[1])
    1
    """
    return erase_if_v2(table, without_value(predicate))


def export_batch_if(table: Table, predicate: KeyPredicate, n: int, offset: ArrayLike = 0) -> Page:
    """Superseded by `export_batch_if_v2`. This form takes `predicate(key, score)`.

    >>> int(kv.export_batch_if(table, lambda key, score: key == 2, 128).count)
    1
    """
    return export_batch_if_v2(table, without_value(predicate), n, offset)


@functools.partial(jax.jit, static_argnames="rows")
def packed(
    table: Table, chosen: Array, keys: Array, scores: Array, values: Array, *, rows: int
) -> Page:
    sources = positions(chosen, rows)
    return Page(
        Wide(take(keys, sources), table.key_dtype),
        take(values, sources),
        Wide(take(scores, sources), np.dtype(np.uint64)),
        chosen.sum(dtype=jnp.int32),
    )


def _all(table: Table) -> _Slots:
    return _Slots(table.index.occupied, table.index.keys, table.index.scores, table.values)


def _window(table: Table, n: int, offset: Any) -> _Slots:
    length = min(whole("n", n, 0, MAX_CAPACITY), table.capacity)
    if not isinstance(offset, jax.core.Tracer):
        offset = min(whole("offset", offset, 0), table.capacity)
    # A slice that would pass the end starts earlier, and what it gains is masked.
    start = jnp.clip(offset, 0, table.capacity - length)
    slots = _Slots(*(jax.lax.dynamic_slice_in_dim(a, start, length) for a in _all(table)))
    place = start + jnp.arange(length, dtype=jnp.int32) - offset
    return slots._replace(chosen=slots.chosen & (place >= 0) & (place < n))


def _matches(table: Table, slots: _Slots, predicate: Predicate) -> Bool[Array, " n"]:
    return slots.chosen & holds(predicate, slots.keys, slots.values, slots.scores, table.key_dtype)
