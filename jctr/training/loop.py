"""The training loop: stretches of steps, evaluations, early stopping and checkpoints."""

import contextlib
import dataclasses
import time
from collections.abc import Generator
from typing import Any, NamedTuple

import jax
import numpy as np

from jctr._util.console import note
from jctr.data.batch import Batch
from jctr.data.loader.dataset import Dataset
from jctr.errors import Error
from jctr.routing.processes import from_all_processes
from jctr.training import dispatch, evaluation, feed, growth, interval
from jctr.training.callbacks import display, interrupts
from jctr.training.callbacks.checkpointer import Keeper, OnDisk
from jctr.training.config import TrainConfig
from jctr.training.interval import RunningMetrics
from jctr.training.state import Info, Spec, State
from jctr.training.storage.progress import Progress

CHECKPOINT_SECONDS = 600
_CLOCK_STEPS = 500
"""The clock is read at the end of the group that brings this many steps since the last pause. That
drains the devices, and processes must agree on the answer."""


class Model(NamedTuple):
    """A run at one of its steps. The spec changes when a dynamic table grows."""

    spec: Spec
    state: State
    progress: Progress


class Watcher:
    """Follows a run from outside, and may end it. This one does nothing."""

    def next_pause(self, step: int) -> int | None:
        """The next step after which `paused` must be called."""
        return None

    def stepped(self, step: int, info: Info) -> None:
        """Called for every step in turn, a few steps behind the devices."""

    def paused(self, spec: Spec, state: State, step: int) -> bool:
        """Called whenever the loop pauses. True ends the run."""
        return False


def last_step(config: TrainConfig, data: Dataset, progress: Progress) -> int:
    return progress.start + (config.steps or config.epochs * data.steps("train"))


def finished(config: TrainConfig, data: Dataset, progress: Progress) -> bool:
    stalled = config.patience is not None and progress.stale >= config.patience
    return stalled or progress.stopped or progress.step >= last_step(config, data, progress)


def train(
    start: Model, data: Dataset, config: TrainConfig, keeper: Keeper, watcher: Watcher
) -> Model:
    """Trains an unfinished run to its end, and returns its best model by validation, or else its
    last. The state is donated."""
    try:
        spec, state, progress = _to_the_end(start, data, config, keeper, watcher)
    except interval.Halt as halt:
        keeper.wait()
        raise Error(f"{halt}{keeper.last_good()}") from None
    finally:
        keeper.wait()
    if progress.best and progress.best.step != progress.step:
        growth.release(state)
        spec, state = keeper.load(spec, progress.best.step)
    return Model(spec, state, progress)


def _to_the_end(
    start: Model, data: Dataset, config: TrainConfig, keeper: Keeper, watcher: Watcher
) -> Model:
    spec, state, progress = start
    last, eval_every = last_step(config, data, progress), config.eval_every or data.steps("train")
    running, saved_at, alone = RunningMetrics(), time.monotonic(), jax.process_count() == 1

    def report(step: int, info: Info) -> None:
        advance(step, float(info.loss))
        watcher.stepped(step, info)

    def enough(taken: int) -> bool:
        return taken >= _CLOCK_STEPS or (alone and bool(caught))

    steps = last - progress.start
    together = 1 if config.mode == "debug" else dispatch.batches_together(spec, data.batch_size)
    with (
        interrupts.deferred(isinstance(keeper, OnDisk)) as caught,
        contextlib.closing(_batches(spec, data, progress.done, steps, together)) as batches,
        display.progress_bar(progress.step, last, data.batch_size) as advance,
    ):
        supply = dispatch.BatchIterator(batches, together, steps)
        while not finished(config, data, progress):
            spec, state = growth.after_steps(spec, state, progress.done)
            pause = min(watcher.next_pause(progress.step) or last, last)
            pause = min(pause, _next_pause(spec, config, eval_every, progress))
            state, step = interval.run(
                spec,
                state,
                supply,
                range(progress.step + 1, pause + 1),
                running,
                report,
                debug=config.mode == "debug",
                enough=enough,
            )
            keeper.check()
            stopped = watcher.paused(spec, state, step)
            judged = progress = progress.model_copy(update={"step": step, "stopped": stopped})
            planned = progress.done % eval_every == 0
            if evaluated := planned or stopped or step == last:
                interval.check_finite(state, step)
                judged, running = (
                    _evaluate(Model(spec, state, progress), data, config, running),
                    RunningMetrics(),
                )
                # An evaluation made only because the run ends here must not steer a longer run.
                progress = (
                    judged if planned else progress.model_copy(update={"history": judged.history})
                )
                state = _lower_on_plateau(spec, state, progress) if planned else state
                keeper.log(progress)
            ended, signal = finished(config, data, progress), interrupts.agreed(caught)
            if signal or _save_due(config, keeper, progress, evaluated, ended, saved_at):
                interval.check_finite(state, step)
                keeper.save(spec, state, progress, judged.best.step if judged.best else step)
                saved_at = time.monotonic()
            if signal or ended:
                keeper.wait()  # here, where signals are still held back
                _stop_if(signal or interrupts.agreed(caught), step)
    return Model(spec, state, judged)


