"""ReLU layers in half precision, with bias, activation, mask and bias gradient in the products."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int32

from jctr.kernels import launch, search

Layer = tuple[Float[Array, "inputs outputs"], Float[Array, " outputs"]]
Signs = Int32[Array, "batch words"]
"""Which outputs are positive, packed as `triton/dense.py` says."""

HOPPER = 90
_MULTIPROCESSORS = 132
_DEPTH = 64
_FEWEST_OUTPUTS = 2**22
"""With fewer in a batch, a layer's unfused passes cost too little to be worth a compilation."""


class Tiling(NamedTuple):
    rows: int
    columns: int
    stages: int


TILINGS = _WIDE, _TALL, _SQUARE = Tiling(128, 256, 3), Tiling(256, 128, 3), Tiling(128, 128, 5)


def worth_fusing(
    batch: int, layers: Sequence[Layer], dtype: Any, capability: launch.Capability
) -> bool:
    """Whether the kernels can run these layers, and should."""
    able = capability == HOPPER and dtype in (jnp.bfloat16, jnp.float16)
    outputs = batch * sum(len(bias) for _, bias in layers)
    return able and all(weights.size for weights, _ in layers) and outputs >= _FEWEST_OUTPUTS


def relu_layers(
    x: Float[Array, "batch inputs"],
    layers: Sequence[Layer],
    *,
    capability: launch.Capability,
    searching: bool = False,
) -> Float[Array, "batch outputs"]:
    """relu(x @ weights + bias) for each layer in turn, in the type of `x`.

    With `searching`, each product runs in whichever way is fastest on this machine's GPU.
    """
    # TMA wants rows that are a multiple of 16 bytes.
    padded = jax.tree.map(lambda a: jnp.pad(a, [(0, -n % 8) for n in a.shape]), list(layers))
    outputs = _layers(capability, searching, jnp.pad(x, [(0, 0), (0, -x.shape[1] % 8)]), padded)
    return outputs[:, : len(layers[-1][1])]


@functools.partial(jax.custom_vjp, nondiff_argnums=[0, 1])
def _layers(capability: launch.Capability, searching: bool, x: Array, layers: list[Layer]) -> Array:
    return _forward(capability, searching, x, layers)[0]


def _forward(
    capability: launch.Capability, searching: bool, x: Array, layers: list[Layer]
) -> tuple[Array, Any]:
    kept, signs = [], None
    for weights, bias in layers:
        kept.append((x, weights := weights.astype(x.dtype), signs))
        x, signs = _tiled(activate, (x, weights, bias), len(bias), capability, searching)
    return x, (kept, x)


def _backward(
    capability: launch.Capability, searching: bool, saved: Any, d_y: Array
) -> tuple[Array, list[Layer]]:
    (kept, outputs), d_layers = saved, []
    d_y = jnp.where(outputs > 0, d_y, 0)
    d_bias = d_y.sum(axis=0, dtype=jnp.float32)
    for x, weights, signs in reversed(kept):
        d_layers.append(
            (jnp.einsum("bi,bo->io", x, d_y, preferred_element_type=jnp.float32), d_bias)
        )
        if signs is not None:
            d_y, d_bias = _tiled(
                pass_back, (d_y, weights, signs), len(weights), capability, searching
            )
    return d_y @ weights.T, d_layers[::-1]


_layers.defvjp(_forward, _backward)


def activate(
    x: Array, weights: Array, bias: Array, *, tiling: Tiling | None
) -> tuple[Float[Array, "batch outputs"], Signs]:
    """A layer's outputs and their signs. Without a tiling, this is the twin."""
    batch, groups = len(x), launch.blocks(len(bias), 128)
    if tiling is None:
        total = _product(x, weights) + bias[None]
        positive = jnp.pad(total > 0, [(0, 0), (0, -len(bias) % 128)])
        signs = jnp.where(positive.reshape(batch, -1, 16, 4, 2), _bits(), 0).sum(axis=(2, 4))
        return jnp.maximum(total, 0).astype(x.dtype), signs.reshape(batch, -1)
    right = launch.Tiled(weights, (_DEPTH, tiling.columns))
    words = jax.ShapeDtypeStruct((batch, 4 * groups), jnp.int32)
    return _launch("dense.forward", x, right, bias, words, len(bias), tiling)


def pass_back(
    d_y: Array, weights: Array, signs: Signs, *, tiling: Tiling | None
) -> tuple[Float[Array, "batch inputs"], Float[Array, " inputs"]]:
    """The gradient before the ReLU that made a layer's inputs, and that of the bias there."""
    batch, width = len(d_y), len(weights)
    if tiling is None:
        positive = (signs.reshape(batch, -1, 1, 4, 1) & _bits() != 0).reshape(batch, -1)
        d_x = jnp.where(positive[:, :width], _product(d_y, weights.T), 0)
        return d_x.astype(d_y.dtype), d_x.sum(axis=0)
    right = launch.Tiled(weights, (tiling.columns, _DEPTH))
    shares = jax.ShapeDtypeStruct((_grid(batch, width, tiling)[1], width), jnp.float32)
    d_x, sums = _launch("dense.backward", d_y, right, signs, shares, width, tiling)
    return d_x, sums.sum(axis=0)


def _product(left: Array, right: Array) -> Array:
    return jnp.dot(left, right, preferred_element_type=jnp.float32)


def _bits() -> Array:
    return 1 << jnp.arange(32, dtype=jnp.int32).reshape(1, 1, 16, 1, 2)


def _tiled(
    step: Callable[..., Any],
    inputs: tuple,
    width: int,
    capability: launch.Capability,
    searching: bool,
) -> Any:
    if capability is None:
        return step(*inputs, tiling=None)
    tiles = launch.blocks(len(inputs[0]), _WIDE.rows) * launch.blocks(width, _WIDE.columns)
    tiling: Tiling | None = _WIDE if width > 128 and 2 * tiles > _MULTIPROCESSORS else _SQUARE
    if searching:
        tiling = search.fastest(step, inputs, "tiling", [*TILINGS, None])
    return step(*inputs, tiling=tiling)


def _grid(batch: int, width: int, tiling: Tiling) -> tuple[int, int]:
    """The strips of columns, and how many programs share each."""
    strips = launch.blocks(width, tiling.columns)
    return strips, min(max(_MULTIPROCESSORS // strips, 1), launch.blocks(batch, tiling.rows))


def _launch(
    kernel: str,
    left: Array,
    right: launch.Tiled,
    extra: Array,
    by_product: jax.ShapeDtypeStruct,
    width: int,
    tiling: Tiling,
) -> Any:
    batch, inner = left.shape
    return launch.launch(
        kernel,
        launch.Tiled(left, (tiling.rows, _DEPTH)),
        right,
        extra,
        updated=[launch.Tiled(jax.lax.empty((batch, width), left.dtype), tiling[:2])],
        outputs=[by_product],
        grid=_grid(batch, width, tiling),
        capability=HOPPER,
        warps=8,
        num_stages=tiling.stages,
        BATCH=batch,
        INNER=inner,
        WIDTH=width,
        ROWS=tiling.rows,
        COLUMNS=tiling.columns,
        DEPTH=_DEPTH,
    )
