"""Runs the steps between two pauses of the loop, and checks what each reports."""

import dataclasses
import functools
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jctr._util.console import note
from jctr._util.programs import jit_with
from jctr.data.batch import Batch
from jctr.embedding.dynamic.admission import Turnover
from jctr.errors import Error
from jctr.precision.scaling import all_finite
from jctr.training import debugging
from jctr.training.callbacks.base import LoopCallback, Position
from jctr.training.devices import dispatch
from jctr.training.state import Info, Spec, State

_CLOCK_STEPS = 500
"""The loop pauses at the end of the group that brings this many steps, so that callbacks can read
the clock. That drains the devices, and processes must agree on the answer."""


class Halt(Error):
    """A run that can't go on. The checkpointer adds where its last good checkpoint is."""


@dataclasses.dataclass
class RunningMetrics:
    """The steps since the last record."""

    steps: int = 0
    loss: float = 0.0
    seconds: float = 0.0
    waiting: float = 0.0
    extra_rounds: int = 0
    skipped: int = 0
    learning_rate: float = 0.0
    ids: Turnover | None = None

    def add(self, info: Info) -> None:
        self.steps += 1
        self.loss += float(info.loss)
        self.extra_rounds += int(info.extra_rounds)
        self.skipped += int(info.skipped)
        self.learning_rate = float(info.learning_rate)
        if info.ids:
            totals = np.add(self.ids or 0, info.ids, dtype=np.int64)
            self.ids = Turnover(info.ids.size, *totals[1:])

    def record(self, spec: Spec, batch_size: int) -> dict[str, Any]:
        record: dict[str, Any] = {
            "loss": self.loss / self.steps,
            "learning_rate": self.learning_rate,
            "samples_per_second": self.steps * batch_size / self.seconds,
            "waiting_for_data": self.waiting / self.seconds,
            "extra_rounds": self.extra_rounds,
            "skipped": self.skipped,
        }
        if self.ids:
            by_table = zip(
                spec.layout.key_spaces.values(), np.transpose(self.ids).tolist(), strict=True
            )
            record["ids"] = {
                space.name: {"slots": space.slots, **Turnover(*counts)._asdict()}
                for space, counts in by_table
            }
        return record


def run(
    at: Position,
    batches: dispatch.BatchIterator,
    last: int,
    running: RunningMetrics,
    callbacks: Sequence[LoopCallback],
    *,
    debug: bool,
) -> Position:
    """Takes the steps up to `last`, or fewer if a callback asks or `_CLOCK_STEPS` have passed."""
    spec, state, first = at.spec, at.state, at.progress.step + 1
    alone, asked = jax.process_count() == 1, False  # several must pause at the same step

    def dispatched() -> Iterator[Info]:
        nonlocal state
        step = first
        while step <= last and step - first < _CLOCK_STEPS and not (asked and alone):
            began = time.perf_counter()
            batch = batches.take(last + 1 - step)
            running.waiting += time.perf_counter() - began
            take = functools.partial(_debug_step, step=step) if debug else dispatch.in_place
            cache = batches.cache
            state, info = (
                cache.step(take, spec, state, batch) if cache else take(spec, state, batch)
            )
            step += info.loss.size
            yield info

    started = time.perf_counter()
    infos = dispatched() if debug else dispatch.on_host(dispatched(), batches.together)
    for step, info in enumerate(infos, first):
        if not math.isfinite(loss := float(info.loss)):
            raise _diverged(f"The loss is {loss} at step {step:,}", debug)
        if info.ids:
            _check_room(spec, info.ids, step)
        running.add(info)
        for callback in callbacks:
            asked |= callback.on_step(step, info)
    running.seconds += time.perf_counter() - started
    return at._replace(state=state).with_progress(step=step)


def check_finite(state: State, step: int) -> None:
    """A step's loss predates its update, so a finite loss doesn't vouch for the weights."""
    leaves = jax.tree.leaves((state.params, state.collections, state.tables))
    # A cache answers for the tables on the host.
    arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
    if not _finite_check(tuple(array.shape for array in arrays))(arrays):
        raise _diverged(f"The weights are not finite after step {step:,}", False)


@functools.lru_cache(maxsize=4)
def _finite_check(_shapes: object) -> Any:
    def sums_are_finite(arrays: list[jax.Array]) -> jax.Array:
        """On a CPU, a test of each number would make an array of a table's size."""
        return all_finite([array.sum(dtype=np.float32) for array in arrays])

    return jit_with(sums_are_finite)


def _debug_step(spec: Spec, state: State, batch: Batch, step: int) -> tuple[State, Info]:
    started = time.perf_counter()
    if not (place := debugging.first_in_forward_pass(spec, state, batch)):
        state, info = dispatch.in_place(spec, state, batch)
        place = debugging.first_in_weights(spec, state)
    if place:
        raise _diverged(f"At step {step:,}, the first value that isn't finite is in {place}", True)
    info = jax.device_get(info)
    note(
        f"step {step:,}  loss {info.loss:.6f}  rate {info.learning_rate:.6g}  "
        f"{int((batch.weights > 0).sum()):,} rows  {1000 * (time.perf_counter() - started):.1f} ms"
        + ("  overflowed, and skipped" if info.skipped else "")
    )
    return state, info


def _check_room(spec: Spec, ids: Turnover, step: int) -> None:
    for space, size, refused in zip(
        spec.layout.key_spaces.values(), ids.size, ids.refused, strict=True
    ):
        if space.eviction == "never" and (refused or size > space.max_ids):
            raise Halt(
                f"Table {space.name!r} is full at step {step:,}: it may hold {space.max_ids:,} ids "
                "and never evicts, so training stopped. Raise its `rows` (in a HugeCTR config, "
                "max_vocabulary_size_per_gpu)."
            )


def _diverged(finding: str, traced: bool) -> Halt:
    return Halt(
        f"{finding}, so training stopped. Lower the learning rates, set optimizer.clip_norm, or "
        "give columns of huge numbers a `log` transform."
        + ("" if traced else " train.mode=debug finds the layer.")
    )
