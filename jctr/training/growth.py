"""Makes room in dynamic tables. `fit` does so at fixed steps, so that a run can be repeated."""

import dataclasses

import jax
import numpy as np

from jctr.embedding import store
from jctr.embedding.dynamic import sketch, splitting
from jctr.embedding.dynamic.directory import MAX_LOAD
from jctr.training.devices import memory
from jctr.training.state import Spec, State
from jctr.training.storage import snapshot

CHECK_STEPS = 256


def next_check(steps: int) -> int:
    """The first check after `steps` of a run. Tables fill fastest at first: 1, 2, 4, 8, ..."""
    return min(1 << steps.bit_length(), (steps // CHECK_STEPS + 1) * CHECK_STEPS)


def grow(spec: Spec, state: State) -> tuple[Spec, State]:
    """Enlarges the dynamic tables that are over half full, and thins a crowded sketch.

    Call it every few hundred steps of a loop of one's own. No id or row is lost. If a table grows,
    the next step compiles again.

    >>> spec, state = jctr.dynamic.grow(spec, state)
    """
    return _make_room(spec, state, 1, donate=False)


def after_steps(spec: Spec, state: State, steps: int) -> tuple[Spec, State]:
    """If a check is due, makes room for what the pace so far brings by the next. This donates."""
    if not steps or next_check(steps - 1) != steps:
        return spec, state
    return _make_room(spec, state, next_check(steps) / steps, donate=True)


def _make_room(spec: Spec, state: State, headroom: float, *, donate: bool) -> tuple[Spec, State]:
    if (ids := state.ids) is None:
        return spec, state
    spaces = spec.layout.key_spaces
    sizes = dict(zip(spaces, headroom * np.asarray(ids.sizes), strict=True))
    if counted := [space.min_count for space in spaces.values() if space.min_count > 1]:
        ids = ids._replace(sketch=sketch.thinned(ids.sketch, min(counted)))
    if not any(s.can_grow and sizes[name] > MAX_LOAD * s.slots for name, s in spaces.items()):
        return spec, dataclasses.replace(state, ids=ids)
    # Those that would soon follow grow now too, which saves a compilation each.
    slots = {name: max(s.slots, 1.5 * sizes[name] / MAX_LOAD) for name, s in spaces.items()}
    old, new = spec.layout, (spec := snapshot.resized(spec, slots)).layout
    # An array is moved while the one that it replaces is still there.
    arrays = (s.shard_rows * max(s.row_bytes.values()) for s in set(old.stacks) - set(new.stacks))
    memory.check(spec, 0, besides=max(arrays))
    each = zip(old.directories, ids.directories, new.directories, strict=True)
    ids = ids._replace(directories=tuple(splitting.split(old.mesh, *own) for own in each))
    tables = store.grown(old, state.tables, new, donate=donate)
    return spec, dataclasses.replace(state, tables=tables, ids=ids)


def release(state: State) -> None:
    """Frees a state that is about to be replaced, since there may be no room for two."""
    for array in jax.tree.leaves(state):
        if isinstance(array, jax.Array):
            array.delete()
