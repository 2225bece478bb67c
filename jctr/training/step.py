"""The pure core: `init`, `train_step` and `apply`. None of them changes or donates its inputs."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import NamedSharding
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from jctr.data.batch import Batch
from jctr.embedding import store, tables
from jctr.embedding.dynamic import admission
from jctr.embedding.lookup import Ahead, Rows, Trace, ahead, lookup, sweep, update
from jctr.embedding.optimizers import Decaying
from jctr.embedding.tables import Tables
from jctr.errors import Error
from jctr.kernels.interaction import Origin
from jctr.models.fusion import Kernels
from jctr.precision import rewrite, scaling
from jctr.routing.mesh import replicated, sharded
from jctr.training import loss_scaling, optimizer, schedule
from jctr.training.forward import Variables, first_variables, forward, losses, scored, variables_of
from jctr.training.state import Calibration, Info, Pace, Prior, Spec, State


@functools.partial(jax.jit, static_argnums=0)
def train_step(spec: Spec, state: State, batch: Batch) -> tuple[State, Info]:
    """One step of training. Wrapped in a `jit` that donates `state`, it updates in place.

    >>> state, info = jctr.train_step(spec, state, batch)
    >>> int(state.step), info.loss.shape
    (1, ())
    """
    return one_step(spec, state, batch)


def each_step(spec: Spec, state: State, batches: Batch) -> tuple[State, Info]:
    """`train_step` for each of some stacked batches, whose ids are all sorted first."""
    inputs = batches, ahead(spec.layout, batches)
    return jax.lax.scan(lambda state, own: one_step(spec, state, *own), state, inputs)


@rewrite.exact()
def one_step(spec: Spec, state: State, batch: Batch, known: Ahead = None) -> tuple[State, Info]:
    batch = jax.lax.with_sharding_constraint(batch, sharded(spec.layout.mesh))
    step = state.step + 1
    scale = state.rate_scale * schedule.factor(spec.optimizer.schedule, step)
    table_scale = scale * state.pace.table_rate if state.pace else scale

    def objective(params: Any, rows: Rows) -> tuple[Array, tuple[Array, dict[str, Any]]]:
        variables, key = variables_of(state, params), dropout_key(state)
        kernels = _kernels(spec, held, trace)
        logits, collections, added = forward(spec, variables, rows, batch, key=key, kernels=kernels)
        added += spec.penalty(params) if spec.penalty else 0
        total, weight = _weighted_sum(losses(spec, logits, batch.labels), batch.weights)
        usual = weight if state.batch_weight is None else state.batch_weight
        scaled = loss_scaling.scaled(state, total / usual + added)
        return scaled, (total / weight + added, collections)

    ids, held, batch, turnover = admission.admit(spec.layout, state.ids, state.tables, batch, step)
    rows, trace = lookup(spec.layout, held, batch, known)
    gradient = jax.grad(objective, argnums=(0, 1), has_aux=True)
    (d_params, d_rows), (loss, collections) = gradient(state.params, rows)
    d_params, trace, skipped = loss_scaling.checked(state, d_params, d_rows, trace)
    params, optimizer_state = _update_dense(spec, state, d_params, loss, scale)
    new_tables = update(
        spec.layout,
        held,
        trace,
        d_rows,
        step=step,
        rate_scale=table_scale,
        loss_scale=loss_scaling.scale(state),
        decay=state.pace and state.pace.decay,
    )

    new = State(
        step=step,
        params=params,
        average=optimizer.own_average(optimizer_state, params)
        or _update_average(spec, state.average, params, step),
        collections=collections,
        optimizer=optimizer_state,
        tables=sweep(spec.layout, new_tables, step=step, rate_scale=table_scale, skipped=skipped),
        key=state.key,
        rate_scale=state.rate_scale,
        ids=ids,
        calibration=state.calibration,
        batch_weight=state.batch_weight,
        pace=state.pace,
    )
    info = Info(loss, spec.optimizer.learning_rate * scale, trace.extra_rounds, skipped, turnover)
    return _placed(spec, loss_scaling.revert_if_skipped(spec, state, new, skipped)), info


@functools.partial(jax.jit, static_argnums=0)
def apply(spec: Spec, state: State, batch: Batch) -> Float[Array, "batch *labels"]:
    """The logit of each row, from the averaged weights and without dropout.

    With several labels there is a column for each. A regression has its prediction there.

    >>> jctr.apply(spec, state, batch).shape
    (128,)
    """
    return scored(spec, infer(spec, state, batch)[0])


def infer(spec: Spec, state: State, batch: Batch) -> tuple[Array, Int32[Array, " fields"]]:
    """What the model returns in scoring, and by field how many dynamic ids had their own row."""
    batch = jax.lax.with_sharding_constraint(batch, sharded(spec.layout.mesh))
    batch, hits = admission.locate(spec.layout, state.ids, batch)
    rows, trace = lookup(spec.layout, state.tables, batch)
    kernels = _kernels(spec, state.tables, trace)
    return forward(spec, scoring_variables(state), rows, batch, kernels=kernels).logits, hits


def scoring_variables(state: State) -> Variables:
    return variables_of(state, state.params if state.average is None else state.average)


@functools.partial(jax.jit, static_argnums=0)
def init(spec: Spec, key: PRNGKeyArray) -> State:
    """A fresh state, created on the devices where it will live. Every mesh gets the same values.

    >>> int(jctr.init(spec, jax.random.key(0)).step)
    0
    """
    return with_first_rows(spec, init_from(spec, key, tables.facts_of(spec.layout), spec.prior))


def with_first_rows(spec: Spec, state: State) -> State:
    found = store.with_first_rows(spec.layout, state.tables, spec.first_rows)
    return dataclasses.replace(state, tables=found)


def init_from(spec: Spec, key: PRNGKeyArray, facts: tables.Facts, prior: Prior | None) -> State:
    model_key, tables_key, noise_key = first_keys(key)
    collections = first_variables(spec, model_key)
    params = collections.pop("params", {})
    if spec.transformation or spec.optimizer.name not in ("adam", "sgd"):  # tracing takes time
        optimizer.check(spec.optimizer, spec.transformation, params)
    state = State(
        step=jnp.int32(0),
        params=params,
        average=params if spec.optimizer.average else None,
        collections=collections,
        optimizer=optimizer.build(spec.optimizer, spec.transformation).init(params),
        tables=tables.init(spec.layout, tables_key, facts),
        key=jax.random.key_data(noise_key),
        rate_scale=jnp.float32(1),
        loss_scale=scaling.init(spec.loss_scale) if spec.layout.dtype == "float16" else None,
        ids=admission.init(spec.layout, tables_key),
        calibration=prior and _uncalibrated(jnp.asarray(prior.base_logit, jnp.float32)),
        batch_weight=prior and jnp.float32(prior.batch_weight),
        pace=prior
        and Pace(
            jnp.float32(prior.table_rate),
            Decaying(jnp.float32(prior.decay), jnp.float32(prior.epochs)),
        ),
    )
    return _placed(spec, state)


def _uncalibrated(base: Array) -> Calibration:
    return Calibration(base, jnp.ones_like(base), jnp.zeros_like(base), jnp.zeros_like(base))


def first_keys(key: PRNGKeyArray) -> PRNGKeyArray:
    """For the model, the tables and the steps."""
    return jax.random.split(key, 3)


def dropout_key(state: State) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step + 1)


def _kernels(spec: Spec, tables: Tables, trace: Trace) -> Kernels:
    layout = spec.layout
    # A kernel can't emulate another precision.
    capability = None if spec.precision.emulate else layout.kernel_capability
    embedded = [at for at, stack in enumerate(layout.stacks) if stack.like.role == "embedding"]
    origin = None
    if len(embedded) == 1 and not (spec.projections or spec.sequences or spec.members > 1):
        stack = layout.stacks[at := embedded[0]]
        if stack.shards == 1 and not stack.lists:
            origin = Origin(tables[at]["weights"], trace.entries[at].singles)
    return Kernels(layout.mesh, capability, origin)


def _weighted_sum(losses: Array, weights: Array) -> tuple[Array, Array]:
    """With the sum of the weights, or 1 if that is 0."""
    if jnp.shape(losses) != weights.shape:
        raise Error(
            f"The loss has shape {jnp.shape(losses)}. Return one loss a row, not their mean."
        )
    total = weights.sum()
    # Or XLA works out the gradient in the sum's kernel, on one multiprocessor.
    losses = jax.lax.optimization_barrier(losses)
    return jnp.where(weights > 0, losses * weights, 0).sum(), jnp.where(total > 0, total, 1)


def _update_dense(spec: Spec, state: State, d_params: Any, loss: Array, scale: Array) -> Any:
    transformation = optimizer.build(spec.optimizer, spec.transformation)
    before, after = (scale, 1) if spec.optimizer.schedules_gradients else (1, scale)
    d_params = optax.tree.scale(before, d_params)
    changes, new = transformation.update(d_params, state.optimizer, state.params, value=loss)
    return optax.apply_updates(state.params, optax.tree.scale(after, changes)), new


def _update_average(spec: Spec, average: Any, params: Any, step: Array) -> Any:
    if average is None:
        return None
    # Early on the window is a tenth of the run, so that the random start is soon forgotten.
    share = jnp.maximum(1 - spec.optimizer.average, 10 / (step.astype(jnp.float32) + 9))
    return optax.incremental_update(params, average, share)


def _placed(spec: Spec, state: State) -> State:
    """Pins where each array lies, so that a step's output fits the step that was compiled."""
    mesh = spec.layout.mesh
    stacks = tuple(NamedSharding(mesh, stack.partition) for stack in spec.layout.stacks)
    ids = state.ids and admission.Ids._make(
        NamedSharding(mesh, part) for part in admission.PARTITION
    )
    shardings = jax.tree.map(lambda _: replicated(mesh), state).replace(tables=stacks, ids=ids)
    return jax.lax.with_sharding_constraint(state, shardings)
