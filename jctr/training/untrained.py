"""Gives each row that training never reads the mean of those that its field does read.

Such a row still has its first values, near zero, and the rest of the model has never met those: a
null in a column that had none would get a score that means nothing.
"""

import dataclasses
import functools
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
                    rows = stack.address(unread.rows, *placed.place)
                    fill = _on_host if stack.on_host else _filler(layout.mesh, program)
                    arrays["weights"] = fill(arrays["weights"], others, typical, rows)
    return dataclasses.replace(state, tables=tuple(tables))


def _on_host(weights: Any, state: StackArrays, typical: np.ndarray, rows: np.ndarray) -> Any:
    for array in state.values():
        rows = rows[~array[rows].any(axis=1)]
    weights[rows] = jnp.asarray(weights[typical], jnp.float32).mean(axis=0)
    return weights


@functools.lru_cache(maxsize=16)
def _filler(mesh: Mesh, stack: Stack) -> Any:
    def fill(weights: Array, state: StackArrays, typical: Array, rows: Array) -> Array:
        found = take(weights, transfers.own_rows(stack, typical)).astype(jnp.float32)
        mean = (jax.lax.psum(found, AXES) if stack.shards > 1 else found).mean(axis=0)
        rows = transfers.own_rows(stack, rows)
        for array in state.values():
            rows = jnp.where(take(array, rows).any(axis=1), -1, rows)
        return put(weights, rows, mean[None].astype(weights.dtype))

    specs = stack.partition, stack.partition, REPLICATED, REPLICATED
    on_mesh = jax.shard_map(fill, mesh=mesh, in_specs=specs, out_specs=stack.partition)
    program = jax.jit(on_mesh, donate_argnums=0)

    def call(weights: Array, state: StackArrays, typical: Any, rows: Any) -> Array:
        rows = transfers.padded(rows, transfers.length(1, rows))
        return program(weights, state, typical, rows).block_until_ready()

    return call
