"""A state as named arrays on the host, free of any mesh."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jctr._storage import Arrays
from jctr.embedding import logical
from jctr.embedding.layout import Placed
from jctr.embedding.optimizers import SparseOptimizer
from jctr.errors import Error
from jctr.routing.mesh import whole
from jctr.training.optimizer import OptimizerConfig
from jctr.training.state import Spec, State
from jctr.training.step import init

Shapes = dict[tuple[str, ...], tuple[int, ...]]


def take(spec: Spec, state: State) -> Arrays:
    """Copies a state to the host. Every process must call this."""
    # Without the copy, a CPU would give views of buffers that the next step overwrites.
    dense = {path: np.array(array) for path, array in _named(_without_tables(state)).items()}
    return dense | _named({"tables": logical.to_host(spec.layout, state.tables)})


def for_scoring(spec: Spec) -> Spec:
    """`spec` with optimizers that hold no state, so that only weights are restored."""

    def stateless(placed: Placed) -> Placed:
        table = dataclasses.replace(placed.table, optimizer=SparseOptimizer(name="sgd"))
        return dataclasses.replace(placed, table=table)

    stacks = tuple(
        dataclasses.replace(s, placed=tuple(map(stateless, s.placed))) for s in spec.layout.stacks
    )
    layout = dataclasses.replace(spec.layout, stacks=stacks)
    optimizer = OptimizerConfig(name="sgd", average=spec.optimizer.average)
    return dataclasses.replace(spec, layout=layout, optimizer=optimizer, transformation=None)


def shapes(spec: Spec) -> Shapes:
    """The arrays that a snapshot of this model holds."""
    dense = {path: leaf.shape for path, leaf in _named(_blank(spec)).items()}
    return dense | {
        ("tables", placed.table.role, placed.table.name, name): (placed.table.rows, width)
        for stack in spec.layout.stacks
        for placed in stack.placed
        for name, width in stack.widths.items()
    }


def restore(spec: Spec, arrays: Arrays, origin: str) -> State:
    """Puts a snapshot on the devices of `spec`, if it holds every array at its right size."""
    tables: logical.HostTables = {}
    for path, shape in shapes(spec).items():
        if path not in arrays or arrays[path].shape != shape:
            what = f"the {path[1]} table {path[2]!r}" if path[0] == "tables" else "/".join(path)
            found = f"has shape {arrays[path].shape} for" if path in arrays else "lacks"
            raise Error(
                f"{origin} {found} {what}, where the model needs {path[-1]} of shape {shape}. "
                "Use the config and model that it was trained with, or a whole copy of it."
            )
        if path[0] == "tables":
            tables.setdefault(path[1], {}).setdefault(path[2], {})[path[3]] = arrays[path]
    blank, sharding = _blank(spec), whole(spec.layout.mesh)
    leaves = [
        jax.make_array_from_callback(arrays[path].shape, sharding, arrays[path].copy().__getitem__)
        for path in _named(blank)
    ]
    state = jax.tree.unflatten(jax.tree.structure(blank), leaves)
    return dataclasses.replace(state, tables=logical.to_devices(spec.layout, tables))


def _blank(spec: Spec) -> State:
    return _without_tables(init.eval_shape(spec, jax.random.key(0)))


def _without_tables(state: State) -> State:
    return dataclasses.replace(state, tables=())


def _named(tree: Any) -> dict[tuple[str, ...], Any]:
    return {
        tuple(jax.tree_util.keystr((key,), simple=True) for key in path): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
