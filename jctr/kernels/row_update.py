"""Sums each row's gradients over all its occurrences, and applies the sum once."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int32

from jctr.kernels import launch
from jctr.kernels.gather import take
from jctr.precision import rounding

_MOST_SCANNED = 2**21


class Gradients(NamedTuple):
    """Entry `n` adds `weights[n] * values[sources[n]]` to the gradient of `rows[n]`.

    The entries of one row must lie together, as `grouped` leaves them.
    """

    rows: Int32[Array, " entries"]
    sources: Int32[Array, " entries"]
    weights: Float[Array, " entries"] | None
    values: Float[Array, "sources dim"]


class Fused(NamedTuple):
    """An optimizer that the kernel knows, and the numbers that `triton/row_update.py` takes."""

    name: str
    coefficients: Sequence[Float[Array, ""] | float]
    decay: Sequence[Float[Array, ""] | float] = ()
    """If the last array has the step of each weight's last update: `triton._apply`'s numbers."""


class Rule(NamedTuple):
    formula: Callable[..., Sequence[Array]]
    """From the summed gradients and those rows of each array, to their new values."""
    fused: Fused | None = None
    step: Int32[Array, ""] | int = 0
    """This seeds the rounding of bfloat16 weights."""


def sort_rows(
    rows: Int32[Array, " n"], places: Int32[Array, " n"] | None = None
) -> tuple[Int32[Array, " n"], Int32[Array, " n"]]:
    """The rows ascending, with -1 last, and the place of each: by default, where it came from.

    Equal rows keep their order, or on a CPU take that of their places.
    """
    places = jnp.arange(len(rows), dtype=jnp.int32) if places is None else places
    # Unsigned keys both put -1 last and let XLA use a radix sort on a GPU.
    ordered, order = jax.lax.platform_dependent(
        rows.view(jnp.uint32), places, cpu=_sort_packed, default=jax.lax.sort_key_val
    )
    return ordered.view(jnp.int32), order


def sort_each(
    rows: Int32[Array, "count n"], places: Int32[Array, "count n"], below: int
) -> tuple[Array, Array]:
    """`sort_rows` of each of several arrays. A GPU does one long sort far sooner than many."""
    (count, size), span = rows.shape, below + 1
    if count * span >= 2**32 or rows.size >= 2**31:
        return jax.lax.map(lambda pair: sort_rows(*pair), (rows, places))
    starts = (jnp.arange(count, dtype=jnp.uint32) * jnp.uint32(span))[:, None]
    keys = starts + jnp.minimum(rows.view(jnp.uint32), jnp.uint32(below))
    ordered, order = sort_rows(keys.view(jnp.int32).ravel(), places.ravel())
    ordered = (ordered.reshape(count, size).view(jnp.uint32) - starts).view(jnp.int32)
    return jnp.where(ordered == below, -1, ordered), order.reshape(count, size)


def _sort_packed(keys: Array, places: Array) -> tuple[Array, Array]:
    """On a CPU, XLA sorts one array four times as fast as a pair."""
    with jax.enable_x64():
        packed = keys.astype(jnp.uint64) << 32 | places.astype(jnp.uint64)
        packed = jax.lax.sort(packed, is_stable=False)
        return (packed >> 32).astype(jnp.uint32), packed.astype(jnp.int32)


def grouped(rows: Int32[Array, " n"], values: Float[Array, "n dim"]) -> Gradients:
    """The gradients of one value to each entry."""
    return Gradients(*sort_rows(rows), None, values)


def number_distinct(rows: Int32[Array, " n"]) -> tuple[Int32[Array, " n"], Int32[Array, " n"]]:
    """The distinct ones of grouped rows, padded with -1, and each entry's place among them."""
    leads = (rows != jnp.pad(rows[:-1], (1, 0), constant_values=-1)) & (rows >= 0)
    places = jnp.where(rows >= 0, jnp.cumsum(leads, dtype=jnp.int32) - 1, -1)
    return put(jnp.full_like(rows, -1), jnp.where(leads, places, -1), rows), places


