"""From a batch's looked-up rows to its logits, with no table and no need of a mesh.

The step, scoring, debugging and every export call `forward`, so they can't disagree.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, PRNGKeyArray

from jctr.data.batch import Batch
from jctr.embedding.layout import Role
from jctr.embedding.lookup import Rows
from jctr.errors import Error
from jctr.models import fusion
from jctr.models.features import INTERACTION, Features, Vectors
from jctr.models.fusion import Kernels
from jctr.precision import rewrite
from jctr.training import heads
from jctr.training.state import Spec, State

Variables = dict[str, Any]
"""A Linen model's collections by name, `params` among them, and the state's calibration."""

LOSSES = "losses"
_CALIBRATION = "jctr_calibration"


class Outputs(NamedTuple):
    logits: Float[Array, "batch *labels"]
    collections: Variables
    """Those other than `params`, with nothing that was sown."""
    sown_loss: Float[Array, ""] | float


def variables_of(state: State, params: Any) -> Variables:
    return {"params": params, **state.collections, _CALIBRATION: state.calibration}


def forward(
    spec: Spec,
    variables: Variables,
    rows: Rows,
    batch: Batch,
    *,
    key: PRNGKeyArray | None = None,
    kernels: Kernels | None = None,
) -> Outputs:
    """Runs the model. With a `key`, it trains."""
    train, inputs = key is not None, features(spec, batch, rows, kernels)
    calibration = (variables := dict(variables)).pop(_CALIBRATION, None)
    collections = {name: own for name, own in variables.items() if name != "params"}

    def run() -> Any:
        with fusion.offered(kernels, searching=train and spec.algorithm_search):
            return spec.network.apply(
                variables,
                inputs,
                train=train,
                rngs={"dropout": key} if key is not None else {},
                mutable=[*collections, LOSSES] if train else [],
            )

    logits, changed = rewrite.with_policy(spec.precision, spec.capability, run)
    size, labels = len(batch.weights), len(spec.heads)
    shape = (size, labels) if labels > 1 else (size,)
    if getattr(logits, "shape", None) not in (shape, (*shape, 1)):
        raise Error(
            f"{type(spec.model).__name__} returned {jax.tree.map(jnp.shape, logits)} for a batch "
            f"of {shape[0]}. A model returns one logit a row, as [batch] or [batch, 1]"
            + (f", or one for each label, as [batch, {labels}]." if labels > 1 else ".")
        )
    logits = logits.reshape(shape).astype(jnp.float32)
    if calibration is not None:
        base, scale, shift, _ = (own[None] if own.ndim else own for own in calibration)
        logits += base
        logits = logits if train else scale * logits + shift
    sown = sum(jnp.mean(loss, dtype=jnp.float32) for loss in jax.tree.leaves(changed.get(LOSSES)))
    new = flatten_dict(changed)
    kept = {path: new.get(path, old) for path, old in flatten_dict(collections).items()}
    return Outputs(logits, unflatten_dict(kept), sown)


def first_variables(spec: Spec, key: PRNGKeyArray) -> Variables:
    """The model's variables, less what it sows, which are tuples that grow at each call."""
    inputs = blank_features(spec)
    found = dict(spec.network.init(key, inputs, train=False))
    found.pop(LOSSES, None)
    flat = flatten_dict(found)
    if tuples := [path for path, value in flat.items() if isinstance(value, tuple)]:
        again = functools.partial(spec.network.apply, train=False, mutable=True)
        later = flatten_dict(jax.eval_shape(again, found, inputs)[1])
        sown = {path for path in tuples if len(later[path]) > len(flat[path])}
        found = unflatten_dict({path: flat[path] for path in flat if path not in sown})
    return found


def scored(spec: Spec, logits: Array) -> Float[Array, "batch *labels"]:
    """Each binary label's logit and each regression's prediction, with negative sampling undone."""
    return heads.scores(spec.heads, logits, spec.logit_offset)


def losses(spec: Spec, logits: Array, labels: Array) -> Float[Array, " batch"]:
    """What training minimises in each row."""
    return heads.losses(spec.heads, spec.loss, logits, labels, math.exp(spec.logit_offset))


def features(spec: Spec, batch: Batch, rows: Rows, kernels: Kernels | None = None) -> Features:
    slots, linear = slot_fields(spec), getattr(spec.model, "first_order", False)
    return Features(
        batch.dense.astype(spec.layout.dtype),
        batch.weights > 0,
        _vectors(spec, rows, "embedding"),
        _vectors(spec, rows, "first_order") if linear else None,
        {s.name: batch.keys[:, slots.index(s.name) :][:, : s.length] >= 0 for s in spec.sequences},
        kernels,
        spec.precision.resolve("matmul", INTERACTION),
        tuple(head.name for head in spec.heads),
    )


def blank_features(spec: Spec) -> Features:
    """Features of the right shapes, from which to initialise a model."""
    layout, size = spec.layout, 2
    ones = jnp.ones(size)
    keys = jnp.zeros((size, len(slot_fields(spec))), jnp.int32)
    batch = Batch(keys, jnp.zeros((size, spec.dense_inputs)), ones, ones)
    rows = tuple(
        jnp.zeros((size, len(stack.readers), stack.like.dim), layout.rows_dtype(stack))
        for stack in layout.stacks
    )
    return features(spec, batch, rows)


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
