"""Decides whether Triton kernels can run, and launches them."""

import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from jctr._util import _compat
from jctr.kernels import cache
from jctr.precision.config import AMPERE

Capability = int | None


class Tiled(NamedTuple):
    """An array that a Gluon kernel takes as a TMA descriptor, a tile of this shape at a time."""

    array: jax.Array
    tile: tuple[int, ...]


def cuda_capability(device: Any) -> int | None:
    """90 for an H100, and None for anything but an NVIDIA GPU."""
    major, _, minor = str(getattr(device, "compute_capability", "")).partition(".")
    return 10 * int(major) + int(minor) if major.isdigit() and minor.isdigit() else None


def multiprocessors() -> int:
    """Those of this machine's GPU, or an H100's if kernels are compiled without one."""
    return int(getattr(jax.local_devices()[0], "core_count", 132))


def obstacle(capability: int) -> str | None:
    """Why the kernels can't run on a GPU of this capability, if they can't."""
    if capability < AMPERE:
        return "they need an Ampere or later GPU"
    if not jax.__version__.startswith("0.11."):
        return f"they need Python 3.12 or later and jax 0.11, and this is jax {jax.__version__}"
    try:
        importlib.import_module("jax_triton")
    except ImportError as error:
        return f"jax-triton can't be imported ({error}); install the cuda12 or cuda13 extra"
    return None


def launch(
    kernel: str,
    *inputs: Any,
    grid: tuple[int, ...],
    capability: int,
    warps: int,
    outputs: Sequence[jax.ShapeDtypeStruct] = (),
    updated: Sequence[jax.Array | Tiled] = (),
    **constants: Any,
) -> tuple[jax.Array, ...]:
    """Runs `kernel`, named as `module.function` in `triton/`, and returns `updated + outputs`.

    The kernel takes the inputs, then the tuple `updated` if there is one, then the outputs.
    What it updates is written in place, provided that the caller's `jit` donates it.
    """
    import jax_triton  # an optional dependency, like the kernels' modules
    from triton.experimental.gluon import language as gl

    def passed(given: Any, array: Any) -> Any:
        if not isinstance(given, Tiled):
            return array
        layout = gl.NVMMASharedLayout.get_default_for(given.tile, getattr(gl, array.dtype.name))
        return jax_triton.TensorDescriptor.from_array(array, given.tile, layout)

    cache.keep_compiled_kernels()
    _compat.support_gluon()
    module, name = kernel.split(".")
    refs = [jax.new_ref(_array(given)) for given in updated]
    results = jax_triton.triton_call(
        *(passed(given, _array(given)) for given in inputs),
        *([tuple(map(passed, updated, refs))] if refs else []),
        kernel=getattr(importlib.import_module(f"jctr.kernels.triton.{module}"), name),
        name=name,
        out_type=tuple(outputs),
        grid=grid,
        compute_capability=capability,
        num_warps=warps,
        **constants,
    )
    return *map(jax.freeze, refs), *results


def _array(given: Any) -> Any:
    return given.array if isinstance(given, Tiled) else given


def block(size: int, *, least: int = 1, most: int = 128) -> int:
    """The power of two that covers `size`, kept within bounds."""
    return min(max(1 << (size - 1).bit_length(), least), most)


def blocks(size: int, block: int) -> int:
    return -(-size // block)
