"""A batch of encoded rows, and the few ways of rearranging one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float32, Int32

Array = Any
"""A NumPy array as `data` yields it, or a JAX array once it is on a device."""

NO_ROW = -1
"""The key of padding. It reads zeros and updates nothing."""


class Lists(NamedTuple):
    """The ids of every list column, row after row.

    Row `i` holds `ids[offsets[i, c]:offsets[i, c + 1]]` in its `c`-th list column. On a mesh,
    `ids` is cut evenly among the devices, and a row's offsets start from its device's cut.
    """

    ids: Int32[Array, " capacity"]
    weights: Float32[Array, " capacity"] | None
    """The factor on each id's row, which is how a mean is taken. None if all are 1."""
    offsets: Int32[Array, "batch lists+1"]


class Batch(NamedTuple):
    """Encoded rows. A short batch is padded with rows of weight 0."""

    keys: Int32[Array, "batch fields"]
    """A row of its table for each single-valued field, and then for each place in a sequence."""
    dense: Float32[Array, "batch dense"]
    labels: Float32[Array, " batch"]
    weights: Float32[Array, " batch"]
    lists: Lists | None = None


def take(batch: Batch, rows: np.ndarray) -> Batch:
    """The given rows of an unpadded batch, in that order."""
    lists = batch.lists
    if lists is not None:
        offsets = lists.offsets[rows]
        lengths = offsets[:, -1] - offsets[:, 0]
        moved = offsets[:, 0] - (np.cumsum(lengths) - lengths)
        items = np.arange(lengths.sum()) + np.repeat(moved, lengths)
        weights = None if lists.weights is None else lists.weights[items]
        lists = Lists(lists.ids[items], weights, (offsets - moved[:, None]).astype(np.int32))
    keys, dense, labels, weights = (np.take(array, rows, axis=0) for array in batch[:4])
    return Batch(keys, dense, labels, weights, lists)


def join(runs: Sequence[tuple[Batch, int, int]], size: int) -> Batch:
    """Rows `start:stop` of each unpadded batch, end to end, then padding up to `size` rows."""
    padding = size - sum(stop - start for _, start, stop in runs)

    def joined(field: str, fill: int) -> np.ndarray:
        arrays = [getattr(batch, field)[start:stop] for batch, start, stop in runs]
        filler = np.full((padding, *arrays[0].shape[1:]), fill, arrays[0].dtype)
        return np.concatenate([*arrays, filler])

    lists = [(batch.lists, start, stop) for batch, start, stop in runs if batch.lists is not None]
    return Batch(
        keys=joined("keys", NO_ROW),
        dense=joined("dense", 0),
        labels=joined("labels", 0),
        weights=joined("weights", 0),
        lists=_join_lists(lists, padding) if lists else None,
    )


def _join_lists(runs: Sequence[tuple[Lists, int, int]], padding: int) -> Lists:
    ids, weights, offsets, total = [], [], [], 0
    for lists, start, stop in runs:
        own = lists.offsets[start:stop]
        low, high = (own[0, 0], own[-1, -1]) if len(own) else (0, 0)
        ids.append(lists.ids[low:high])
        weights += [] if lists.weights is None else [lists.weights[low:high]]
        offsets.append(own + (total - low))
        total += high - low
    offsets.append(np.full((padding, offsets[0].shape[1]), total, np.int32))
    factors = np.concatenate(weights) if weights else None
    return Lists(np.concatenate(ids), factors, np.concatenate(offsets))


def cut_lists(lists: Lists, shards: int, capacity: int) -> Lists:
    """Gives each of `shards` equal runs of rows its own ids, doubling `capacity` until they fit."""
    offsets = lists.offsets.reshape(shards, -1, lists.offsets.shape[1])
    starts, stops = offsets[:, 0, 0], offsets[:, -1, -1]
    while capacity < (stops - starts).max():
        capacity *= 2

    def cut(items: np.ndarray, fill: int) -> np.ndarray:
        padded = np.full((shards, capacity), fill, items.dtype)
        for shard, start, stop in zip(padded, starts, stops, strict=True):
            shard[: stop - start] = items[start:stop]
        return padded.ravel()

    weights = None if lists.weights is None else cut(lists.weights, 0)
    local = offsets - starts[:, None, None]
    return Lists(cut(lists.ids, NO_ROW), weights, local.reshape(lists.offsets.shape))
