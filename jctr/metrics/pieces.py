"""Works through a value for each of many rows, a piece at a time on all of the host's cores."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float

from jctr._util import threads

Values = Float[np.ndarray, " rows"]
T = TypeVar("T")

ROWS = 1 << 18
"""About as many rows as a core's cache holds."""


def each(work: Callable[..., T], *arrays: Values, size: int | None = None) -> Iterator[T]:
    rows = size or ROWS
    starts = range(0, max(len(arrays[0]), 1), rows)
    return in_parallel(lambda at: work(*(x[at : at + rows] for x in arrays)), starts)


def in_parallel(work: Callable[[Any], T], items: range) -> Iterator[T]:
    if len(items) == 1:
        return map(work, items)
    tasks = (functools.partial(work, item) for item in items)
    return threads.run_ahead(tasks, threads=threads.cores(), ahead=2 * threads.cores())
