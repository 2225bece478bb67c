"""Runs a model whose tables lie in host memory, through a cache of their rows on the devices.

To a step the cache is an ordinary table, and a batch's ids are its slots. Batches are known ahead,
so other threads assign the slots, send the rows that are missing, and write evicted ones back.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jctr._util import threads
from jctr.data.batch import Batch
from jctr.data.features.schema import Schema
from jctr.data.loader.dataset import Dataset
from jctr.embedding import cache, store, transfers
from jctr.embedding.cache import Moves, SlotMap
from jctr.embedding.layout import Layout, Stack
from jctr.errors import Error
from jctr.routing.mesh import replicated
from jctr.training.devices import feed, memory
from jctr.training.state import Spec, State

T = TypeVar("T")


class _Load(NamedTuple):
    """Rows for the cache. Slots are sent ahead too, or their program would wait for the step."""

    slots: jax.Array
    values: dict[str, jax.Array]


class _Swap(NamedTuple):
    """What a turn does to one stack."""

    moves: Moves
    """As addresses on the host and in the cache."""
    load: _Load | None
    leaving: jax.Array | None
    """The slots whose rows the host must get back."""
    stale: np.ndarray
    """Whether the row was on its way back to the host while `load` was read from there."""


class Cache:
    """It holds the newest values of its rows. The host has them too after a `flush`."""

    def __init__(
        self, spec: Spec, state: State, schema: Schema, samples: int, *, trains: bool
    ) -> None:
        """So many `samples` are read at a time. Unless it `trains`, no row is changed."""
        slots = memory.cache_rows(spec, schema, samples, trains=trains)
        self._least = max(samples // 8, 1024)
        pairs = list(zip(spec.layout.stacks, state.tables, strict=True))
        self._host = dataclasses.replace(
            spec.layout, stacks=tuple(stack for stack, _ in pairs if stack.on_host)
        )
        self._tables: tuple[Any, ...] = tuple(arrays for stack, arrays in pairs if stack.on_host)
        self._layout, self._slots, self._trains = self._host.cached(slots), slots, trains
        tables = {p.table.name: p.table for stack in self._host.stacks for p in stack.placed}
        # A table that fits whole needs no map.
        self._fields = {n: t.fields for n, t in tables.items() if slots[n] < t.rows or not trains}
        self._maps = {n: SlotMap(tables[n].rows, slots[n], filled=trains) for n in self._fields}
        self.arrays = store.zeros(self._layout)
        if trains:
            first = store.read(self._host, self._tables, "own", {n: range(slots[n]) for n in slots})
            self.arrays = store.write(self._layout, self.arrays, first)
        self._held = {name: np.arange(slots[name], dtype=np.int32) for name in self._maps}
        """Each slot's row as of the last turn that the devices were given."""
        self._turn = self._flushed = self._returned = 0
        self._returning = ThreadPoolExecutor(1, "jctr-evict")
        self._last_return: Future[None] = self._returning.submit(lambda: None)
        self._spec = functools.lru_cache(maxsize=1)(functools.partial(_cached, slots=slots))

    def batches(
        self,
        data: Dataset,
        split: str,
        inspect: Callable[[Batch], Any] = lambda _: None,
        **place: int,
    ) -> Generator[tuple[Batch, Any], None, None]:
        """As `feed.device_batches`. A batch's rows are there until the next one is taken."""

        def with_ids(batch: Batch) -> tuple[Batch, Any, dict[str, np.ndarray]]:
            return batch, inspect(batch), cache.ids_by_table(batch, self._fields)

        def tasks() -> Iterator[Callable[[], Any]]:
            with contextlib.ExitStack() as stack:
                batches = stack.enter_context(
                    contextlib.closing(data.map(with_ids, split, **place))
                )
                # A table takes its turns in order, but needn't wait for the others.
                pools = {
                    n: stack.enter_context(ThreadPoolExecutor(1, "jctr-slots")) for n in self._maps
                }
                for turn, (batch, findings, ids) in enumerate(batches, 1):
                    assigned = {n: pools[n].submit(self._assign, n, ids[n], turn) for n in ids}
                    yield functools.partial(self._stage, batch, findings, assigned)

        count = min(threads.cores(), 6)
        with contextlib.closing(threads.run_ahead(tasks(), threads=count, ahead=count)) as staged:
            for batch, findings, moves, swaps in staged:
                self._exchange(moves, swaps)
                yield batch, findings

    def lent(self, spec: Spec, state: State) -> tuple[Spec, State]:
        """With the cache in place of the host's tables."""
        return self._spec(spec), _with_stacks(spec.layout, state, self.arrays)

    def step(
        self, step: Callable[..., tuple[State, T]], spec: Spec, state: State, batch: Batch
    ) -> tuple[State, T]:
        state, info = step(*self.lent(spec, state), batch)
        pairs = zip(spec.layout.stacks, state.tables, strict=True)
        self.arrays = tuple(arrays for stack, arrays in pairs if stack.on_host)
        return _with_stacks(spec.layout, state, self._tables), info

    def flush(self) -> None:
        """Writes back the rows that may have changed since the last flush."""
        self._last_return.result()
        slots = {n: np.flatnonzero(own.used > self._flushed) for n, own in self._maps.items()}
        changed = store.read(self._layout, self.arrays, "own", slots)
        rows = {name: self._held[name][own] for name, own in slots.items()}
        store.write(self._host, self._tables, changed, rows)
        self._flushed = max(self._turn - 1, 0)  # the turn's batches may not all have been taken

    def _assign(self, table: str, ids: np.ndarray, turn: int) -> tuple[np.ndarray, Moves]:
        if (found := self._maps[table].assign(ids, turn)) is None:
            raise Error(
                f"A batch reads more than {self._slots[table]:,} rows of table {table!r}, which is "
                "all that its cache holds. Raise embedding.cache_rows."
            )
        return found

    def _stage(
        self, batch: Batch, findings: Any, awaited: Mapping[str, Future[tuple[np.ndarray, Moves]]]
    ) -> tuple[Batch, Any, dict[str, Moves], list[_Swap]]:
        assigned = {name: future.result() for name, future in awaited.items()}
        cache.replace_ids(batch, self._fields, {n: own for n, (own, _) in assigned.items()})
        moves, returned, swaps = {n: own for n, (_, own) in assigned.items()}, self._returned, []
        for at, host in enumerate(self._host.stacks):
            own = _addresses(host, self._layout.stacks[at], moves)
            dirty = own.slots[(own.evicted >= 0) & self._trains]
            leaving = self._sent(self._padded(dirty)) if len(dirty) else None
            load, stale = self._load(at, own.rows, own.slots), own.left_in > returned
            swaps.append(_Swap(own, load, leaving, stale & self._trains))
        return feed.put(self._layout.mesh, batch), findings, moves, swaps

    def _load(self, stack: int, rows: np.ndarray, slots: np.ndarray) -> _Load | None:
        if not len(rows):
            return None
        places, rows = self._padded(slots), np.ascontiguousarray(rows)
        values = {n: cache.gather(a, rows, len(places)) for n, a in self._tables[stack].items()}
        return _Load(*self._sent((places, values)))

    def _padded(self, slots: np.ndarray) -> np.ndarray:
        """To one of few lengths, since the steps wait while a program is compiled for each."""
        return transfers.padded(slots, 1 << (max(len(slots), self._least) - 1).bit_length())

    def _sent(self, arrays: Any) -> Any:
        return jax.device_put(arrays, replicated(self._layout.mesh))

    def _exchange(self, moves: Mapping[str, Moves], swaps: list[_Swap]) -> None:
        """Queues a turn's moves on the devices, behind the steps of the turn before."""
        self._turn, left, earlier = self._turn + 1, [], self._last_return
        for at, (own, load, leaving, _) in enumerate(swaps):
            if leaving is not None:
                values = {n: transfers.take_rows(a, leaving) for n, a in self.arrays[at].items()}
                left.append((self._tables[at], own.evicted[own.evicted >= 0], values))
            self._put(at, load)
        self._last_return = self._returning.submit(
            self._give_back, earlier, left, moves, self._turn
        )
        for at, (own, _, _, stale) in enumerate(swaps):
            if stale.any():
                earlier.result()
                self._put(at, self._load(at, own.rows[stale], own.slots[stale]))

    def _put(self, stack: int, load: _Load | None) -> None:
        if load is not None:
            for name, array in self.arrays[stack].items():
                self.arrays[stack][name] = transfers.put_rows(array, load.slots, load.values[name])

    def _give_back(
        self, earlier: Future[None], left: list[Any], moves: Mapping[str, Moves], turn: int
    ) -> None:
        earlier.result()  # so that an error reaches whoever waits for a later turn
        for arrays, rows, values in left:
            for name, array in values.items():
                arrays[name][rows] = transfers.to_host(array)[: len(rows)]
        self._returned = turn
        for name, own in moves.items():
            self._held[name][own.slots] = own.rows


