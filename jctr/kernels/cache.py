"""Keeps on disk what is slow to learn about kernels: their compiled code, and their times."""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from jctr._util import _compat, atomic
from jctr._util.paths import cache_folder
from jctr._version import __version__
from jctr.errors import Error

_CACHE = "jax_compilation_cache_dir"


def use_compilation_cache() -> None:
    """On a GPU, has JAX keep its programs, unless the user has chosen where. This holds for the
    process. A CPU's programs are quick to make, and suit only that CPU."""
    if jax.default_backend() == "gpu" and not jax.config.values[_CACHE]:
        with contextlib.suppress(OSError):
            (own := _root()).mkdir(parents=True, exist_ok=True)
            if os.access(own, os.W_OK):
                jax.config.update(_CACHE, str(own))
                jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
                compilation_cache.reset_cache()  # it may have been found absent already


def _root() -> Path:
    """JAX's compilation cache if it is on this machine, or else where jctr would put it."""
    chosen = jax.config.values[_CACHE]
    return Path(chosen) if chosen and "://" not in chosen else cache_folder() / "compiled"


def remembered(kind: str, question: str, answer: Callable[[], Any]) -> Any:
    """`answer()`, which must suit JSON, or what it gave before under the same versions."""
    digest = hashlib.sha256(f"{_versions()} {question}".encode()).hexdigest()
    path = _root() / "kernels" / kind / digest[:32]
    with contextlib.suppress(OSError, ValueError):
        checksum, text = path.read_bytes().split(b"\n", 1)
        if int(checksum) == zlib.crc32(text):
            return json.loads(text)
    written = json.dumps(found := answer())
    with contextlib.suppress(Error):  # training never fails for want of a cache
        atomic.write_text(path, f"{zlib.crc32(written.encode())}\n{written}")
    return found


@functools.cache
def keep_compiled_kernels() -> None:
    """Gives jax-triton a cache. It bypasses Triton's own, and JAX's is only asked after lowering,
    so each process would spend a second or so on each kernel."""
    _compat.start_triton_without_torch()
    _compat.cache_triton_code(lambda question, answer: remembered("code", question, answer))


@functools.cache
def _versions() -> str:
    installed = (
        each
        for name in ("jaxlib", "triton")
        for each in importlib.metadata.distributions(name=name)
    )
    return " ".join([__version__, *(each.version for each in installed)])
