"""A batch of encoded rows, and the few ways of rearranging one."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float32, Int32, Int64, UInt32

from jctr._util import buffers
from jctr._util.loops import compiled, copy

Array = Any
"""A NumPy array as `data` yields it, or a JAX array once it is on a device."""

Runs = Int64[np.ndarray, "runs 3"]
"""For each run of rows: the number of the batch that holds it, its start and its stop."""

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
    wide_ids: UInt32[Array, "capacity 2"] | None = None
    """With dynamic tables, the 64-bit key behind each id, as its low and high words."""

    def map_ids(self, change: Callable[[Array], Array]) -> "Lists":
        """These lists with `change` applied to each array that has an item for each id."""
        ids, weights, wide_ids = _map(change, self.ids, self.weights, self.wide_ids)
        return Lists(ids, weights, self.offsets, wide_ids)


class Batch(NamedTuple):
    """Encoded rows. A short batch is padded with rows of weight 0."""

    keys: Int32[Array, "batch fields"]
    """A row of its table for each single-valued field, and then for each place in a sequence."""
    dense: Float32[Array, "batch dense"]
    labels: Float32[Array, "batch *labels"]
    weights: Float32[Array, " batch"]
    lists: Lists | None = None
    wide_keys: UInt32[Array, "batch fields 2"] | None = None
    """With dynamic tables, the 64-bit key behind each of `keys`. Such a table's ids are given its
    rare row here, and the step looks for their own."""
    repeated: Bool[Array, " batch"] | None = None
    """With dynamic tables, whether an earlier epoch has already counted the row's ids."""


class Shuffled(NamedTuple):
    """An unpadded batch in another order. Only its lists have moved yet: `join` picks the rest out
    as it goes, so that a row is copied once."""

    batch: Batch
    data: tuple[np.ndarray, ...]
    """The bytes of its arrays."""
    order: np.ndarray
    """The row of `batch` for each place. It is empty if they keep their order."""


def shuffled(batch: Batch, rng: np.random.Generator) -> Shuffled:
    order, lists = rng.permutation(len(batch.weights)), batch.lists
    if lists is not None:
        offsets = lists.offsets[order]
        lengths = offsets[:, -1] - offsets[:, 0]
        moved = offsets[:, 0] - (np.cumsum(lengths) - lengths)
        items = np.arange(lengths.sum()) + np.repeat(moved, lengths)
        lists = lists.map_ids(lambda array: array[items])
        lists = lists._replace(offsets=(offsets - moved[:, None]).astype(np.int32))
    return Shuffled(batch._replace(lists=lists), _bytes(batch), order)


