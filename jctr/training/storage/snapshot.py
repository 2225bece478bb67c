"""A state as named arrays, free of any mesh. Tables are `Rows`, and the rest is on the host.

A dynamic table is its reserved rows and then one row for each of its keys, which lie under `keys`.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jctr.checkpoint import rows as chunked
from jctr.checkpoint.rows import Rows
from jctr.checkpoint.storage import Arrays
from jctr.embedding import store
from jctr.embedding.dynamic import host_keys
from jctr.embedding.dynamic.host_keys import Keyed
from jctr.embedding.layout import Placed
from jctr.embedding.optimizers import SparseOptimizer
from jctr.embedding.tables import Tables
from jctr.errors import Error
from jctr.routing.mesh import replicated
from jctr.training.devices import generic, memory
from jctr.training.optimizer import OptimizerConfig
from jctr.training.state import Spec, State

Snapshot = dict[tuple[str, ...], Any]
Shapes = dict[tuple[str, ...], tuple[int, ...]]


def view(spec: Spec, state: State, share: store.Share = "all") -> Snapshot:
    """What `spec` names of a state, whose tables must outlast its use. Every process calls this."""
    # Without the copy, a CPU would give views of buffers that the next step overwrites.
    dense = {path: np.array(array) for path, array in _named(_replicated(state)).items()}
    keys, in_use = host_keys.to_host(spec.layout, state.ids.directories if state.ids else ())
    slots = {("keys", n, "slots"): np.array(s.slots) for n, s in spec.layout.key_spaces.items()}
    tables = store.read(spec.layout, state.tables, share, in_use)
    return dense | slots | _named({"keys": keys}) | tables


def copied(arrays: Arrays) -> Snapshot:
    """A view that no longer needs its state."""
    tables = {path: array for path, array in arrays.items() if isinstance(array, Rows)}
    return {**arrays} | dict(zip(tables, chunked.copied(list(tables.values())), strict=True))


def take(spec: Spec, state: State) -> Snapshot:
    """With every table whole, as a NumPy array, in every process."""
    return {path: np.asarray(array) for path, array in view(spec, state).items()}


def without_rows(spec: Spec, state: State) -> Snapshot:
    """With no chunks in its tables, to which some can be added for `restore` to write `onto`."""
    return {
        path: dataclasses.replace(array, chunks=()) if isinstance(array, Rows) else array
        for path, array in view(spec, state).items()
    }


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


def restore(
    spec: Spec, arrays: Arrays, origin: str, *, onto: Tables | None = None
) -> tuple[Spec, State]:
    """Puts a snapshot on the devices of `spec`, if it holds every array at its right size.

    The spec that is returned has the snapshot's room in its dynamic tables. Rows that the snapshot
    leaves out are those of `onto`, which is donated.
    """
    layout, spaces = spec.layout, spec.layout.key_spaces
    sizes = {name: np.size(arrays.get(("keys", name, "keys"), ())) for name in spaces}
    for path, shape in shapes(spec, sizes).items():
        _require(arrays, path, shape, origin)
    if spaces:
        spec = resized(spec, {name: int(arrays["keys", name, "slots"]) for name in spaces})
    memory.check(spec, 0)
    directories, in_use = host_keys.to_devices(spec.layout, {n: keys_of(arrays, n) for n in spaces})
    tables = (
        store.grown(layout, onto, spec.layout, donate=True) if onto else store.zeros(spec.layout)
    )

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
    return spec, state.replace(tables=store.write(spec.layout, tables, arrays, in_use))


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
