"""Keeps the sizes of tables out of compiled programs, so that another vocabulary reuses them.

A generic spec has one table where a stack had several, and each field's first row there is an
argument of the program.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32

from jctr._util.programs import jit_with
from jctr.data.batch import Batch
from jctr.embedding import store, tables
from jctr.embedding.layout import Placed, Stack
from jctr.kernels.gather import bag_of_each
from jctr.training import step
from jctr.training.forward import slot_fields
from jctr.training.state import Prior, Spec, State


class Generic(NamedTuple):
    spec: Spec
    starts: Int32[np.ndarray, " slots"] | None
    """None if `spec` has the original's tables."""


@functools.lru_cache(maxsize=16)
def of(spec: Spec) -> Generic:
    """Dynamic tables, and tables or lists that a mesh divides, keep their own programs."""
    layout, starts = spec.layout, dict[int, int]()
    # The state has the values of these.
    spec = dataclasses.replace(spec, prior=spec.prior and Prior(), first_rows=())
    readers = [(slot, placed) for s in layout.stacks for slot, placed in s.readers.items()]
    agreed = all(starts.setdefault(slot, placed.start) == placed.start for slot, placed in readers)
    divided = any(s.shards > 1 or (s.lists and layout.mesh.size > 1) for s in layout.stacks)
    if not agreed or divided or layout.directories:
        return Generic(_first_equal(spec), None)
    layout = dataclasses.replace(layout, stacks=tuple(map(_as_one_table, layout.stacks)))
    by_slot = np.array([starts.get(slot, 0) for slot in range(len(slot_fields(spec)))], np.int32)
    return Generic(_first_equal(dataclasses.replace(spec, layout=layout)), by_slot)


def taking_starts(function: Callable[[Spec, State, Batch], Any]) -> Callable[..., Any]:
    """`function` for a generic spec, with its `starts` after the batch, or the stacked batches."""

    def with_starts(spec: Spec, state: State, batch: Batch, starts: Array | None) -> Any:
        if starts is not None:
            shift = functools.partial(_shifted, starts)
            batch = (shift if batch.weights.ndim == 1 else jax.vmap(shift))(batch)
        return function(spec, state, batch)

    with_starts.__name__ = function.__name__  # for profiles
    return with_starts


def init(spec: Spec, seed: int) -> State:
    """A fresh state, whose tables are where their placement says."""
    key, layout = jax.random.key(seed), spec.layout
    small = layout.cached({table.name: 1 for table in layout.on_host})
    program = of(dataclasses.replace(spec, layout=small)).spec
    state = creator(program)(key, tables.facts_of(small), spec.prior)
    found = tuple(
        store.first_on_host(layout, stack, step.first_keys(key)[1]) if stack.on_host else arrays
        for stack, arrays in zip(layout.stacks, state.tables, strict=True)
    )
    return step.with_first_rows(spec, dataclasses.replace(state, tables=found))


def blank(spec: Spec) -> State:
    """The shapes and types of a state."""
    key = jax.eval_shape(jax.random.key, 0)
    return creator(of(spec).spec).eval_shape(key, tables.facts_of(spec.layout), spec.prior)


@functools.lru_cache(maxsize=4)
def creator(program: Spec) -> Any:
    return jit_with(step.init_from, program)


@functools.lru_cache(maxsize=64)
def _first_equal(spec: Spec) -> Spec:
    """A cache compares a spec in full at every call, unless it is the very one that it holds."""
    return spec


def _as_one_table(stack: Stack) -> Stack:
    table = dataclasses.replace(stack.like, rows=stack.shard_rows, fields=tuple(stack.readers))
    return dataclasses.replace(stack, placed=(Placed(table, 0, 1, 0),))


def _shifted(starts: Array, batch: Batch) -> Batch:
    def moved(rows: Array, by: Array) -> Array:
        return jnp.where(rows >= 0, rows + by, rows)

    singles, lists = batch.keys.shape[1], batch.lists
    if lists is not None:
        column = bag_of_each(lists.offsets, len(lists.ids)) % (lists.offsets.shape[1] - 1)
        lists = lists._replace(ids=moved(lists.ids, starts[singles + column]))
    return batch._replace(keys=moved(batch.keys, starts[None, :singles]), lists=lists)
