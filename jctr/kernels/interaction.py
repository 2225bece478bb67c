"""DLRM's dot interaction."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from jctr.kernels import launch
from jctr.precision.policy import Level

_PRODUCTS: dict[Level, str] = {
    "highest": "ieee",
    "high": "tf32",
    "medium": "bf16",
    "TF32_TF32_F32_X3": "tf32x3",
    "BF16_BF16_F32_X3": "bf16x3",
    "BF16_BF16_F32_X6": "bf16x6",
}
_ROOMY = 80, 90, 100
"""Tiles of 128 columns take up to 129 KiB of shared memory. Most other GPUs have 99."""


class Origin(NamedTuple):
    """Where rows were read from. Given this, the kernels read them again and XLA drops the copy."""

    table: Float[Array, "rows dim"]
    rows: Int32[Array, "batch fields"]


def interact(
    bottom: Float[Array, "batch dim"],
    rows: Float[Array, "batch fields dim"],
    origin: Origin | None = None,
    *,
    capability: launch.Capability,
    level: Level = "highest",
) -> Float[Array, "batch width"]:
    """`bottom`, the dot product of each pair of vectors, then zeros up to a multiple of 8.

    With `bottom` as vector 0 and the rows after it, pairs come as (1, 0), (2, 0), (2, 1), ...
    `level` is for the kernel in float32. A policy reaches the twin as it does any other product.
    """
    if capability is not None and rows.size:
        product = _PRODUCTS[level] if bottom.dtype == jnp.float32 else "ieee"
        return _fused(capability, product, bottom, rows, origin)
    vectors = jnp.concatenate([bottom[:, None], rows], axis=1)
    lower = np.tril_indices(vectors.shape[1], -1)
    pairs = jnp.einsum("bid,bjd->bij", vectors, vectors)[:, *lower]
    joined = jnp.concatenate([bottom, pairs], axis=1)
    return jnp.pad(joined, [(0, 0), (0, -joined.shape[1] % 8)])


@functools.partial(jax.custom_vjp, nondiff_argnums=[0, 1])
def _fused(
    capability: int, product: str, bottom: Array, rows: Array, origin: Origin | None
) -> Array:
    sizes = _sizes(rows, origin, capability)
    tiles = launch.blocks(sizes["FIELDS"] + 1, sizes["TILE"])
    (result,) = launch.launch(
        "interaction.forward",
        bottom,
        *(origin or (rows, rows)),
        outputs=[jax.ShapeDtypeStruct((len(rows), sizes["WIDTH"]), bottom.dtype)],
        grid=(len(rows), tiles, tiles),
        capability=capability,
        PRODUCT=product,
        **sizes,
    )
    return result


def _forward(capability: int, product: str, *inputs: Any) -> tuple[Array, Any]:
    return _fused(capability, product, *inputs), inputs


def _backward(
    capability: int, product: str, inputs: Any, d_result: Array
) -> tuple[Array, Array, None]:
    bottom, rows, origin = inputs
    sizes = _sizes(rows, origin, capability)
    tiles = launch.blocks(sizes["FIELDS"] + 1, sizes["TILE"])
    d_bottom, d_rows = launch.launch(
        "interaction.backward",
        bottom,
        *(origin or (rows, rows)),
        d_result,
        outputs=[jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (bottom, rows)],
        grid=(len(rows), tiles, launch.blocks(sizes["DIM"], sizes["COLUMNS"])),
        capability=capability,
        PRODUCT=product,
        **sizes,
    )
    return d_bottom, d_rows, None


_fused.defvjp(_forward, _backward)


def _sizes(rows: Array, origin: Origin | None, capability: int) -> dict[str, Any]:
    _, fields, dim = rows.shape
    tile = launch.block(fields + 1, least=16, most=32)
    return {
        "warps": 2,
        "GATHER": origin is not None,
        "FIELDS": fields,
        "DIM": dim,
        "WIDTH": 8 * launch.blocks(dim + fields * (fields + 1) // 2, 8),
        "TILE": tile,
        "COLUMNS": launch.block(dim, least=16, most=128 if capability in _ROOMY else 64),
    }
