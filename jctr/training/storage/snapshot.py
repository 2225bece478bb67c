"""A state as named arrays on the host, free of any mesh.

A dynamic table is its reserved rows and then one row for each of its keys, which lie under `keys`.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jctr.checkpoint.storage import Arrays
from jctr.embedding import logical
from jctr.embedding.dynamic import host_keys
from jctr.embedding.dynamic.host_keys import Keyed
from jctr.embedding.layout import Placed
from jctr.embedding.optimizers import SparseOptimizer
from jctr.errors import Error
from jctr.routing.mesh import replicated
from jctr.training.devices import generic, memory
from jctr.training.optimizer import OptimizerConfig
from jctr.training.state import Spec, State

Snapshot = dict[tuple[str, ...], np.ndarray]
Shapes = dict[tuple[str, ...], tuple[int, ...]]


def take(spec: Spec, state: State) -> Snapshot:
    """Copies to the host what `spec` names of a state. Every process must call this."""
    # Without the copy, a CPU would give views of buffers that the next step overwrites.
    dense = {path: np.array(array) for path, array in _named(_replicated(state)).items()}
    keys, in_use = host_keys.to_host(spec.layout, state.ids.directories if state.ids else ())
    slots = {("keys", n, "slots"): np.array(s.slots) for n, s in spec.layout.key_spaces.items()}
    tables = logical.to_host(spec.layout, state.tables, in_use)
    return dense | slots | _named({"keys": keys, "tables": tables})


def keys_of(arrays: Arrays, table: str) -> Keyed:
    return Keyed._make(arrays["keys", table, name] for name in Keyed._fields)


def for_scoring(spec: Spec) -> Spec:
    """`spec` without what only training needs, so that only weights and keys are restored."""

    def stateless(placed: Placed) -> Placed:
        table = dataclasses.replace(
            placed.table, optimizer=SparseOptimizer(name="sgd"), decays=False
        )
        return dataclasses.replace(placed, table=table)

    stacks = tuple(
        dataclasses.replace(s, placed=tuple(map(stateless, s.placed))) for s in spec.layout.stacks
    )
    layout = dataclasses.replace(spec.layout, stacks=stacks, sketch_size=0)
    optimizer = OptimizerConfig(name="sgd", average=spec.optimizer.average)
    return dataclasses.replace(
        spec, layout=layout, optimizer=optimizer, transformation=None, first_rows=()
    )


def shapes(spec: Spec, sizes: Mapping[str, int] | None = None) -> Shapes:
    """The arrays that a snapshot of this model holds, if dynamic tables have `sizes` ids."""
    found = {path: leaf.shape for path, leaf in _named(_blank(spec)).items() if leaf.size}
    rows = {}
    for name, space in spec.layout.key_spaces.items():
        size = (sizes or {}).get(name, 0)
        rows[name], found["keys", name, "slots"] = space.reserved + size, ()
        found |= {("keys", name, field): (size,) for field in Keyed._fields}
    return found | {
        ("tables", table.role, table.name, name): (rows.get(table.name, table.rows), width)
        for stack in spec.layout.stacks
        for table in (placed.table for placed in stack.placed)
        for name, width in stack.widths.items()
    }


def restore(spec: Spec, arrays: Arrays, origin: str) -> tuple[Spec, State]:
    """Puts a snapshot on the devices of `spec`, if it holds every array at its right size.

    The spec that is returned has the snapshot's room in its dynamic tables.
    """
    spaces, tables = spec.layout.key_spaces, defaultdict[str, Any](lambda: defaultdict(dict))
    sizes = {name: np.size(arrays.get(("keys", name, "keys"), ())) for name in spaces}
    for path, shape in shapes(spec, sizes).items():
        _require(arrays, path, shape, origin)
        if path[0] == "tables":
            tables[path[1]][path[2]][path[3]] = arrays[path]
    if spaces:
        spec = resized(spec, {name: int(arrays["keys", name, "slots"]) for name in spaces})
    memory.check(spec, 0)
    directories, in_use = host_keys.to_devices(spec.layout, {n: keys_of(arrays, n) for n in spaces})

    def placed(array: np.ndarray) -> jax.Array:
        sharding = replicated(spec.layout.mesh)
        return jax.make_array_from_callback(array.shape, sharding, array.copy().__getitem__)

    blank = _blank(spec)
    leaves = [
        placed(arrays[path] if leaf.size else np.zeros(leaf.shape, leaf.dtype))
        for path, leaf in _named(blank).items()
    ]
    state = jax.tree.unflatten(jax.tree.structure(blank), leaves)
    if state.ids:
        counts = placed(np.array(list(sizes.values()), np.int32))
        state = state.replace(ids=state.ids._replace(directories=directories, sizes=counts))
    return spec, state.replace(tables=logical.to_devices(spec.layout, tables, in_use))


def resized(spec: Spec, slots: Mapping[str, float]) -> Spec:
    """`spec` with room for that many slots in some dynamic tables, as far as each may grow."""
    spaces = {name: spec.layout.key_spaces[name].with_room(n) for name, n in slots.items()}
    return dataclasses.replace(spec, layout=spec.layout.resized(spaces))


def _require(arrays: Arrays, path: tuple[str, ...], shape: tuple[int, ...], origin: str) -> None:
    if path not in arrays or arrays[path].shape != shape:
        what = f"the {path[1]} table {path[2]!r}" if path[0] == "tables" else "/".join(path)
        found = f"has shape {arrays[path].shape} for" if path in arrays else "lacks"
        raise Error(
            f"{origin} {found} {what}, where the model needs {path[-1]} of shape {shape}. "
            "Use the config and model that it was trained with, or a whole copy of it."
        )


def _blank(spec: Spec) -> State:
    return _replicated(generic.blank(spec))


def _replicated(state: State) -> State:
    """The part of a state that is stored as it is."""
    ids = state.ids and state.ids._replace(directories=(), sizes=None)  # type: ignore[arg-type]
    return dataclasses.replace(state, tables=(), ids=ids)


def _named(tree: Any) -> dict[tuple[str, ...], Any]:
    return {
        tuple(jax.tree_util.keystr((key,), simple=True) for key in path): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
