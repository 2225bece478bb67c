"""ReLU layers in half precision, with bias, activation, mask and bias gradient in the products."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int32

from jctr.kernels import launch, search

Layer = tuple[Float[Array, "inputs outputs"], Float[Array, " outputs"]]
Signs = Int32[Array, "strips batch 4"]
"""Which outputs are positive, packed as `triton/dense.py` says."""

HOPPER = 90
_DEPTH, _STRIP = 64, 128
_WARPS = 8
"""Those of a program that work on tiles."""
_FEWEST_OUTPUTS = 2**22
"""With fewer in a batch, a layer's unfused passes cost too little to be worth a compilation."""


class Tiling(NamedTuple):
    rows: int
    stages: int


TILINGS = _TALL, _SHORT = Tiling(128, 6), Tiling(64, 8)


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
    # TMA needs rows of whole 16 bytes, and is a third faster with whole 128. A copy of `x` would
    # cost more than that gains.
    widths = [_aligned(x.shape[1]) if x.shape[1] % 8 else x.shape[1]]
    widths += [_aligned(len(bias)) for _, bias in layers]
    padded = [
        (_padded(weights, inputs, outputs), _padded(bias, outputs))
        for (weights, bias), inputs, outputs in zip(layers, widths, widths[1:], strict=False)
    ]
    found = _layers(capability, searching, _padded(x, len(x), widths[0]), padded)
    return found[:, : len(layers[-1][1])]


def _aligned(width: int) -> int:
    return width + -width % (64 if width > 64 else 8)


def _padded(array: Array, *shape: int) -> Array:
    return jnp.pad(array, [(0, new - old) for new, old in zip(shape, array.shape, strict=True)])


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
        d_weights = jnp.einsum("bi,bo->io", x, d_y, preferred_element_type=jnp.float32)
        d_layers.append((d_weights, d_bias))
        if signs is not None:
            # Side by side, two long products take a quarter longer than in turn.
            long = _tiles(*x.shape) > 4 * launch.multiprocessors()
            inputs = d_y, weights, signs, d_weights if long else weights
            d_y, d_bias = _tiled(pass_back, inputs, len(weights), capability, searching)
    return d_y @ weights.T, d_layers[::-1]


_layers.defvjp(_forward, _backward)


def activate(
    x: Array, weights: Array, bias: Array, *, tiling: Tiling | None
) -> tuple[Float[Array, "batch outputs"], Signs]:
    """A layer's outputs and their signs. Without a tiling, this is the twin."""
    batch, strips = len(x), launch.blocks(len(bias), _STRIP)
    if tiling is None:
        total = _product(x, weights) + bias[None]
        positive = jnp.pad(total > 0, [(0, 0), (0, -len(bias) % _STRIP)])
        signs = jnp.where(positive.reshape(batch, -1, 16, 4, 2), _bits(), 0).sum(axis=(2, 4))
        return jnp.maximum(total, 0).astype(x.dtype), signs.swapaxes(0, 1)
    right = launch.Tiled(weights, (_DEPTH, _STRIP))
    words = jax.ShapeDtypeStruct((strips, batch, 4), jnp.int32)
    return _launch("dense.forward", x, right, [bias], words, len(bias), tiling)


def pass_back(
    d_y: Array, weights: Array, signs: Signs, after: Array, *, tiling: Tiling | None
) -> tuple[Float[Array, "batch inputs"], Float[Array, " inputs"]]:
    """The gradient before the ReLU that made a layer's inputs, and that of the bias there.

    The kernel doesn't start until `after` is ready.
    """
    batch, width = len(d_y), len(weights)
    if tiling is None:
        positive = (signs.swapaxes(0, 1)[:, :, None, :, None] & _bits() != 0).reshape(batch, -1)
        d_x = jnp.where(positive[:, :width], _product(d_y, weights.T), 0)
        return d_x.astype(d_y.dtype), d_x.sum(axis=0)
    right = launch.Tiled(weights, (_STRIP, _DEPTH))
    shares = jax.ShapeDtypeStruct((_WARPS * _grid(batch, width, tiling)[1], width), jnp.float32)
    d_x, sums = _launch("dense.backward", d_y, right, [signs, after], shares, width, tiling)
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
    if searching:
        return step(*inputs, tiling=search.fastest(step, inputs, "tiling", [*TILINGS, None]))
    tall = _tiles(len(inputs[0]), width) > launch.multiprocessors()
    return step(*inputs, tiling=_TALL if tall else _SHORT)


def _tiles(batch: int, width: int) -> int:
    return launch.blocks(batch, _TALL.rows) * launch.blocks(width, _STRIP)


def _grid(batch: int, width: int, tiling: Tiling) -> tuple[int, int]:
    """The strips of columns, and how many programs share each."""
    strips = launch.blocks(width, _STRIP)
    programs = max(launch.multiprocessors() // strips, 1)
    return strips, min(programs, launch.blocks(batch, tiling.rows))


def _launch(
    kernel: str,
    left: Array,
    right: launch.Tiled,
    others: list[Array],
    by_product: jax.ShapeDtypeStruct,
    width: int,
    tiling: Tiling,
) -> Any:
    batch, inner = left.shape
    return launch.launch(
        kernel,
        launch.Tiled(left, (tiling.rows, _DEPTH)),
        right,
        *others,
        updated=[launch.Tiled(jax.lax.empty((batch, width), left.dtype), (tiling.rows, 64))],
        outputs=[by_product],
        grid=_grid(batch, width, tiling),
        capability=HOPPER,
        warps=4,
        SHAPE=(batch, inner, width),
        STAGES=tiling.stages,
    )
