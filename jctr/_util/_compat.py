"""Every use of another library's private API, but for Orbax's, which are in `checkpoint/`.

Each has a test in tests/_util/test_compat.py that fails if the library changes it.
"""

import contextlib
import copy
import dataclasses
import functools
import re
import sys
import types
from collections.abc import Callable
from typing import Any

NUMBA_WITHOUT_REFERENCE_COUNTS: dict[str, Any] = {"_nrt": False}
"""Options for `numba.njit`."""
_COLLECTIVE = re.compile(r" (all-(gather|reduce|to-all)|collective-permute|reduce-scatter)\(")


def named_scopes(equation: Any) -> str:
    """Text that holds the name of each `jax.named_scope` around an equation, outermost first."""
    return str(equation.source_info.name_stack)


def as_traced(equation: Any) -> contextlib.AbstractContextManager[Any]:
    """A block with the settings, such as the mesh, under which an equation was traced."""
    return equation.ctx.manager


@functools.cache
def never_cache_nested_collectives() -> None:
    """Keeps out of JAX's compilation cache the CPU programs that have a collective in a loop.

    XLA reads one back without the order between that collective and those outside the loop, so
    each device may wait in another, until XLA aborts the process.
    """
    from jax._src import compilation_cache

    put = compilation_cache.put_executable_and_time

    def put_if_safe(key: str, name: str, executable: Any, backend: Any, *rest: Any) -> None:
        nested = executable.hlo_modules()[0].to_string().partition("\nENTRY ")[0]
        if backend.platform != "cpu" or not _COLLECTIVE.search(nested):
            put(key, name, executable, backend, *rest)

    compilation_cache.put_executable_and_time = put_if_safe  # type: ignore[assignment]


def cache_triton_code(remembered: Callable[[str, Callable[[], Any]], Any]) -> None:
    """Has jax-triton compile through `remembered(question, answer)`, whose answers suit JSON."""
    from jax_triton import triton_lib  # the extras pin it to one version

    compile_afresh = triton_lib.compile_ttir_inplace

    def compile_once(module: Any, backend: Any, options: Any, target: Any) -> Any:
        def compiled() -> dict[str, Any]:
            result = compile_afresh(module, backend, options, target)
            return dataclasses.asdict(result) | {"ttgir": "", "llir": ""}

        question = f"{module} {options.hash()} {target}"
        return triton_lib.CompilationResult(**remembered(question, compiled))

    triton_lib.compile_ttir_inplace = compile_once


@functools.cache
def support_gluon() -> None:
    """jax-triton would choose a Gluon kernel's layouts anew, and start only its first warps."""
    from jax_triton import triton_lib

    to_ptx, library = triton_lib.compile_ttir_to_ptx_inplace, triton_lib.triton_kernel_call_lib

    def with_own_layouts(module: Any, backend: Any, *rest: Any) -> Any:
        def lowered(source: Any, metadata: dict[str, Any], *options: Any) -> Any:
            found = backend.gluon_to_ttgir(source, metadata, *options)
            for descriptor in metadata["tensordesc_meta"]:
                descriptor.setdefault("is_im2col", False)  # Triton 3.7 leaves it out
            return found

        if module.get_int_attr("ttg.num-warps"):
            backend = copy.copy(backend)
            backend.make_ttir, backend.make_ttgir = lambda same, *_: same, lowered
        return to_ptx(module, backend, *rest)

    def with_all_warps(name: str, _: int, ctas: int, shared: int, ptx: str, *rest: Any) -> Any:
        threads = int(re.findall(r"\.reqntid (\d+)", ptx)[0])
        return library.TritonKernel(name, threads // 32, ctas, shared, ptx, *rest)

    triton_lib.compile_ttir_to_ptx_inplace = with_own_layouts
    triton_lib.triton_kernel_call_lib = types.SimpleNamespace(
        **vars(library) | {"TritonKernel": with_all_warps}
    )


def start_triton_without_torch() -> None:
    """The first time that Triton 3.6 types an argument, it takes seconds to import any PyTorch."""
    from triton._C.libtriton import native_specialize_impl
    from triton.backends.compiler import BaseBackend

    if "torch" not in sys.modules:
        sys.modules["torch"] = None  # type: ignore[assignment]
        try:
            with contextlib.suppress(AttributeError):  # a later Triton, which imports nothing
                native_specialize_impl(BaseBackend, 1, False, False, False)
        finally:
            del sys.modules["torch"]