def cache_for(
    spec: Spec, state: State, data: Dataset, together: int = 1, *, trains: bool
) -> Cache | None:
    """One for so many batches at a time, if any table lies on the host."""
    if not spec.layout.on_host:
        return None
    return Cache(spec, state, data.encoding.schema, together * data.batch_size, trains=trains)


def batches(
    cache: Cache | None, spec: Spec, data: Dataset, split: str, **options: Any
) -> Generator[tuple[Batch, Any], None, None]:
    if cache is None:
        return feed.device_batches(spec.layout.mesh, data, split, **options)
    return cache.batches(data, split, **options)


def _cached(spec: Spec, slots: Mapping[str, int]) -> Spec:
    return dataclasses.replace(spec, layout=spec.layout.cached(slots))


def _with_stacks(layout: Layout, state: State, arrays: Any) -> State:
    """With these arrays for the stacks that lie on the host."""
    given, pairs = iter(arrays), zip(layout.stacks, state.tables, strict=True)
    return dataclasses.replace(
        state, tables=tuple(next(given) if s.on_host else a for s, a in pairs)
    )


def _addresses(host: Stack, cached: Stack, moves: Mapping[str, Moves]) -> Moves:
    """The moves of a stack's tables end to end, each shifted to where its table starts."""
    parts = [np.zeros((4, 0), np.int32)]
    for there, here in zip(host.placed, cached.placed, strict=True):
        if own := moves.get(there.table.name):
            evicted = np.where(own.evicted < 0, -1, own.evicted + there.start)
            parts.append(
                np.stack([own.rows + there.start, own.slots + here.start, evicted, own.left_in])
            )
    return Moves(*np.hstack(parts))
