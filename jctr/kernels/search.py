"""Times the ways to run one operation on this machine's GPU, once, and remembers the fastest."""

import functools
import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

from jctr.kernels import cache

T = TypeVar("T")

_REPEATS = 20


def fastest(
    operation: Callable[..., Any], like: Sequence[Any], option: str, candidates: Sequence[T]
) -> T:
    """The candidate for `option` with which `operation` takes least, on inputs of these shapes.

    It may be called while `jit` is tracing.
    """
    shapes = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in like]
    ways = [functools.partial(operation, **{option: each}) for each in candidates]
    question = f"{operation.__name__} {shapes} {candidates} {jax.local_devices()[0].device_kind}"
    return candidates[
        int(np.argmin(cache.remembered("times", question, lambda: _race(ways, shapes))))
    ]


def _race(ways: Sequence[Callable[..., Any]], shapes: Sequence[Any]) -> list[float]:
    """The seconds that each way takes. Other threads are outside the caller's trace."""
    with ThreadPoolExecutor(len(ways)) as pool:
        programs = list(pool.map(lambda way: _repeated(way).lower(*shapes).compile(), ways))
        return pool.submit(_times, programs, shapes).result()


def _repeated(way: Callable[..., Any]) -> Any:
    """A program that runs `way` many times, since one dispatch can take longer than one run."""

    def again(_: Any, carried: Any) -> Any:
        inputs = jax.lax.optimization_barrier(carried[0])  # or XLA lifts it out of the loop
        return inputs, way(*inputs)

    return jax.jit(lambda *xs: jax.lax.fori_loop(1, _REPEATS, again, (xs, way(*xs)))[1])


def _times(programs: Sequence[Any], shapes: Sequence[Any]) -> list[float]:
    noise = np.random.default_rng(0).standard_normal(65_537)  # zeros would run cooler, and faster
    inputs = jax.device_put([np.resize(noise.astype(like.dtype), like.shape) for like in shapes])

    def seconds(program: Any) -> float:
        return timeit.timeit(lambda: jax.block_until_ready(program(*inputs)), number=1) / _REPEATS

    # In turns, so that a change of clock speed touches all alike.
    return np.min([list(map(seconds, programs)) for _ in range(5)], axis=0).tolist()
