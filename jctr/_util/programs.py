"""Compiled programs that can be dropped.

`jit` keeps thousands of programs for a function, and each holds megabytes and, on a CPU, hundreds
of the process's 65,530 memory mappings. So what is compiled anew for each model has a `jit` of its
own, in a small `lru_cache`.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax


def jit_with(function: Callable[..., Any], *static: Any, **options: Any) -> Any:
    """`function` with its first arguments fixed. Its programs last as long as the result does."""
    fixed: Any = functools.partial(function, *static)
    fixed.__name__ = function.__name__  # for profiles
    return jax.jit(fixed, **options)
