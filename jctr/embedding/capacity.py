"""Sizes the exchange buffers of sharded stacks from a sample batch."""

import dataclasses
import math
import operator
from typing import Any

import numpy as np

from jctr.data.batch import Batch
from jctr.embedding.layout import Stack
from jctr.kv import words


def with_capacities(stack: Stack, sample: Batch, local: int, *, senders: int = 0) -> Stack:
    """`stack` with room for a little more than `sample` sends. Any more costs extra rounds.

    `sample` is a global batch, or else the share of the first `senders` devices.
    """
    if stack.shards == 1:
        return stack
    samples, addresses = _addresses(stack, sample)
    device = samples // -(-len(sample.keys) // (senders or stack.shards))
    at_source = min(_room(stack, device, addresses), stack.shard_rows)
    at_relay = min(_room(stack, device // local, addresses), stack.shard_rows, local * at_source)
    return dataclasses.replace(stack, capacities=(at_source, at_relay))


def _addresses(stack: Stack, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """For each entry that reads the stack, its sample and its address."""
    samples, fields = (index.ravel() for index in np.indices(batch.keys.shape))
    rows = batch.keys.ravel()
    wide: list[Any] = [batch.wide_keys]
    if batch.lists is not None:
        lists = batch.lists.map_ids(operator.itemgetter(batch.lists.ids >= 0))
        lengths = np.diff(lists.offsets)
        sample, column = (np.repeat(i.ravel(), lengths.ravel()) for i in np.indices(lengths.shape))
        samples = np.concatenate([samples, sample])
        fields = np.concatenate([fields, stack.first_list + column])
        rows = np.concatenate([rows, lists.ids])
        wide.append(lists.wide_ids)
    if batch.wide_keys is not None:
        rows = _as_if_admitted(stack, rows, fields, np.vstack([w.reshape(-1, 2) for w in wide]))
    places = stack.places(range(fields.max(initial=0) + 1))[:, fields]
    own = (rows >= 0) & (places[1] > 0)
    return samples[own], stack.address(rows[own].astype(np.int64), *places[:, own])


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


def _room(stack: Stack, senders: np.ndarray, addresses: np.ndarray) -> int:
    """The most distinct addresses that a sender has for one owner, and a margin for chance."""
    distinct = np.unique(senders * (stack.shards * stack.shard_rows) + addresses)
    most = np.bincount(distinct // stack.shard_rows).max(initial=0)
    return 8 * math.ceil((1.02 * most + 3 * math.sqrt(most) + 1) / 8)
