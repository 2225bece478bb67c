"""Compiles a run's programs on other threads, while its data is being read."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import jax

from jctr._util import progress, threads
from jctr.data.loader.dataset import Dataset
from jctr.embedding import tables
from jctr.training import evaluation
from jctr.training.devices import dispatch, feed, generic
from jctr.training.state import Spec


@contextlib.contextmanager
def in_background() -> Iterator[Callable[[Callable[[], object]], object]]:
    """Yields a function that queues work on another thread. The block ends when all is done.

    The work only fills caches, so an error in it is dropped, to be met again where it matters.
    """
    # Tracing holds the GIL, and the threads that read would wait 5 ms for it between any two loops.
    usual, pool = sys.getswitchinterval(), ThreadPoolExecutor(1, "jctr-compile")
    sys.setswitchinterval(min(usual, 2e-4))
    try:
        yield pool.submit
        with progress.phase("Compiling"):
            pool.shutdown()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        sys.setswitchinterval(usual)


def programs(spec: Spec, data: Dataset, steps: int) -> None:
    """Leaves in JAX's caches what a run of that many steps will call."""
    (program, starts), mesh = generic.of(spec), spec.layout.mesh
    like, rows = data.encoding.no_rows(), -(-data.batch_size // mesh.size) * mesh.size
    key, facts = jax.random.key(0), tables.facts_of(spec.layout)
    state = generic.creator(program).lower(key, facts, spec.prior).compile().out_info
    if like.lists is not None or like.wide_keys is not None:  # their shapes follow the data
        return

    def lowered(function: jax.stages.Wrapped, *shape: int) -> jax.stages.Lowered:
        sharding = feed.by_rows(mesh, stacked=len(shape) > 1)
        batch = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct((*shape, *a.shape[1:]), a.dtype, sharding=sharding), like
        )
        return function.lower(state, batch, starts)

    def each() -> Iterator[Callable[[], object]]:
        """Tracing is Python's work and goes in turn, while XLA's goes side by side."""
        yield lowered(dispatch.stepper(program, False), rows).compile
        together = dispatch.batches_together(spec, data.batch_size)
        if together > 1 and dispatch.takes_groups(steps):
            yield lowered(dispatch.stepper(program, True), together, rows).compile
        if "valid" in data.splits:
            together = evaluation.batches_together(spec, data, "valid")
            yield lowered(evaluation.scorer(program, together), together * rows).compile

    list(threads.run_ahead(each(), threads=3, ahead=3))
