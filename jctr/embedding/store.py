"""The table store: reads and writes the rows of a named table, wherever they lie.

A table's rows come and go as `Rows`, a chunk at a time, with neither padding nor placement.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from jaxtyping import Array, PRNGKeyArray

from jctr._util import threads
from jctr._util.programs import jit_with
from jctr.checkpoint import rows as chunked
from jctr.checkpoint.rows import Numbers, Rows
from jctr.embedding import transfers
from jctr.embedding.layout import Layout, Placed, Stack
from jctr.embedding.tables import StackArrays, Tables, facts_of, init

Name = tuple[str, ...]
"""That of a table's array: "tables", its role, the table's name, and the array's."""

InUse = Mapping[str, Numbers]
"""For the tables that have vacant rows, the others, in the order that they are numbered."""
_ALL: InUse = MappingProxyType({})

Share = Literal["all", "own", "once"]
"""`all` is every row in order, which the processes must read together. `own` is what this process
holds. `once` leaves to the first process what all of them hold."""

FirstRows = tuple[tuple[str, Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]]], ...]
"""For each pretrained table, what reads some of its rows: their numbers, and their vectors."""


def read(layout: Layout, tables: Tables, share: Share, in_use: InUse = _ALL) -> dict[Name, Rows]:
    """Each table's arrays. Nothing is copied yet, so `tables` must outlast their use."""
    found = {}
    for stack, arrays in zip(layout.stacks, tables, strict=True):
        for placed in stack.placed:
            used = in_use.get(placed.table.name, range(placed.table.rows))
            parts = [*_parts(stack, placed, used, share)]
            for name, width in stack.widths.items():
                rows = Rows((len(used), width), stack.dtypes[name])
                for device, numbers, own in parts:
                    if source := transfers.reader(layout.mesh, stack, arrays[name], device):
                        gather = functools.partial(_gather, source, stack, placed, own)
                        rows = rows.with_rows(numbers, gather, collective=device is None)
                found[_name(placed, name)] = rows
    return found


def write(
    layout: Layout, tables: Tables, arrays: Mapping[Name, Any], in_use: InUse = _ALL
) -> Tables:
    """The tables, which are donated, with the rows of `arrays` written in."""

    def written(stack: Stack, name: str, array: Any) -> Any:
        owned = [
            (placed, chunk)
            for placed in stack.placed
            for chunk in Rows.of(arrays[_name(placed, name)]).chunks
        ]

        def addresses(at: int) -> np.ndarray:
            placed, chunk = owned[at]
            rows, used = chunked.listed(chunk.numbers), in_use.get(placed.table.name)
            return stack.address(
                used[rows] if isinstance(used, np.ndarray) else rows, *placed.place
            )

        return transfers.with_chunks(array, [chunk for _, chunk in owned], addresses)

    return tuple(
        {name: written(stack, name, array) for name, array in named.items()}
        for stack, named in zip(layout.stacks, tables, strict=True)
    )


def first_on_host(layout: Layout, stack: Stack, key: PRNGKeyArray) -> StackArrays:
    """A stack with the first values that it would have on the devices, which work them out."""
    arrays = {name: _zeros(layout, stack, name) for name in stack.widths}
    size = min(stack.shard_rows, chunked.chunk_rows(stack.like.dim))
    (facts,) = facts_of(dataclasses.replace(layout, stacks=(stack,)))
    piece = dataclasses.replace(layout, stacks=(dataclasses.replace(stack, shard_rows=size),))
    create = jit_with(lambda *arguments: init(piece, *arguments)[0]["weights"])

    def fill(first: int) -> None:
        rows = arrays["weights"][first : first + size]
        shifted = facts | {"start": facts["start"] - np.int32(first)}
        rows[:] = transfers.to_host(create(key, (shifted,)))[: len(rows)]

    fill(0)  # or every thread would compile
    collections.deque(threads.map_parallel(fill, range(size, stack.shard_rows, size)), 0)
    return arrays


def zeros(layout: Layout) -> Tables:
    return tuple({name: _zeros(layout, s, name) for name in s.widths} for s in layout.stacks)


