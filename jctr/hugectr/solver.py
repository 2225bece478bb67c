"""Follows jctr's loop as HugeCTR's solver would: its log lines, evaluations and snapshots.

HugeCTR numbers its iterations from 0, so iteration i is step i + 1.
"""

import dataclasses
import time
from pathlib import Path

from jctr._util.console import is_primary
from jctr.api.fit import Driver
from jctr.api.prepare import Data
from jctr.hugectr import log, model_files
from jctr.hugectr.config import Config
from jctr.training import evaluation, growth, interval, loop
from jctr.training.state import Info, Spec, State
from jctr.training.storage import snapshot
from jctr.training.storage.progress import Progress


class Solver(Driver):
    def __init__(self, config: Config, started: float) -> None:
        self.config, self.started = config, started

    def first_state(self, spec: Spec, data: Data) -> tuple[Spec, State]:
        spec, state = super().first_state(spec, data)
        config, solver = self.config, self.config.solver
        if not solver.dense_model_file and not solver.sparse_model_file:
            return spec, state
        arrays = snapshot.take(spec, state)
        growth.release(state)
        if solver.dense_model_file:
            log.line(f"Loading dense model: {solver.dense_model_file}")
            arrays |= model_files.read_dense(config, Path(solver.dense_model_file))
        for embedding, path in zip(config.embeddings, solver.sparse_model_file, strict=False):
            log.line(f"Loading sparse model: {path}")
            arrays |= model_files.read_sparse(config, embedding, Path(path), arrays)
        return snapshot.restore(spec, arrays, "The model files")

    def starting(self, data: Data, progress: Progress) -> None:
        self.data = dataclasses.replace(data, batch_size=self.config.solver.batchsize_eval)
        self.last = loop.last_step(data.config.train, data, progress)
        log.event(self.started, "init_end")
        log.event(self.started, "run_start")
        log.line("HugeCTR training start:")
        log.event(self.started, "train_epoch_start", 0)
        self.run_started = self.shown_at = time.monotonic()

    def next_pause(self, step: int) -> int:
        solver = self.config.solver
        intervals = [n for n in (solver.snapshot, solver.eval_interval) if n]
        return min(n * (max(step - 1, 0) // n + 1) for n in intervals) + 1

    def stepped(self, step: int, info: Info) -> None:
        if _due(step, display := self.config.solver.display):
            seconds, self.shown_at = time.monotonic() - self.shown_at, time.monotonic()
            log.info(
                f"Iter: {step - 1} Time({display} iters): {seconds:f}s Loss: {info.loss:f} "
                f"lr:{info.learning_rate:f}"
            )

    def paused(self, spec: Spec, state: State, step: int) -> bool:
        solver = self.config.solver
        if saved := _due(step, solver.snapshot):
            self._save(spec, state, step - 1)
        evaluates = _due(step, solver.eval_interval) and solver.eval_batches
        reached = bool(evaluates) and self._evaluate(spec, state, step - 1)
        if step == self.last or (reached and not saved):
            self._save(spec, state, step if step == self.last else step - 1)
        if step == self.last or reached:
            log.event(self.started, "train_epoch_end", 1)
            log.event(self.started, "run_stop")
        return reached

    def _save(self, spec: Spec, state: State, label: int) -> None:
        interval.check_finite(state, int(state.step))
        arrays = snapshot.take(snapshot.for_scoring(spec), state)
        if is_primary():
            model_files.write(self.config, arrays, label)

    def _evaluate(self, spec: Spec, state: State, iteration: int) -> bool:
        """Prints the metrics of the next batches, and says whether the target is reached."""
        solver, share, began = self.config.solver, iteration / self.last, time.monotonic()
        log.event(self.started, "eval_start", share)
        runs = self._next_batches(iteration // solver.eval_interval - 1)
        scores = (s for run in runs for s in evaluation.score(spec, state, self.data, "valid", run))
        found = evaluation.summarise(spec, state, scores, with_loss=True)
        if (target := solver.auc_threshold) is not None:
            auc = float("nan") if found["auc"] is None else found["auc"]
            log.info(f"Evaluation, AUC: {auc:f}")
            log.event(self.started, "eval_accuracy", auc, share, iteration)
        if "AverageLoss" in solver.eval_metrics:
            log.info(f"Evaluation, AverageLoss: {found['average_loss']:f}")
        if reached := target is not None and auc >= target:
            samples, seconds = (
                (iteration + 1) * solver.batchsize,
                time.monotonic() - self.run_started,
            )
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

    def _next_batches(self, evaluation: int) -> list[range]:
        """Each evaluation goes on where the last one stopped, but scores no row twice."""
        steps = self.data.steps("valid")
        count = min(self.config.solver.eval_batches, steps)
        start = evaluation * count % steps
        runs = range(start, min(start + count, steps)), range(start + count - steps)
        return [run for run in runs if run]


def _due(step: int, interval: int) -> bool:
    return bool(interval) and step > 1 and (step - 1) % interval == 0
