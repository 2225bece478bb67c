"""Presents looked-up rows to a model as `Features`."""

import jax.numpy as jnp
from jaxtyping import Array

from jctr.data.batch import Batch
from jctr.embedding.layout import Role
from jctr.embedding.lookup import Rows, Trace
from jctr.embedding.tables import Tables
from jctr.kernels.interaction import Origin
from jctr.kernels.launch import Capability
from jctr.models.features import INTERACTION, Features, Vectors
from jctr.training.state import Spec


def features(spec: Spec, batch: Batch, rows: Rows, origin: Origin | None) -> Features:
    layout, slots = spec.layout, slot_fields(spec)
    linear = getattr(spec.model, "first_order", False)
    return Features(
        batch.dense.astype(layout.dtype),
        batch.weights > 0,
        _vectors(spec, rows, "embedding"),
        _vectors(spec, rows, "first_order") if linear else None,
        {s.name: batch.keys[:, slots.index(s.name) :][:, : s.length] >= 0 for s in spec.sequences},
        origin,
        model_capability(spec),
        layout.mesh,
        spec.precision.resolve("matmul", INTERACTION),
    )


def model_capability(spec: Spec) -> Capability:
    return (
        None if spec.precision.emulate else spec.layout.kernel_capability
    )  # a kernel can't emulate


def blank_features(spec: Spec) -> Features:
    """Features of the right shapes, from which to initialise a model."""
    layout = spec.layout
    size = 2 * layout.mesh.size
    ones = jnp.ones(size)
    keys = jnp.zeros((size, len(slot_fields(spec))), jnp.int32)
    batch = Batch(keys, jnp.zeros((size, spec.dense_inputs)), ones, ones)
    rows = tuple(
        jnp.zeros((size, len(stack.readers), stack.like.dim), layout.rows_dtype(stack))
        for stack in layout.stacks
    )
    return features(spec, batch, rows, None).replace(_capability=None)  # type: ignore[attr-defined]


def origin(spec: Spec, tables: Tables, trace: Trace) -> Origin | None:
    """Where the embeddings came from, if all are plain rows of one array on this device."""
    stacks = spec.layout.stacks
    embedded = [at for at, stack in enumerate(stacks) if stack.like.role == "embedding"]
    if len(embedded) != 1 or spec.sequences:
        return None
    if stacks[at := embedded[0]].shards > 1 or stacks[at].lists:
        return None
    return Origin(tables[at]["weights"], trace.entries[at].singles)


def slot_fields(spec: Spec) -> list[str]:
    """The field of each vector that is looked up. A sequence has one for each of its places."""
    lengths = {sequence.name: sequence.length for sequence in spec.sequences}
    return [name for name in spec.fields for _ in range(lengths.get(name, 1))]


def _vectors(spec: Spec, rows: Rows, role: Role) -> Vectors:
    groups: list[Array] = []
    places: dict[int, tuple[int, int]] = {}
    for stack, group in zip(spec.layout.stacks, rows, strict=True):
        if stack.like.role == role:
            places |= {field: (len(groups), at) for at, field in enumerate(stack.readers)}
            groups.append(group)
    slots, first = slot_fields(spec), dict[str, tuple[int, int]]()
    for slot in sorted(places):
        first.setdefault(slots[slot], places[slot])
    return Vectors(tuple(groups), tuple(first), tuple(first.values()))
