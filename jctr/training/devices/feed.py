"""Moves batches to the devices ahead of the step that needs them, and results back behind it."""

import collections
import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jctr.data.batch import Batch, filler
from jctr.data.loader.dataset import Dataset
from jctr.routing.mesh import SHARDED, own_devices, sharded
from jctr.routing.processes import from_all_processes

T = TypeVar("T")

STEPS_IN_FLIGHT = 8


def device_batches(
    mesh: Mesh,
    data: Dataset,
    name: str,
    *,
    epoch: int = 0,
    start: int = 0,
    together: int = 1,
    epochs: int = 1,
    inspect: Callable[[Batch], Any] = lambda _: None,
) -> Generator[tuple[Batch, Any], None, None]:
    """Each batch on the devices, beside what `inspect` made of this process's rows on the host."""
    place = {"epoch": epoch, "start": start, "together": together, "epochs": epochs}
    if name in data.resident:
        yield from data.resident[name].batches(mesh, data, name, **place)
        return
    # Processes must agree on the room for lists, and may only talk from this thread.
    in_turn = jax.process_count() > 1 and bool(data.encoding.schema.fields_of("list"))

    def finish(batch: Batch) -> tuple[Batch, Any]:
        return batch if in_turn else put(mesh, batch), inspect(batch)

    batches = data.map(finish, name, **place)
    with contextlib.closing(batches):
        for batch, findings in batches:
            yield put(mesh, _agree_on_room(mesh, batch)) if in_turn else batch, findings


def fetch_behind(results: Iterable[T], lag: int = STEPS_IN_FLIGHT) -> Iterator[T]:
    """Brings each result to the host a few steps late, so that the devices never wait for it."""
    pending: collections.deque[T] = collections.deque()
    for result in results:
        pending.append(jax.copy_to_host_async(result))
        devices = jax.tree.leaves(result)[0].sharding.device_set
        if len(devices) > 1 and next(iter(devices)).platform == "cpu":
            # Virtual devices share threads, for which two programs' collectives could wait forever.
            jax.block_until_ready(result)
        if len(pending) > lag:
            yield jax.device_get(pending.popleft())
    yield from jax.device_get(list(pending))


def by_rows(mesh: Mesh, *, stacked: bool) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(*[None] * stacked, *SHARDED))


def put(mesh: Mesh, batch: Batch) -> Batch:
    if jax.process_count() > 1:
        return jax.make_array_from_process_local_data(sharded(mesh), batch)
    if mesh.size == 1 and mesh.devices.flat[0].platform == "cpu":
        return batch  # it is where it belongs, and `jit` takes it for far less than `device_put`
    return jax.device_put(batch, by_rows(mesh, stacked=batch.weights.ndim > 1))


def _agree_on_room(mesh: Mesh, batch: Batch) -> Batch:
    assert batch.lists is not None
    shards, room = len(own_devices(mesh)), len(batch.lists.ids)
    extra = (from_all_processes(np.array(room)).max() - room) // shards

    def widened(items: np.ndarray) -> np.ndarray:
        cuts = items.reshape(shards, -1, *items.shape[1:])
        return np.hstack([cuts, filler(items, shards, extra)]).reshape(-1, *items.shape[1:])

    return batch._replace(lists=batch.lists.map_ids(widened))
