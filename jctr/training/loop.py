"""The training loop: steps, evaluations, early stopping and checkpoints."""

import contextlib
import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jctr._console import note
from jctr.data.batch import Batch
from jctr.data.dataset import Dataset
from jctr.errors import Error
from jctr.routing.processes import from_all_processes
from jctr.training import display, feed, scoring
from jctr.training.config import TrainConfig
from jctr.training.keeper import Keeper, OnDisk
from jctr.training.progress import Progress
from jctr.training.state import Info, Spec, State
from jctr.training.step import train_step

CHECKPOINT_SECONDS = 600
_CLOCK_STEPS = 500
"""How often the clock is read. That drains the devices, and processes must agree on the answer."""

_step_in_place = jax.jit(train_step, static_argnums=0, donate_argnums=1)


class Outcome(NamedTuple):
    state: State
    """The best state by validation, or the last one if there is no validation."""
    progress: Progress


@dataclasses.dataclass
class _Tally:
    """The steps since the last record."""

    steps: int = 0
    loss: float = 0.0
    seconds: float = 0.0
    extra_rounds: int = 0
    learning_rate: float = 0.0


def last_step(config: TrainConfig, data: Dataset) -> int:
    return config.steps or config.epochs * data.steps("train")


def finished(config: TrainConfig, data: Dataset, progress: Progress) -> bool:
    stalled = config.patience is not None and progress.stale >= config.patience
    return stalled or progress.step >= last_step(config, data)


def train(
    spec: Spec, data: Dataset, config: TrainConfig, keeper: Keeper, state: State, progress: Progress
) -> Outcome:
    """Trains an unfinished run to its end. `state` is donated."""
    last, eval_every = last_step(config, data), config.eval_every or data.steps("train")
    intervals = eval_every, config.checkpoint_every or _CLOCK_STEPS
    tally, saved_at = _Tally(), time.monotonic()
    with (
        contextlib.closing(_endless_batches(spec, data, progress.step)) as batches,
        display.progress_bar(progress.step, last, data.batch_size) as advance,
    ):
        while not finished(config, data, progress):
            stop = min(last, *(n * (progress.step // n + 1) for n in intervals))
            state = _run_steps(
                spec, state, batches, range(progress.step, stop), tally, advance, keeper
            )
            judged = progress = progress.model_copy(update={"step": stop})
            if evaluated := stop % eval_every == 0 or stop == last:
                _check_finite(state, stop, keeper)
                judged = _evaluate(spec, state, data, config, progress, tally)
                # An evaluation made only because the run ends here must not steer a longer run.
                unplanned = progress.model_copy(update={"history": judged.history})
                progress, tally = unplanned if stop % eval_every else judged, _Tally()
                state = _lower_on_plateau(spec, state, progress) if progress is judged else state
                keeper.log(progress)
            kept = judged.best.step if judged.best else stop
            if _save_due(
                config, keeper, progress, evaluated, finished(config, data, progress), saved_at
            ):
                _check_finite(state, stop, keeper)
                keeper.save(state, progress, kept)
                saved_at = time.monotonic()
    if kept != progress.step:
        jax.tree.map(lambda array: array.delete(), state)  # there may be no room for two
        state = keeper.load(kept)
    return Outcome(state, judged)


def _endless_batches(spec: Spec, data: Dataset, step: int) -> Generator[Batch, None, None]:
    first_epoch, start = divmod(step, data.steps("train"))
    for epoch in itertools.count(first_epoch):
        batches = feed.device_batches(spec.layout.mesh, data, "train", epoch=epoch, start=start)
        with contextlib.closing(batches):
            yield from (batch for batch, _ in batches)
        start = 0


def _run_steps(
    spec: Spec,
    state: State,
    batches: Iterator[Batch],
    steps: range,
    tally: _Tally,
    advance: Callable[[int, float], None],
    keeper: Keeper,
) -> State:
    def dispatched() -> Iterator[Info]:
        nonlocal state
        for batch in itertools.islice(batches, len(steps)):
            state, info = _step_in_place(spec, state, batch)
            yield info

    started = time.perf_counter()
    for step, info in enumerate(feed.fetch_behind(dispatched()), steps.start + 1):
        if not math.isfinite(loss := float(info.loss)):
            raise _diverged(f"The loss is {loss} at step {step:,}", keeper)
        tally.steps += 1
        tally.loss += loss
        tally.extra_rounds += int(info.extra_rounds)
        tally.learning_rate = float(info.learning_rate)
        advance(step, loss)
    tally.seconds += time.perf_counter() - started
    return state


def _evaluate(
    spec: Spec, state: State, data: Dataset, config: TrainConfig, progress: Progress, tally: _Tally
) -> Progress:
    record: dict[str, Any] = {
        "step": progress.step,
        "epoch": progress.step / data.steps("train"),
        "loss": tally.loss / tally.steps,
        "learning_rate": tally.learning_rate,
        "samples_per_second": tally.steps * data.batch_size / tally.seconds,
        "extra_rounds": tally.extra_rounds,
    }
    if "valid" in data.splits:
        record["valid"] = scoring.evaluate(spec, state, data, "valid")
        progress = progress.after(record["valid"], config.monitor)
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
        return progress.step % config.checkpoint_every == 0
    overdue = time.monotonic() - saved_at >= CHECKPOINT_SECONDS
    return evaluated or bool(from_all_processes(np.array(overdue))[0])


def _check_finite(state: State, step: int, keeper: Keeper) -> None:
    """A step's loss predates its update, so a finite loss doesn't vouch for the weights."""
    if not _all_finite(state.params, state.collections, state.tables):
        raise _diverged(f"The weights are not finite after step {step:,}", keeper)


@jax.jit
def _all_finite(*trees: Any) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(trees)]).all()


def _diverged(finding: str, keeper: Keeper) -> Error:
    return Error(
        f"{finding}, so training stopped.{keeper.last_good()} Lower the learning rates, set "
        "optimizer.clip_norm, or give columns of huge numbers a `log` transform."
    )
