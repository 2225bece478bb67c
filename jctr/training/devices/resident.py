"""Keeps a split's encoded rows on the devices. The host then sends only the numbers of rows."""

import contextlib
import dataclasses
import functools
from collections.abc import Generator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from jctr._util import progress, threads
from jctr.data.batch import NO_ROW, Batch
from jctr.data.loader.dataset import Dataset, RowNumbers
from jctr.routing.mesh import replicated
from jctr.training.devices import feed

_PIECE_ROWS = 1 << 18
"""Rows are sent in pieces of one size, so that one program takes them in."""


@dataclasses.dataclass(frozen=True)
class Resident:
    rows: dict[str, Array]
    """Each array of a `Batch` that has any columns, as [pieces, rows, ...] in the files' order."""
    unseen: np.ndarray
    orders: dict[Any, list[Batch]]
    """The shards of row numbers."""

    def batches(
        self, mesh: Mesh, data: Dataset, split: str, **place: int
    ) -> Generator[tuple[Batch, np.ndarray], None, None]:
        """As `feed.device_batches`. The first batch answers for all the split's unseen ids."""

        def gather(numbers: Batch) -> Batch:
            stacked = numbers.keys.ndim > 2
            return _gatherer(feed.by_rows(mesh, stacked=stacked))(self.rows, numbers.keys[..., 0])

        batches = RowNumbers.of(data, self.orders).map(gather, split, **place)
        with contextlib.closing(batches):
            for at, batch in enumerate(batches, place["start"]):
                yield batch, self.unseen * (at == 0)


def fits(data: Dataset, splits: list[str], room: float) -> bool:
    """Lists have no fixed size, and dynamic tables may yet need the room."""
    schema = data.encoding.schema
    able = jax.process_count() == 1 and not schema.fields_of("list") and not schema.dynamic
    return able and data.rows("train") < 2**31 and sum(map(data.encoded_bytes, splits)) <= room


def load(mesh: Mesh, data: Dataset, split: str) -> Resident:
    """Encodes the rows straight to the devices."""
    whole = dataclasses.replace(
        data, seed=None, batch_size=_PIECE_ROWS, devices=1, own_devices=range(1)
    )
    count, everywhere = whole.steps(split), replicated(mesh)
    step = 1 << max(count.bit_length() - 5, 0)  # so that a few more rows need no other program
    rows = _blank(everywhere)(_filled(data.encoding.no_rows()), -(-count // step) * step)
    unseen, orders = np.zeros(len(data.encoding.schema.fields), int), dict[Any, Any]()

    def send(piece: Batch) -> tuple[dict[str, Array], Any]:
        counts = 0 if data.mixes(split) else data.encoding.count_unseen(piece)
        return jax.block_until_ready(jax.device_put(_filled(piece), everywhere)), counts

    with (
        progress.counting(f"Encoding the {split} data", data.rows(split)) as counted,
        contextlib.closing(whole.map(send, split)) as pieces,
    ):
        ordering = threads.in_background(RowNumbers.of(data, orders).keep, split)
        for at, (piece, counts) in enumerate(counted(pieces, [_PIECE_ROWS] * count)):
            rows, unseen = _placed(rows, piece, at), unseen + counts
    ordering.result()
    return Resident(rows, unseen, orders)


def _filled(batch: Batch) -> dict[str, np.ndarray]:
    """XLA takes seconds to compile a program with an array of many rows and no columns."""
    return {name: a for name, a in batch._asdict().items() if a is not None and all(a.shape[1:])}


@functools.cache
def _blank(sharding: jax.NamedSharding) -> Any:
    def blank(like: Any, pieces: int) -> Any:
        return jax.tree.map(lambda a: jnp.zeros((pieces, _PIECE_ROWS, *a.shape[1:]), a.dtype), like)

    return jax.jit(blank, static_argnums=1, out_shardings=sharding)


@functools.partial(jax.jit, donate_argnums=0)
def _placed(rows: Any, piece: Any, at: int) -> Any:
    return jax.tree.map(lambda a, b: jax.lax.dynamic_update_index_in_dim(a, b, at, 0), rows, piece)


@functools.cache
def _gatherer(sharding: jax.NamedSharding) -> Any:
    def gather(rows: dict[str, Array], numbers: Array) -> Batch:
        def picked(array: Array) -> Array:
            present = numbers.reshape(numbers.shape + (1,) * (array.ndim - 2)) >= 0
            found = array[jnp.divmod(jnp.maximum(numbers, 0), array.shape[1])]
            return jnp.where(present, found, NO_ROW if array.dtype == jnp.int32 else 0)

        none = jnp.zeros((*numbers.shape, 0))
        return Batch(**{"keys": none.astype(jnp.int32), "dense": none} | jax.tree.map(picked, rows))

    return jax.jit(gather, out_shardings=sharding)
