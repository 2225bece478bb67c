"""An export's tables: as they are stored, and as its program takes them.

The program takes each stack as one array of any length, with the `starts` of its tables in it. So
that array may hold every row, or only those that one call reads.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jctr.checkpoint import rows as chunked
from jctr.checkpoint.rows import Chunk, Rows
from jctr.checkpoint.storage import Arrays
from jctr.data.features.schema import Schema
from jctr.embedding import transfers
from jctr.embedding.layout import Layout
from jctr.serving import quantize
from jctr.serving.inputs import Inputs

Stacks = tuple[tuple[tuple[str, str], ...], ...]
"""For each, the role and the name of its tables."""

Weights = dict[str, Any]


def stacks_of(layout: Layout) -> Stacks:
    return tuple(tuple((p.table.role, p.table.name) for p in s.placed) for s in layout.stacks)


def stored(weights: Mapping[tuple[str, str], Rows], *, int8: bool) -> Arrays:
    """Each table's `weights`, and if those are in int8, its `scales`."""
    arrays: dict[tuple[str, ...], Rows] = {}
    for table, rows in weights.items():
        if int8 and quantize.shrinks(rows.shape[1]):
            arrays["tables", *table, "weights"] = _quantized(rows, 0, np.int8, rows.shape[1])
            arrays["tables", *table, "scales"] = _quantized(rows, 1, np.float32, 1)
        else:
            arrays["tables", *table, "weights"] = rows
    return arrays


def joined(
    stacks: Stacks, arrays: Arrays, zeros: Callable[[tuple[int, int], np.dtype], Any], *, fill: bool
) -> Weights:
    """Each stack whole, in an array that `zeros` makes. Without `fill`, no row is read."""
    weights: Weights = {}
    for at, kind, tables in _by_array(stacks, arrays):
        starts = np.cumsum([0, *map(len, tables)], dtype=np.int32)
        array = zeros((int(starts[-1]), tables[0].shape[1]), tables[0].dtype)
        weights[f"{kind}/{at}"] = _filled(array, starts, tables) if fill else array
        weights[f"starts/{at}"] = starts[:-1]
    return weights


def for_call(
    stacks: Stacks, arrays: Arrays, schema: Schema, inputs: Inputs
) -> tuple[Weights, Inputs]:
    """Only the rows that a call reads, and the call with their places for ids."""
    names, singles = np.array([field.table for field in schema.slots]), inputs["keys"].shape[1]
    owners = {"keys": np.broadcast_to(np.arange(singles), inputs["keys"].shape)}
    if "list_ids" in inputs:
        owners["list_ids"] = singles + inputs["list_bags"] % (len(names) - singles)
    ids, slots = (np.concatenate([each[n].ravel() for n in owners]) for each in (inputs, owners))
    wanted = {}
    for table in schema.tables:
        own = np.flatnonzero((names == table.name)[slots] & (ids >= 0))
        wanted[table.name], ids[own] = ids[own], np.arange(len(own))
    weights: Weights = {}
    for at, kind, tables in _by_array(stacks, arrays):
        found = [table[wanted[name]] for table, (_, name) in zip(tables, stacks[at], strict=True)]
        starts = np.cumsum([0, *map(len, found)], dtype=np.int32)
        weights[f"{kind}/{at}"] = np.pad(
            np.concatenate(found), [(0, len(ids) - starts[-1]), (0, 0)]
        )
        weights[f"starts/{at}"] = starts[:-1]
    places = zip(owners, np.split(ids, [inputs["keys"].size]), strict=False)
    return weights, inputs | {name: own.reshape(inputs[name].shape) for name, own in places}


def _by_array(stacks: Stacks, arrays: Arrays) -> Iterator[tuple[int, str, list[Any]]]:
    for at, tables in enumerate(stacks):
        for kind in "weights", "scales":
            if ("tables", *tables[0], kind) in arrays:
                yield at, kind, [arrays["tables", *table, kind] for table in tables]


def _filled(array: Any, starts: np.ndarray, tables: Sequence[Rows]) -> Any:
    chunks = [chunk for rows in tables for chunk in rows.chunks]
    shifts = np.repeat(starts[:-1], [len(rows.chunks) for rows in tables])
    return transfers.with_chunks(
        array, chunks, lambda at: shifts[at] + chunked.listed(chunks[at].numbers)
    )


def _quantized(rows: Rows, part: int, dtype: type, width: int) -> Rows:
    """Each part is worked out as it is written, so that no table's scales are held whole."""

    def read(chunk: Chunk) -> np.ndarray:
        return quantize.to_int8(chunk.read())[part]

    chunks = [chunk._replace(read=functools.partial(read, chunk)) for chunk in rows.chunks]
    return dataclasses.replace(rows, shape=(len(rows), width), dtype=np.dtype(dtype), chunks=chunks)