def put(array: Array, rows: Int32[Array, " n"], values: ArrayLike) -> Array:
    """`array` with some rows replaced. No row but -1 may come twice."""
    return array.at[rows].set(values, mode="drop", wrap_negative_indices=False)


def sum_rows(
    gradients: Gradients, count: int, *, capability: launch.Capability
) -> Float[Array, "count dim"]:
    """The gradients of rows 0 to `count`, in float32."""
    rows, sources, weights, values = gradients
    sums = jnp.zeros((count, values.shape[1]), jnp.float32)
    if capability is not None:
        return _launch((sums,), gradients, Fused("store", [0.0]), capability)[0]
    terms = take(values, sources).astype(jnp.float32)
    terms = terms if weights is None else terms * weights[:, None]
    return sums.at[rows].add(terms, mode="drop", wrap_negative_indices=False)


def update_rows(
    arrays: Sequence[Array], gradients: Gradients, rule: Rule, *, capability: launch.Capability
) -> tuple[Array, ...]:
    """Applies `rule` to the touched rows of a table's weights and optimizer state."""
    if capability is not None and rule.fused is not None:
        return _launch(arrays, gradients, rule.fused, capability, rule.step)
    rows, places = number_distinct(gradients.rows)
    sums = sum_rows(gradients._replace(rows=places), len(rows), capability=capability)
    weights, *state = rule.formula(sums, *(take(a, rows).astype(jnp.float32) for a in arrays))
    updated = rounding.stored(weights, arrays[0].dtype, rule.step), *state
    # Without the barrier XLA fuses one array's read into another's write, and copies the table.
    updated = jax.lax.optimization_barrier(updated)
    return tuple(put(array, rows, new) for array, new in zip(arrays, updated, strict=True))


def _launch(
    arrays: Sequence[Array],
    gradients: Gradients,
    fused: Fused,
    capability: int,
    step: ArrayLike = 0,
) -> tuple[Array, ...]:
    """Launches a kernel on the entries, then on its partial sums until none can be left."""
    rows, sources, weights, values = gradients
    dim, coefficients = values.shape[1], jnp.array([*fused.decay, *fused.coefficients], jnp.float32)
    rounds = arrays[0].dtype == jnp.bfloat16
    seed = rounding.mix(jnp.full(1, step).astype(jnp.uint32)) if rounds else coefficients
    for number in itertools.count():
        kernel, sizes = _plan(len(rows), dim)
        chunks = launch.blocks(len(rows), sizes["CHUNK"])
        *arrays, rows, values = launch.launch(
            kernel,
            rows,
            sources,
            sources if weights is None else weights,
            values,
            coefficients,
            seed,
            len(rows),
            updated=arrays,
            outputs=[
                jax.ShapeDtypeStruct((2 * chunks,), jnp.int32),
                jax.ShapeDtypeStruct((2 * chunks, dim), jnp.float32),
            ],
            grid=(
                launch.blocks(chunks, sizes.get("CHUNKS", 1)),
                launch.blocks(dim, sizes["COLUMNS"]),
            ),
            capability=capability,
            RULE=fused.name,
            DECAYS=bool(fused.decay),
            INDIRECT=number == 0,
            WEIGHTED=number == 0 and weights is not None,
            DIM=dim,
            **sizes,
        )
        if chunks == 1:
            break
    return tuple(arrays)


def _plan(entries: int, dim: int) -> tuple[str, dict[str, Any]]:
    """The kernel for one launch and its sizes, as measured best on an H100."""
    if entries * dim <= _MOST_SCANNED:
        return "row_update.scan", {"warps": 8, "CHUNK": 256, "COLUMNS": launch.block(dim, most=4)}
    columns, chunk = launch.block(dim), launch.block(entries * dim >> 20, least=16, most=64)
    # Four values a thread, or one chunk a thread if rows are narrower than that.
    side_by_side = 128 * min(columns, 4) // columns
    sizes = {"CHUNK": chunk, "CHUNKS": side_by_side, "COLUMNS": columns, "AHEAD": 2}
    return "row_update.walk", {"warps": 4, **sizes}