def with_first_rows(layout: Layout, tables: Tables, first_rows: FirstRows) -> Tables:
    """The tables, which are donated, with those vectors written in. This can be traced."""
    readers, written = dict(first_rows), [dict(arrays) for arrays in tables]
    for stack, arrays in zip(layout.stacks, written, strict=True):
        for placed in stack.placed if stack.like.role == "embedding" else ():
            for rows, vectors in readers.get(placed.table.name, tuple)():
                values = np.tile(vectors, stack.like.dim // vectors.shape[1])
                arrays["weights"] = transfers.with_rows(
                    layout.mesh,
                    stack.partition,
                    arrays["weights"],
                    stack.address(rows, *placed.place),
                    values.astype(stack.dtypes["weights"]),
                )
    return tuple(written)


def grown(layout: Layout, tables: Tables, larger: Layout, *, donate: bool) -> Tables:
    """The tables in a layout with more slots, each of which has the row of the slot that it was
    split from. The rows stay on the devices, and an array is freed once it has been moved."""
    stacks = dict(zip(layout.stacks, tables, strict=True))
    places = {_name(p, ""): (stack, p) for stack in stacks for p in stack.placed}

    def addresses(stack: Stack, placed: Placed) -> Iterator[np.ndarray]:
        (old_stack, old), size = places[_name(placed, "")], chunked.chunk_rows(stack.like.dim)
        space = layout.key_spaces.get(placed.table.name)
        for start in range(0, placed.table.rows, size):
            rows = parents = np.arange(start, min(start + size, placed.table.rows))
            if space:
                parents = np.minimum(rows, space.reserved + (rows - space.reserved) % space.slots)
            yield np.stack(
                [old_stack.address(parents, *old.place), stack.address(rows, *placed.place)]
            )

    def moved(stack: Stack, name: str) -> Array:
        new = _zeros(larger, stack, name)
        size = min(stack.shards * stack.shard_rows, chunked.chunk_rows(stack.like.dim))
        for placed in stack.placed:
            old_stack = places[_name(placed, "")][0]
            old, pairs = stacks[old_stack][name], addresses(stack, placed)
            new = transfers.moved(layout.mesh, stack.partition, old, new, pairs, size)
            waiting[old_stack, name] -= 1
            if donate and not waiting[old_stack, name]:
                old.delete()
        return new

    waiting = {(stack, name): len(stack.placed) for stack in stacks for name in stack.widths}
    return tuple(
        stacks.get(stack) or {name: moved(stack, name) for name in stack.widths}
        for stack in larger.stacks
    )


def _name(placed: Placed, array: str) -> Name:
    return "tables", placed.table.role, placed.table.name, array


def _parts(
    stack: Stack, placed: Placed, used: Numbers, share: Share
) -> Iterator[tuple[int | None, Numbers, Numbers]]:
    """Each device, or None for all together, with the numbers and the table rows that it gives."""
    if stack.shards == 1:
        if share != "once" or jax.process_index() == 0:
            yield 0, range(len(used)), used
    elif share == "all":
        yield None, range(len(used)), used
    else:
        for turn in range(placed.spread):
            if isinstance(used, range):
                numbers: Numbers = used[turn :: placed.spread]
                own = numbers
            else:
                own = used[numbers := np.flatnonzero(used % placed.spread == turn)]
            yield (placed.device + turn) % stack.shards, numbers, own


def _gather(
    source: transfers.Reader, stack: Stack, placed: Placed, rows: Numbers, cut: slice
) -> np.ndarray:
    return source(stack.address(chunked.listed(rows[cut]), *placed.place))


def _zeros(layout: Layout, stack: Stack, name: str) -> Any:
    shape, dtype = (stack.shards * stack.shard_rows, stack.widths[name]), stack.dtypes[name]
    if stack.on_host:
        return np.zeros(shape, dtype)
    sharding = NamedSharding(layout.mesh, stack.partition)
    return jax.jit(functools.partial(jnp.zeros, shape, dtype), out_shardings=sharding)()
