"""Sizes the exchange buffers of sharded stacks and of dynamic tables' keys from a sample batch."""

import dataclasses
import math
import operator
from typing import Any

import jax
import numpy as np

from jctr.data.batch import Batch
from jctr.embedding.dynamic.directory import Directory
from jctr.embedding.layout import Layout, Stack
from jctr.kv import words
from jctr.kv.index import bucket_of


def sized(layout: Layout, sample: Batch) -> Layout:
    """`layout` with buffers that suit global batches like `sample`."""
    local = layout.mesh.devices.shape[1]
    return dataclasses.replace(
        layout,
        stacks=tuple(with_capacities(stack, sample, local) for stack in layout.stacks),
        directories=tuple(_for_keys(each, sample, local) for each in layout.directories),
    )


def with_capacities(stack: Stack, sample: Batch, local: int, *, senders: int = 0) -> Stack:
    """`stack` with room for a little more than `sample` sends. Any more costs extra rounds.

    `sample` is a global batch, or else the share of the first `senders` devices.
    """
    if stack.shards == 1:
        return stack
    samples, fields, rows, keys = _entries(sample)
    if keys is not None:
        rows = _as_if_admitted(stack, rows, fields, keys)
    places = stack.places(range(fields.max(initial=0) + 1))[:, fields]
    own = (rows >= 0) & (places[1] > 0)
    addresses = stack.address(rows[own].astype(np.int64), *places[:, own])
    device = samples[own] // -(-len(sample.keys) // (senders or stack.shards))
    room = _rooms(device, local, addresses, stack.shards, stack.shard_rows)
    return dataclasses.replace(stack, capacities=room)


def _for_keys(directory: Directory, sample: Batch, local: int) -> Directory:
    if (shards := directory.shards) == 1:
        return directory
    samples, fields, rows, keys = _entries(sample)
    assert keys is not None
    counts, firsts, places = (np.ones(len(rows), np.int32) * fill for fill in (1, 0, -1))
    for space, first in zip(directory.spaces, directory.first_buckets, strict=False):
        own = np.any([(fields == f) & (rows == rare) for f, rare in space.rare_rows], axis=0)
        _, at, numbers = np.unique(words.to_host(keys[own]), return_index=True, return_inverse=True)
        counts[own], firsts[own] = space.buckets, first
        places[own] = np.flatnonzero(own)[at][numbers]  # the first entry that has the same key
    owners = (firsts + np.asarray(jax.jit(bucket_of)(keys, counts), np.int64)) % shards
    device, asks = samples // -(-len(sample.keys) // shards), places >= 0
    room = _rooms(device[asks], local, (owners * len(rows) + places)[asks], shards, len(rows))
    return dataclasses.replace(directory, capacities=room)


def _entries(batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    """Each entry's sample, field, row and 64-bit key."""
    samples, fields = (index.ravel() for index in np.indices(batch.keys.shape))
    rows = batch.keys.ravel()
    wide: list[Any] = [batch.wide_keys]
    if batch.lists is not None:
        lists = batch.lists.map_ids(operator.itemgetter(batch.lists.ids >= 0))
        lengths = np.diff(lists.offsets)
        sample, column = (np.repeat(i.ravel(), lengths.ravel()) for i in np.indices(lengths.shape))
        samples = np.concatenate([samples, sample])
        fields = np.concatenate([fields, batch.keys.shape[1] + column])
        rows = np.concatenate([rows, lists.ids])
        wide.append(lists.wide_ids)
    keys = None if batch.wide_keys is None else np.vstack([w.reshape(-1, 2) for w in wide])
    return samples, fields, rows, keys


def _as_if_admitted(
    stack: Stack, rows: np.ndarray, fields: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    """`rows` with each dynamic id at some row of its own, as in a table that holds them all."""
    rows = rows.copy()
    for field, placed in stack.readers.items():
        if placed.table.dynamic and (own := (fields == field) & (rows >= 0)).any():
            distinct, numbers = np.unique(words.to_host(keys[own]), return_inverse=True)
            spots = np.random.default_rng(field).integers(placed.table.rows, size=len(distinct))
            rows[own] = spots[numbers]
    return rows


def _rooms(
    devices: np.ndarray, local: int, addresses: np.ndarray, owners: int, span: int
) -> tuple[int, int]:
    """The most distinct addresses that a device, and then a node, has for one owner, and a margin
    for chance. Each owner has `span` addresses."""

    def room(senders: np.ndarray) -> int:
        distinct = np.unique(senders * (owners * span) + addresses)
        most = np.bincount(distinct // span).max(initial=0)
        return min(8 * math.ceil((1.02 * most + 3 * math.sqrt(most) + 1) / 8), span)

    at_source = room(devices)
    return at_source, min(room(devices // local), local * at_source)
