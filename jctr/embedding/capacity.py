"""Sizes the exchange buffers of sharded stacks from a sample batch."""

import dataclasses
import math

import numpy as np

from jctr.data.batch import Batch
from jctr.embedding.layout import Stack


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
    if batch.lists is not None:
        lengths = np.diff(batch.lists.offsets)
        sample, column = (np.repeat(i.ravel(), lengths.ravel()) for i in np.indices(lengths.shape))
        samples = np.concatenate([samples, sample])
        fields = np.concatenate([fields, stack.first_list + column])
        rows = np.concatenate([rows, batch.lists.ids[batch.lists.ids >= 0]])
    places = stack.places(range(fields.max(initial=0) + 1))[:, fields]
    own = (rows >= 0) & (places[1] > 0)
    return samples[own], stack.address(rows[own].astype(np.int64), *places[:, own])


def _room(stack: Stack, senders: np.ndarray, addresses: np.ndarray) -> int:
    """The most distinct addresses that a sender has for one owner, and a margin for chance."""
    distinct = np.unique(senders * (stack.shards * stack.shard_rows) + addresses)
    most = np.bincount(distinct // stack.shard_rows).max(initial=0)
    return 8 * math.ceil((1.02 * most + 3 * math.sqrt(most) + 1) / 8)