def _stop_if(signal: int, step: int) -> None:
    if signal:
        note(f"Saved step {step:,}, and stopped. To go on, run with this output and no overwrite.")
        interrupts.resume(signal)


def _next_pause(spec: Spec, config: TrainConfig, eval_every: int, progress: Progress) -> int:
    intervals = filter(None, (eval_every, config.checkpoint_every))
    pauses = [interval * (progress.done // interval + 1) for interval in intervals]
    checks = [growth.next_check(progress.done)] if spec.layout.directories else []
    return progress.start + min(pauses + checks)


def _batches(
    spec: Spec, data: Dataset, done: int, steps: int, together: int
) -> Generator[Batch, None, None]:
    """The batches of a run of `steps` that come after the first `done`, to the end of an epoch."""
    epoch, start = divmod(done, data.steps("train"))
    epochs = -(-steps // data.steps("train")) - epoch
    batches = feed.device_batches(
        spec.layout.mesh, data, "train", epoch=epoch, start=start, together=together, epochs=epochs
    )
    with contextlib.closing(batches):
        yield from (batch for batch, _ in batches)


def _evaluate(
    model: Model, data: Dataset, config: TrainConfig, running: RunningMetrics
) -> Progress:
    spec, state, progress = model
    record: dict[str, Any] = {"step": progress.step, "epoch": progress.done / data.steps("train")}
    record |= running.record(spec, data.batch_size)
    if "valid" in data.splits:
        valid = evaluation.evaluate(
            spec, state, data, "valid", with_loss=config.mode == "validation"
        )
        record, progress = record | {"valid": valid}, progress.after(valid, config.monitor)
    note(display.describe_record(record))
    return progress.model_copy(update={"history": (*progress.history, record)})


def _lower_on_plateau(spec: Spec, state: State, progress: Progress) -> State:
    plateau = spec.optimizer.schedule.plateau if spec.optimizer.schedule else None
    if plateau is None or not progress.stale or progress.stale % plateau.patience:
        return state
    return dataclasses.replace(state, rate_scale=state.rate_scale * plateau.factor)


def _save_due(
    config: TrainConfig,
    keeper: Keeper,
    progress: Progress,
    evaluated: bool,
    ended: bool,
    saved_at: float,
) -> bool:
    improved = progress.best is not None and progress.best.step == progress.step
    if not isinstance(keeper, OnDisk):
        return improved and not ended
    if improved or ended:
        return True
    if config.checkpoint_every:
        return progress.done % config.checkpoint_every == 0
    overdue = time.monotonic() - saved_at >= CHECKPOINT_SECONDS
    return evaluated or bool(from_all_processes(np.array(overdue))[0])
