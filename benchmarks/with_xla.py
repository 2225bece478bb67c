"""The baseline in plain JAX: no kernels, but a donated state and a sparse update."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import workloads
from jax import Array
from workloads import Workload


def loss_of(
    workload: Workload, dense: dict[str, Array], rows: list[Array], x: Array, labels: Array
) -> Array:
    vectors, extra, kind = rows[0], 0.0, workload.model["name"]

    def linear(name: str, x: Array) -> Array:
        y = x @ dense[f"{name}/kernel"].astype(x.dtype)
        return y + dense[f"{name}/bias"].astype(x.dtype) if f"{name}/bias" in dense else y

    def mlp(name: str, x: Array) -> Array:
        for layer in range(sum(key.startswith(name) for key in dense) // 2):
            x = jax.nn.relu(linear(f"{name}/Dense_{layer}", x))
        return x

    flat, narrow = vectors.reshape(len(x), -1), x.astype(vectors.dtype)
    if kind == "dlrm":
        bottom = mlp("bottom", narrow)
        both = jnp.concatenate([bottom[:, None], vectors], 1)
        products = (both @ both.mT)[:, *np.tril_indices(both.shape[1], -1)]
        x = mlp("top", jnp.pad(jnp.concatenate([bottom, products], 1), [(0, 0), (0, 1)]))
    elif kind == "deepfm":
        wide = vectors.astype(jnp.float32)
        pairs = (wide.sum(1) ** 2 - (wide**2).sum(1)).sum(1) / 2
        extra = pairs + rows[1].sum((1, 2)) + x @ dense["linear/dense"]
        x = mlp("deep", jnp.concatenate([flat, narrow], 1))
    else:
        x = x0 = jnp.concatenate([flat, mlp("bottom", narrow)], 1)
        for layer in range(workload.model["cross_layers"]):
            x = x0 * linear(f"cross_{layer}/up", linear(f"cross_{layer}/down", x)) + x
        x = mlp("deep", x)
    logits = linear("logit", x)[:, 0].astype(jnp.float32) + extra
    return optax.sigmoid_binary_cross_entropy(logits, labels).mean()


def update_table(
    workload: Workload, arrays: list[Array], ids: Array, gradients: Array, step: Array
) -> list[Array]:
    ids, rate = ids.ravel(), workload.learning_rate
    gradients = gradients.reshape(len(ids), -1)
    if workload.optimizer == "sgd":
        return [arrays[0].at[ids].add(-rate * gradients.astype(jnp.float32))]
    ordered, order = jax.lax.sort_key_val(ids.astype(jnp.uint32), jnp.arange(len(ids)))
    ranks = jnp.cumsum(jnp.diff(ordered, prepend=ordered[:1]) > 0)
    rows = jnp.full_like(ordered, len(arrays[0])).at[ranks].set(ordered, indices_are_sorted=True)
    g = jax.ops.segment_sum(
        gradients[order].astype(jnp.float32), ranks, len(ids), indices_are_sorted=True
    )
    weights, *state = (array.at[rows].get(mode="clip") for array in arrays)
    if workload.optimizer == "adagrad":
        state = [state[0] + g**2]
        change = g * jax.lax.rsqrt(state[0] + workloads.ADAGRAD_START)
    else:
        state = [0.9 * state[0] + 0.1 * g, 0.999 * state[1] + 0.001 * g**2]
        change = state[0] / (1 - 0.9**step) / (jnp.sqrt(state[1] / (1 - 0.999**step)) + 1e-8)
    new = jax.lax.optimization_barrier([weights - rate * change, *state])
    return [array.at[rows].set(x, mode="drop") for array, x in zip(arrays, new, strict=True)]


def run(workload: Workload, scratch: Path) -> dict[str, float]:
    dense = dict(np.load(scratch / "start.npz"))
    reference, rows, vectors = (dense.pop(name) for name in ("losses", "rows", "vectors"))
    dtype = jnp.bfloat16 if jax.default_backend() == "gpu" else jnp.float32
    slot_of_id = np.repeat(np.arange(len(workload.sizes)), workload.ids_per_slot)
    pooled = max(workload.ids_per_slot) > 1
    adagrad = workload.optimizer == "adagrad"
    options = {"initial_accumulator_value": workloads.ADAGRAD_START} if adagrad else {}
    optimizer = getattr(optax, workload.optimizer)(workload.learning_rate, **options)

    @jax.jit
    def make_tables(rows: Array, vectors: Array) -> list[list[Array]]:
        shape = sum(workload.sizes), workload.dim
        slots = {"sgd": 0, "adagrad": 1, "adam": 2}[workload.optimizer]
        noise = 0.01 * jnp.sin(jnp.arange(shape[0])[:, None] * 0.7 + jnp.arange(shape[1]) ** 2)
        tables = [[noise.at[rows].set(vectors), *[jnp.zeros(shape)] * slots]]
        if workload.model["name"] == "deepfm":
            tables.append([jnp.zeros((shape[0], 1))] * (slots + 1))
        return tables

    def step(state: Any, ids: Array, x: Array, labels: Array) -> tuple[Any, Array]:
        count, dense, dense_state, tables = state
        rows = [arrays[0][ids] for arrays in tables]
        if pooled:
            rows[0] = jnp.stack(
                [tables[0][0][ids[:, a:b]].sum(1) for a, b in workload.slot_bounds], 1
            )
        rows[0] = rows[0].astype(dtype)
        loss, (d_dense, d_rows) = jax.value_and_grad(loss_of, (1, 2))(
            workload, dense, rows, x, labels
        )
        changes, dense_state = optimizer.update(d_dense, dense_state)
        tables = [
            update_table(workload, arrays, ids, d[:, slot_of_id] if pooled else d, count + 1)
            for arrays, d in zip(tables, d_rows, strict=True)
        ]
        return (count + 1, optax.apply_updates(dense, changes), dense_state, tables), loss

    drawn = [workloads.draw(workload, number) for number in range(workloads.BATCHES)]
    batches = jax.device_put(
        [(s.ids + workload.starts, np.log1p(s.counts), s.labels * 1.0) for s in drawn]
    )
    state = (
        *jax.device_put((np.float32(0), dense, optimizer.init(dense))),
        make_tables(rows, vectors),
    )
    in_place = jax.jit(step, donate_argnums=0)

    def advance(number: int) -> Array:
        nonlocal state
        state, loss = in_place(state, *batches[number])
        return loss

    workloads.check_losses(workload, [float(advance(0)), float(advance(0))], reference)
    return {"xla": workloads.milliseconds(workload, advance, lambda: jax.block_until_ready(state))}
