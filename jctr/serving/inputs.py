"""The named arrays that an exported program takes, and the few sizes that they come in."""

import math
from collections.abc import Iterator

import numpy as np

from jctr.data.batch import NO_ROW, Batch, join
from jctr.data.features.schema import Schema

MAX_ROWS = 1024
"""The most rows in one call. Sizes are powers of two, so there are eleven to compile."""

Inputs = dict[str, np.ndarray]


def named(batch: Batch, *, room: int | None = None) -> Inputs:
    """A batch as a program's inputs. List ids are padded to `room`, or else to a power of two."""
    inputs = {"keys": batch.keys, "dense": batch.dense}
    if batch.lists is None:
        return inputs
    ids, weights = batch.lists.ids, batch.lists.weights
    lengths = np.diff(batch.lists.offsets).ravel()
    padding = (room or _power_of_two(len(ids))) - len(ids)

    def padded(items: np.ndarray, fill: int, dtype: type) -> np.ndarray:
        return np.concatenate([items, np.full(padding, fill)]).astype(dtype)

    return inputs | {
        "list_ids": padded(ids, NO_ROW, np.int32),
        "list_bags": padded(np.repeat(np.arange(len(lengths)), lengths), 0, np.int32),
        "list_weights": padded(np.ones(len(ids)) if weights is None else weights, 0, np.float32),
    }


def pieces(schema: Schema, batch: Batch) -> Iterator[tuple[int, Inputs]]:
    """Cuts a batch into padded calls, and gives each with its number of real rows.

    The room for list ids follows from the size, so that long lists bring no shapes of their own.
    """
    rows, per_row = len(batch.keys), max(math.ceil(schema.list_ids_per_row), 1)
    ends = np.zeros(rows, int) if batch.lists is None else batch.lists.offsets[:, -1]
    start = first_id = 0
    while start < rows:
        fitting = int(np.searchsorted(ends, first_id + MAX_ROWS * per_row, "right"))
        stop = max(min(fitting, start + MAX_ROWS), start + 1)
        last_id = int(ends[stop - 1])
        size = _power_of_two(max(stop - start, math.ceil((last_id - first_id) / per_row)))
        padded = min(size, MAX_ROWS)
        whole = stop - start == rows == padded
        piece = batch if whole else join({0: batch}, np.array([(0, start, stop)]), padded)
        yield stop - start, named(piece, room=size * per_row)
        start, first_id = stop, last_id


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
