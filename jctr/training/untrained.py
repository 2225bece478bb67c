"""Gives each row that training never reads the mean of those that its field does read.

Such a row still has its first values, near zero, and the rest of the model has never met those: a
null in a column that had none would get a score that means nothing.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from jctr.data.loader.dataset import Dataset
from jctr.data.loader.usage import TYPICAL_ROWS, Unread
from jctr.embedding.layout import Stack
from jctr.embedding.logical import own_rows
from jctr.embedding.tables import StackArrays
from jctr.kernels.gather import take
from jctr.kernels.row_update import put
from jctr.routing.mesh import AXES, REPLICATED
from jctr.training.devices import generic
from jctr.training.state import Spec, State

_MOST_ROWS = 1 << 20


def filled(spec: Spec, state: State, data: Dataset, *, warm: bool) -> State:
    """This donates the tables' weights. In a `warm` start, an earlier run may have trained a row,
    which only the optimizer's state can show."""
    if spec.prior is None or not (found := data.unread()):
        return state
    tables, stacks = [], zip(spec.layout.stacks, generic.of(spec).spec.layout.stacks, strict=True)
    for (stack, program), arrays in zip(stacks, state.tables, strict=True):
        others = dict(arrays)
        weights, (typical, targets) = others.pop("weights"), _addresses(stack, found)
        size = min(1 << max(targets.shape[1], 2 * len(typical)).bit_length(), _MOST_ROWS)
        for at in range(0, targets.shape[1] if others or not warm else 0, size):
            some = targets[:, at : at + size]
            some = np.pad(some, [(0, 0), (0, size - some.shape[1])], constant_values=-1)
            weights = _filler(spec.layout.mesh, program)(weights, others, typical, *some)
        tables.append(arrays | {"weights": weights})
    return dataclasses.replace(state, tables=tuple(tables))


def _addresses(stack: Stack, found: Sequence[Unread]) -> tuple[np.ndarray, np.ndarray]:
    """Each field's typical rows; and each unread row, above the number of its field."""
    typical, targets = list[np.ndarray](), [np.zeros((2, 0), np.int32)]
    for placed in stack.placed:
        place = placed.device, placed.spread, placed.start
        for own in (own for own in found if own.table == placed.table.name):
            field = np.full(len(own.rows), len(typical))
            targets.append(np.stack([stack.address(own.rows, *place), field]))
            typical.append(stack.address(own.typical, *place))
    return np.array(typical, np.int32).reshape(-1, TYPICAL_ROWS), np.hstack(targets, dtype=np.int32)


@functools.lru_cache(maxsize=16)
def _filler(mesh: Mesh, stack: Stack) -> Any:
    def fill(
        weights: Array, state: StackArrays, typical: Array, rows: Array, fields: Array
    ) -> Array:
        found = take(weights, own_rows(stack, typical)).astype(jnp.float32)
        means = (jax.lax.psum(found, AXES) if stack.shards > 1 else found).mean(axis=1)
        rows = own_rows(stack, rows)
        for array in state.values():
            rows = jnp.where(take(array, rows).any(axis=1), -1, rows)
        return put(weights, rows, means[fields].astype(weights.dtype))

    specs = stack.partition, stack.partition, *[REPLICATED] * 3
    on_mesh = jax.shard_map(fill, mesh=mesh, in_specs=specs, out_specs=stack.partition)
    return jax.jit(on_mesh, donate_argnums=0)
