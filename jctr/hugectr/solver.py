"""Follows jctr's loop as HugeCTR's solver would: its log lines, evaluations and snapshots.

HugeCTR numbers its iterations from 0, so iteration i is step i + 1.
"""

import contextlib
import dataclasses
import math
import statistics
import time
from collections.abc import Iterator

from jctr._util.paths import user_path
from jctr.api import fit
from jctr.api.splits import Data
from jctr.data.loader.dataset import Dataset
from jctr.hugectr import log, model_files
from jctr.hugectr.config import Config
from jctr.metrics.auc import auc
from jctr.metrics.labelled import Labelled
from jctr.metrics.scores import Accumulator
from jctr.training import evaluation, interval, loop
from jctr.training.callbacks.base import LoopCallback, Position
from jctr.training.config import TrainConfig
from jctr.training.state import Info, Spec, State
from jctr.training.storage import snapshot
from jctr.training.storage.progress import Progress


def first_state(config: Config, spec: Spec, data: Data) -> tuple[Spec, State]:
    """A run's usual first state, with the weights of any model files that the solver names."""
    spec, state = fit.first_state(spec, data)
    solver = config.solver
    if not solver.dense_model_file and not solver.sparse_model_file:
        return spec, state
    arrays = snapshot.without_rows(spec, state)
    if solver.dense_model_file:
        log.line(f"Loading dense model: {solver.dense_model_file}")
        arrays |= model_files.read_dense(config, user_path(solver.dense_model_file))
    for embedding, path in zip(config.embeddings, solver.sparse_model_file, strict=False):
        log.line(f"Loading sparse model: {path}")
        arrays |= model_files.read_sparse(config, embedding, user_path(path), arrays)
    return snapshot.restore(spec, arrays, "The model files", onto=state.tables)


@dataclasses.dataclass
class SolverCallback(LoopCallback):
    config: Config
    train: TrainConfig
    started: float

    @contextlib.contextmanager
    def following(self, start: Position, data: Dataset) -> Iterator[None]:
        self.data = dataclasses.replace(data, batch_size=self.config.solver.batchsize_eval)
        self.last = loop.last_step(self.train, data, start.progress)
        log.event(self.started, "init_end")
        log.event(self.started, "run_start")
        log.line("HugeCTR training start:")
        log.event(self.started, "train_epoch_start", 0)
        self.run_started = self.shown_at = time.monotonic()
        self.losses: list[float] = []
        yield

    def next_pause(self, progress: Progress) -> int:
        solver = self.config.solver
        intervals = [n for n in (solver.snapshot, solver.eval_interval) if n]
        return min(n * (max(progress.step - 1, 0) // n + 1) for n in intervals) + 1

    def on_step(self, step: int, info: Info) -> bool:
        if self.train.mode == "validation":
            self.losses.append(float(info.loss))
        if _due(step, display := self.config.solver.display):
            seconds, self.shown_at = time.monotonic() - self.shown_at, time.monotonic()
            log.info(
                f"Iter: {step - 1} Time({display} iters): {seconds:f}s Loss: {info.loss:f} "
                f"lr:{info.learning_rate:f}"
            )
        return False

    def on_pause(self, at: Position) -> Position:
        solver, step = self.config.solver, at.progress.step
        saved = _due(step, solver.snapshot)
        evaluates = _due(step, solver.eval_interval) and solver.eval_batches > 0
        if saved or evaluates or at.ending:
            at = at.settled()
        spec, state = at.spec, at.state
        if saved:
            self._save(spec, state, step - 1)
        reached = evaluates and self._evaluate(spec, state, step - 1)
        if step == self.last:
            self._save(spec, state, step)
        elif reached and not saved:
            self._save(spec, state, step - 1)
        if step == self.last or reached:
            log.event(self.started, "train_epoch_end", 1)
            log.event(self.started, "run_stop")
        return at._replace(ending=True).with_progress(stopped=True) if reached else at

    def _save(self, spec: Spec, state: State, label: int) -> None:
        interval.check_finite(state, int(state.step))
        model_files.write(self.config, snapshot.view(snapshot.for_scoring(spec), state), label)

    def _evaluate(self, spec: Spec, state: State, iteration: int) -> bool:
        """Prints the metrics of the next batches, and says whether the target is reached."""
        solver, share, began = self.config.solver, iteration / self.last, time.monotonic()
        log.event(self.started, "eval_start", share)
        total = Accumulator()
        for run in self._next_batches(iteration // solver.eval_interval - 1):
            total.merge(evaluation.accumulate(spec, state, self.data, "valid", run))
        metrics = []
        if (target := solver.auc_threshold) is not None:
            found = auc(*Labelled.of(self.data.encoding.schema.labels, total).column(0))
            area = math.nan if found is None else found
            metrics.append(area)
            log.info(f"Evaluation, AUC: {area:f}")
            log.event(self.started, "eval_accuracy", area, share, iteration)
        if "AverageLoss" in solver.eval_metrics:
            metrics.append(evaluation.average_loss(spec, state, total))
            log.info(f"Evaluation, AverageLoss: {metrics[-1]:f}")
        if self.train.mode == "validation":  # HugeCTR labels an interval with its first iteration
            values, self.losses = [statistics.fmean(self.losses), *metrics], []
            log.line(f"{iteration - solver.eval_interval} " + "".join(f"{v:g} " for v in values))
        if reached := target is not None and area >= target:
            samples = (iteration + 1) * solver.batchsize
            seconds = time.monotonic() - self.run_started
            log.event(self.started, "train_samples", samples)
            log.line(
                f"Hit target accuracy AUC {target:g} at epoch {share:g} with batchsize: "
                f"{solver.batchsize} in {seconds:.2f} s. "
                f"Average speed {samples / seconds:.2f} records/s."
            )
        else:
            log.info(f"Eval Time for {solver.eval_batches} iters: {time.monotonic() - began:f}s")
        log.event(self.started, "eval_stop", share)
        return reached

    def _next_batches(self, done: int) -> list[range]:
        """Each evaluation goes on where the last one stopped, but scores no row twice."""
        steps = self.data.steps("valid")
        count = min(self.config.solver.eval_batches, steps)
        start = done * count % steps
        runs = range(start, min(start + count, steps)), range(start + count - steps)
        return [run for run in runs if run]


def _due(step: int, every: int) -> bool:
    return every > 0 and step > 1 and (step - 1) % every == 0
