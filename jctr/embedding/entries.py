"""One device's share of a batch, as the entries that read one stack."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int32

from jctr.data.batch import Lists
from jctr.embedding.layout import Stack
from jctr.kernels import gather
from jctr.kernels.launch import Capability
from jctr.kernels.row_update import Gradients, sort_rows


class Entries(NamedTuple):
    """Rows of some array, or -1, for the stack's single-valued fields and for the batch's lists."""

    singles: Int32[Array, "batch fields"]
    lists: Lists | None
    in_order: tuple[Int32[Array, " entries"], Int32[Array, " entries"]] | None = None
    """`sort_rows` of them all and their `places`, if that was done ahead."""

    def flat(self) -> Int32[Array, " entries"]:
        ids = [] if self.lists is None else [self.lists.ids]
        return jnp.concatenate([self.singles.ravel(), *ids])

    def with_rows(self, flat: Int32[Array, " entries"]) -> "Entries":
        """The same entries, reading other rows."""
        singles, ids = flat[: self.singles.size], flat[self.singles.size :]
        lists = None if self.lists is None else self.lists._replace(ids=ids)
        return Entries(singles.reshape(self.singles.shape), lists)


def addresses(stack: Stack, rows: Array, device: Array, spread: Array, start: Array) -> Array:
    """`Stack.address`, but -1 for padding and for the fields of other stacks."""
    found = stack.address(rows, device, jnp.maximum(spread, 1), start)
    return jnp.where((rows >= 0) & (spread > 0), found, -1)


def address(stack: Stack, keys: Int32[Array, "batch fields"], lists: Lists | None) -> Entries:
    """The address that each key and list id reads. Ids of other stacks' lists read nothing."""
    fields = [field for field in stack.readers if field < keys.shape[1]]
    singles = keys[:, :0]
    if fields:
        homes = jnp.asarray(stack.places(fields))
        singles = addresses(stack, _columns(keys, fields), *homes[:, None])
    if lists is None or len(fields) == len(stack.readers):
        return Entries(singles, None)
    count = lists.offsets.shape[1] - 1
    homes = jnp.asarray(stack.places(range(keys.shape[1], keys.shape[1] + count)))
    column = gather.bag_of_each(lists.offsets, len(lists.ids)) % count
    return Entries(singles, lists._replace(ids=addresses(stack, lists.ids, *homes[:, column])))


def read(
    array: Float[Array, "rows dim"],
    entries: Entries,
    own_lists: list[int],
    dtype: DTypeLike,
    capability: Capability,
) -> Float[Array, "batch fields dim"]:
    """The vector of each of the stack's fields."""
    singles = gather.take(array, entries.singles).astype(dtype)
    if entries.lists is None:
        return singles
    pooled = gather.pool(array, *entries.lists[:3], dtype=dtype, capability=capability)
    if not singles.size:
        return _columns(pooled, own_lists)
    # XLA is slow at a gather within a concatenation, and merges flat ones with the model's.
    parts = jax.lax.optimization_barrier(singles), _columns(pooled, own_lists)
    flat = jnp.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)
    return flat.reshape(len(flat), -1, array.shape[1])


def gradients(
    entries: Entries, own_lists: list[int], d_rows: Float[Array, "batch fields dim"], *, group: bool
) -> Gradients:
    """Each entry's share of `d_rows`, grouped by row if asked. The reverse of `read`."""
    rows, at = entries.flat(), places(entries, own_lists)
    values = d_rows.reshape(-1, d_rows.shape[2])
    if group:
        rows, at = entries.in_order or sort_rows(rows, at)
    if entries.lists is None or (weights := entries.lists.weights) is None:
        return Gradients(rows, at, None, values)
    weights = jnp.concatenate([jnp.ones(entries.singles.size, weights.dtype), weights])
    return Gradients(rows, _sources(entries, own_lists)[at], weights[at], values)


def places(entries: Entries, own_lists: list[int]) -> Int32[Array, " entries"]:
    """What an entry carries through the sort: its source, which spares a gather, or else its own
    number, if it has a weight to find too."""
    if entries.lists is None or entries.lists.weights is not None:
        return jnp.arange(len(entries.flat()), dtype=jnp.int32)
    return _sources(entries, own_lists)


def _sources(entries: Entries, own_lists: list[int]) -> Int32[Array, " entries"]:
    """Which of the batch's vectors each entry is part of, numbered sample by sample."""
    assert entries.lists is not None
    (batch, singles), (ids, _, offsets, _) = entries.singles.shape, entries.lists
    fields, field_of_list = singles + len(own_lists), np.zeros(offsets.shape[1] - 1, np.int32)
    field_of_list[own_lists] = np.arange(singles, fields)
    sample, column = jnp.divmod(gather.bag_of_each(offsets, len(ids)), len(field_of_list))
    first = jnp.arange(batch * fields, dtype=jnp.int32).reshape(batch, fields)[:, :singles]
    return jnp.concatenate([first.ravel(), sample * fields + jnp.asarray(field_of_list)[column]])


def _columns(array: Array, columns: list[int]) -> Array:
    return array if columns == list(range(array.shape[1])) else array[:, np.array(columns, int)]
