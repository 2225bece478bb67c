"""Hands steps to the devices in place, and in groups: a GPU can finish a small step sooner than
the host can start the next."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from jctr._util.programs import jit_with
from jctr.data.batch import Batch
from jctr.data.loader.dataset import Dataset
from jctr.errors import Error
from jctr.training.devices import feed, generic, staging
from jctr.training.state import Info, Spec, State
from jctr.training.step import each_step, one_step

_GROUP_ROWS = 1 << 18
_GROUP_BATCHES = 16
_LONG_RUN = 5000
"""In fewer steps, a program for a whole group saves less time than compiling it takes."""
_GPU_OPTIONS: dict[str, Any] = {
    "xla_gpu_graph_min_graph_size": 1,
    # This pass counts a table again for each kernel that updates it, and repeats work to fit.
    "xla_disable_hlo_passes": "rematerialization",
}
_ONE_GRAPH: dict[str, Any] = {
    "xla_gpu_enable_command_buffer": (
        "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,WHILE,DYNAMIC_SLICE_FUSION"
    ),
    "xla_gpu_command_buffer_unroll_loops": True,
    "xla_gpu_enable_dynamic_slice_fusion": False,
    "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
}
"""Makes a group of steps one CUDA graph, in which kernels that share no buffer run side by side."""


def train_steps(spec: Spec, state: State, batches: Batch) -> tuple[State, Info]:
    """`train_step` for each of some batches, in one dispatch. It uses `state` up.

    The batches are stacked along a new first axis, and so is the `Info`.

    >>> twice = jax.tree.map(lambda array: np.stack([array, array]), batch)
    >>> jctr.train_steps(spec, jctr.init(spec, jax.random.key(0)), twice)[1].loss.shape
    (2,)
    """
    if batches.weights.ndim != 2:
        raise Error(
            "train_steps takes stacked batches, such as "
            "jax.tree.map(lambda *arrays: np.stack(arrays), *batches). For one, use train_step."
        )
    if isinstance(state.step, jax.core.Tracer):  # only the outermost `jit` may set XLA's options
        return each_step(spec, state, batches)
    return in_place(spec, state, batches)


def in_place(spec: Spec, state: State, batch: Batch) -> tuple[State, Info]:
    """A step for a batch, or for each of a stack. This donates."""
    program, starts = generic.of(spec)
    return stepper(program, batch.weights.ndim > 1)(state, batch, starts)


@functools.lru_cache(maxsize=4)
def stepper(program: Spec, stacked: bool, /) -> Any:
    layout = program.layout
    one_graph = stacked and layout.kernel_capability is not None and layout.mesh.size == 1
    options = _GPU_OPTIONS | (_ONE_GRAPH if one_graph else {}) if program.capability else None
    step = generic.taking_starts(each_step if stacked else one_step)
    return jit_with(step, program, donate_argnums=0, compiler_options=options)


def takes_groups(steps: int) -> bool:
    return steps >= _LONG_RUN


def batches_together(spec: Spec, batch_size: int) -> int:
    """How many batches to send to the devices at a time."""
    if spec.capability is None or jax.process_count() > 1:
        return 1
    return max(min(_GROUP_ROWS // batch_size, _GROUP_BATCHES), 1)


class BatchIterator(contextlib.AbstractContextManager["BatchIterator"]):
    """The training batches of a run's `steps`, which reach the devices alone or in stacks."""

    def __init__(
        self, spec: Spec, state: State, data: Dataset, steps: range, *, singly: bool
    ) -> None:
        self.together = 1 if singly else batches_together(spec, data.batch_size)
        epoch, start = divmod(steps.start, data.steps("train"))
        epochs = -(-steps.stop // data.steps("train")) - epoch
        place = {"epoch": epoch, "start": start, "together": self.together, "epochs": epochs}
        self.cache = staging.cache_for(spec, state, data, self.together, trains=True)
        self._arriving = staging.batches(self.cache, spec, data, "train", **place)
        self._whole = takes_groups(steps.stop)
        self._spare: collections.deque[Batch] = collections.deque()

    def __exit__(self, *_: object) -> None:
        self._arriving.close()

    def take(self, most: int) -> Batch:
        """The next batch, or a stack of no more than `most`."""
        if not self._spare:
            batch, _ = next(self._arriving)
            if batch.weights.ndim == 1 or (self._whole and self.together <= most):
                return batch
            self._spare.extend(_unstack(batch))
        return self._spare.popleft()


def on_host(infos: Iterable[Info], together: int) -> Iterator[Info]:
    """Each step's `Info` as NumPy scalars, fetched `together` at a time and a little late."""

    def stacks() -> Iterator[Info]:
        for dimensions, alike in itertools.groupby(infos, lambda info: info.loss.ndim):
            while some := list(itertools.islice(alike, 1 if dimensions else together)):
                yield from [_stack(some)] if len(some) == together > 1 else some

    for info in feed.fetch_behind(stacks(), max(feed.STEPS_IN_FLIGHT // together, 2)):
        yield from _rows(info) if info.loss.ndim else [info]


def _rows(tree: Any) -> list[Any]:
    leaves, structure = jax.tree.flatten(tree)
    return [jax.tree.unflatten(structure, row) for row in zip(*leaves, strict=True)]


_unstack: Callable[[Batch], list[Batch]] = jax.jit(_rows)


@jax.jit
def _stack(infos: list[Info]) -> Info:
    return jax.tree.map(lambda *parts: jnp.stack(parts), *infos)
