"""Gives each row that training never reads the mean of those that its field does read.

Such a row still has its first values, near zero, and the rest of the model has never met those: a
null in a column that had none would get a score that means nothing.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from jctr.data.loader.dataset import Dataset
from jctr.embedding import transfers
from jctr.embedding.layout import Stack
from jctr.embedding.tables import StackArrays
from jctr.kernels.gather import take
from jctr.kernels.row_update import put
from jctr.routing.mesh import AXES, REPLICATED
from jctr.training.devices import generic
from jctr.training.state import Spec, State

_Pieces = Iterator[np.ndarray]


def filled(spec: Spec, state: State, data: Dataset, *, warm: bool) -> State:
    """This donates the tables' weights. In a `warm` start, an earlier run may have trained a row,
    which only the optimizer's state can show."""
    tables, layout = [dict(arrays) for arrays in state.tables], spec.layout
    stacks = list(zip(layout.stacks, generic.of(spec).spec.layout.stacks, tables, strict=True))
    for unread in data.unread() if spec.prior else ():
        for stack, program, arrays in stacks:
            others = {name: array for name, array in arrays.items() if name != "weights"}
            for placed in stack.placed:
                if placed.table.name == unread.table and (others or not warm):
                    typical = stack.address(unread.typical, *placed.place)
                    pieces = (stack.address(rows, *placed.place) for rows in unread.rows())
                    fill = _on_host if stack.on_host else _filler(layout.mesh, program)
                    arrays["weights"] = fill(arrays["weights"], others, typical, pieces)
    return dataclasses.replace(state, tables=tuple(tables))


def _on_host(weights: Any, state: StackArrays, typical: np.ndarray, pieces: _Pieces) -> Any:
    mean = np.asarray(jnp.asarray(weights[typical], jnp.float32).mean(axis=0))
    for rows in pieces:
        for array in state.values():
            rows = rows[~array[rows].any(axis=1)]
        weights[rows] = mean
    return weights


@functools.lru_cache(maxsize=16)
def _filler(mesh: Mesh, stack: Stack) -> Any:
    """The devices exchange a field's mean once, and then don't wait for each other."""

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=(stack.partition, REPLICATED), out_specs=REPLICATED)
    def mean_of(weights: Array, typical: Array) -> Array:
        found = take(weights, transfers.own_rows(stack, typical)).astype(jnp.float32)
        return (jax.lax.psum(found, AXES) if stack.shards > 1 else found).mean(axis=0)

    specs = stack.partition, stack.partition, REPLICATED, REPLICATED

    @functools.partial(jax.jit, donate_argnums=0)
    @jax.shard_map(mesh=mesh, in_specs=specs, out_specs=stack.partition)
    def write(weights: Array, state: StackArrays, mean: Array, rows: Array) -> Array:
        rows = transfers.own_rows(stack, rows)
        for array in state.values():
            rows = jnp.where(take(array, rows).any(axis=1), -1, rows)
        return put(weights, rows, mean[None].astype(weights.dtype))

    def fill(weights: Array, state: StackArrays, typical: np.ndarray, pieces: _Pieces) -> Array:
        mean = None
        for rows in pieces:
            mean = mean_of(weights, typical) if mean is None else mean
            rows = transfers.padded(rows, transfers.length(1, rows))
            weights = write(weights, state, mean, rows).block_until_ready()
        return weights

    return fill