def join(sources: Mapping[int, Batch | Shuffled], runs: Runs, size: int) -> Batch:
    """Runs of unpadded batches, end to end, then padding up to `size` rows."""
    ready = {n: s if isinstance(s, Shuffled) else _in_order(s) for n, s in sources.items()}
    like, lengths = next(iter(ready.values())).batch, runs[:, 2] - runs[:, 1]
    filled = int(lengths.sum())

    def room(like: np.ndarray) -> np.ndarray:
        array = buffers.empty((size, *like.shape[1:]), like.dtype)
        array[filled:] = filler(like, 1)
        return array

    joined = Batch(*_map(room, *like._replace(lists=None)))
    targets = _bytes(joined)
    widths = np.array([len(target) // max(size, 1) for target in targets], np.int64)
    placed = np.column_stack([runs, np.cumsum(lengths) - lengths])[runs[:, 0].argsort()]
    bounds = np.searchsorted(placed[:, 0], [(number, number + 1) for number in ready]).tolist()
    for (batch, data, order), (first, end) in zip(ready.values(), bounds, strict=True):
        _copy_runs(data, len(batch.weights), order, placed[first:end], targets, size, widths)
    if like.lists is None:
        return joined
    parts = [_some_lists(ready[n].batch.lists, start, stop) for n, start, stop in runs.tolist()]
    lists = _join_lists(parts or [_some_lists(like.lists, 0, 0)], size - filled)
    return joined._replace(lists=lists)


def concatenated(batches: Iterable[Batch]) -> Batch:
    """Unpadded batches, end to end."""
    parts = list(batches)
    if len(parts) == 1:
        return parts[0]
    runs = np.array([(number, 0, len(part.weights)) for number, part in enumerate(parts)])
    return join(dict(enumerate(parts)), runs, int(runs[:, 2].sum()))


def sliced(batch: Batch, start: int, stop: int) -> Batch:
    """Some rows of an unpadded batch, whose arrays need only take slices."""
    some = Batch(*_map(operator.itemgetter(slice(start, stop)), *batch._replace(lists=None)))
    return some._replace(lists=batch.lists and _some_lists(batch.lists, start, stop))


def arrays(batch: Batch) -> list[Array]:
    return [a for a in (*batch._replace(lists=None), *(batch.lists or ())) if a is not None]


def with_arrays(like: Batch, new: Iterable[Array]) -> Batch:
    """The reverse of `arrays`."""
    given = iter(new)
    batch = Batch(*_map(lambda _: next(given), *like._replace(lists=None)))
    return batch._replace(lists=like.lists and Lists(*_map(lambda _: next(given), *like.lists)))


def stacked(batch: Batch, count: int) -> Batch:
    """A batch without lists as `count` equal ones, along a new first axis."""
    rows = len(batch.weights) // count
    return Batch(*_map(lambda array: array.reshape(count, rows, *array.shape[1:]), *batch))


def _in_order(batch: Batch) -> Shuffled:
    return Shuffled(batch, _bytes(batch), np.zeros(0, np.int64))


def _bytes(batch: Batch) -> tuple[np.ndarray, ...]:
    arrays = (array for array in batch if isinstance(array, np.ndarray))
    return tuple(np.frombuffer(a if a.flags.carray else a.copy(), np.uint8) for a in arrays)


@compiled
def _copy_runs(
    sources: tuple[np.ndarray, ...],
    rows: int,
    order: np.ndarray,
    runs: np.ndarray,
    targets: tuple[np.ndarray, ...],
    size: int,
    widths: np.ndarray,
) -> None:
    """Copies one batch's runs, each to the place in its fourth column. NumPy would hand the GIL
    back and forth for every run of every array."""
    for field in range(len(sources)):
        source, target, width = sources[field], targets[field], widths[field]
        for run in range(len(runs)):
            start, stop, place = runs[run, 1], runs[run, 2], runs[run, 3]
            if not (0 <= start <= stop <= rows and 0 <= place <= size - (stop - start)):
                raise IndexError("A run of rows doesn't exist, or doesn't fit.")
            if not len(order):
                copy(target, place * width, source, start * width, (stop - start) * width)
            elif width:
                for at in range(start, stop):
                    copy(target, (place + at - start) * width, source, order[at] * width, width)


def filler(like: np.ndarray, *shape: int) -> np.ndarray:
    """Padding for the first axis of an array: `NO_ROW` if it holds rows, or else zeros."""
    return np.full((*shape, *like.shape[1:]), NO_ROW if like.dtype == np.int32 else 0, like.dtype)


def list_columns(lists: Lists) -> np.ndarray:
    """Which of the lists each id is in, for all but the padding."""
    lengths = np.diff(lists.offsets)
    return np.repeat(np.indices(lengths.shape)[1].ravel(), lengths.ravel())


def cut_lists(lists: Lists, shards: int, capacity: int) -> Lists:
    """Gives each of `shards` equal runs of rows its own ids, doubling `capacity` until they fit."""
    offsets = lists.offsets.reshape(shards, -1, lists.offsets.shape[1])
    starts, stops = offsets[:, 0, 0], offsets[:, -1, -1]
    while capacity < (stops - starts).max():
        capacity *= 2

    def cut(items: np.ndarray) -> np.ndarray:
        padded = filler(items, shards, capacity)
        for shard, start, stop in zip(padded, starts, stops, strict=True):
            shard[: stop - start] = items[start:stop]
        return padded.reshape(-1, *items.shape[1:])

    local = offsets - starts[:, None, None]
    return lists.map_ids(cut)._replace(offsets=local.reshape(lists.offsets.shape))


def _some_lists(lists: Any, start: int, stop: int) -> Lists:
    own = lists.offsets[start:stop]
    low, high = (int(own[0, 0]), int(own[-1, -1])) if len(own) else (0, 0)
    return lists.map_ids(operator.itemgetter(slice(low, high)))._replace(offsets=own - low)


def _join_lists(given: Sequence[Any], padding: int) -> Lists:
    parts, total = [], 0
    for part in given:
        parts.append(part._replace(offsets=part.offsets + total))
        total += len(part.ids)
    ends = np.full((padding, part.offsets.shape[1]), total, np.int32)
    parts.append(part.map_ids(lambda items: items[:0])._replace(offsets=ends))
    return Lists(*(None if a[0] is None else np.concatenate(a) for a in zip(*parts, strict=True)))


def _map(change: Callable[[Array], Array], *arrays: Array) -> list[Array]:
    return [None if array is None else change(array) for array in arrays]
