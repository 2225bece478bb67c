"""The training loop: intervals of steps, and pauses in which to evaluate and to call back."""

import contextlib
import functools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from jctr.data.loader.dataset import Dataset
from jctr.training import calibration, growth, interval, untrained
from jctr.training.callbacks.base import LoopCallback, Position
from jctr.training.config import TrainConfig
from jctr.training.devices import dispatch
from jctr.training.devices.staging import Cache
from jctr.training.evaluation import Evaluator
from jctr.training.interval import RunningMetrics
from jctr.training.state import Spec, State
from jctr.training.storage.progress import Progress


def train(
    at: Position,
    data: Dataset,
    config: TrainConfig,
    evaluate: Evaluator,
    callbacks: Sequence[LoopCallback],
) -> Position:
    """Trains an unfinished run until its last step, or until a callback ends it. This donates."""
    last, running = last_step(config, data, at.progress), RunningMetrics()
    eval_every, debug = eval_steps(config, data.steps("train")), config.mode == "debug"
    with contextlib.ExitStack() as stack:
        for callback in callbacks:
            stack.enter_context(callback.following(at, data))
        steps = range(at.progress.done, last - at.progress.start)
        batches = stack.enter_context(
            dispatch.BatchIterator(at.spec, at.state, data, steps, singly=debug)
        )
        settle = functools.partial(_settled, batches.cache, data, config)
        while not at.ending:
            at = Position(*growth.after_steps(at.spec, at.state, at.progress.done), at.progress)
            evaluation = at.progress.next_multiple(eval_every)
            pause = min(last, evaluation, *_pauses(at, callbacks))
            at = interval.run(at, batches, pause, running, callbacks, debug=debug)
            at = at._replace(ending=at.progress.step == last, settle=settle)
            for callback in callbacks:
                at = callback.on_pause(at)
            if (planned := at.progress.step == evaluation) or at.ending:
                at, running = _evaluated(at.settled(), running, evaluate), RunningMetrics()
                for callback in callbacks:
                    at = callback.on_evaluation(at, planned=planned)
            for callback in callbacks:
                at = callback.after_pause(at)
    return at


def last_step(config: TrainConfig, data: Dataset, progress: Progress) -> int:
    return progress.start + (config.steps or config.epochs * data.steps("train"))


def eval_steps(config: TrainConfig, epoch_steps: int) -> int | Fraction:
    if isinstance(every := config.eval_every, float):
        return max(Fraction(every).limit_denominator() * epoch_steps, Fraction(1))
    return every if isinstance(every, int) else epoch_steps


def _pauses(at: Position, callbacks: Sequence[LoopCallback]) -> list[int]:
    asked = [callback.next_pause(at.progress) for callback in callbacks]
    if at.spec.layout.directories:
        asked.append(at.progress.start + growth.next_check(at.progress.done))
    return list(filter(None, asked))


def _settled(
    cache: Cache | None, data: Dataset, config: TrainConfig, spec: Spec, state: State
) -> State:
    if cache:
        interval.check_finite(cache.lent(spec, state)[1], int(state.step))
        cache.flush()
    return untrained.filled(spec, state, data, warm=config.warm_start is not None)


def _evaluated(at: Position, running: RunningMetrics, evaluate: Evaluator) -> Position:
    """`at` with a record of the steps since the last one, and of the validation metrics."""
    progress, data = at.progress, evaluate.data
    interval.check_finite(at.state, progress.step)
    record: dict[str, Any] = {"step": progress.step, "epoch": progress.done / data.steps("train")}
    state, valid = calibration.validated(at.spec, at.state, evaluate)
    record |= running.record(at.spec, data.batch_size) | ({"valid": valid} if valid else {})
    return at._replace(state=state).with_progress(history=(*progress.history, record))
