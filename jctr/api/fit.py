"""`fit`: a config and data go in, and a trained model comes out."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import flax.linen as nn
import optax

from jctr._util import console, devices, threads
from jctr._util.console import is_primary, note
from jctr.api import counting, functions, inheritance, loading, own_models, run_folder
from jctr.api.config_files import ConfigLike
from jctr.api.daily import warm_start
from jctr.api.daily.carry import carry
from jctr.api.prepare import assemble, fit_encoding, join_job, open_run, summary
from jctr.api.run import Run
from jctr.api.splits import Data, Opened
from jctr.data.features import pretrained
from jctr.data.features.columns import labels
from jctr.data.features.encoding import Encoding
from jctr.data.io.source import Source
from jctr.metrics import slices
from jctr.metrics.scores import Metric, checked_metrics
from jctr.routing.processes import barrier
from jctr.training import loop
from jctr.training.callbacks import early_stopping, user
from jctr.training.callbacks.base import LoopCallback, Position
from jctr.training.callbacks.checkpointer import Checkpointer, InMemory, OnDisk
from jctr.training.callbacks.early_stopping import EarlyStopping, LowerOnPlateau
from jctr.training.callbacks.history import History, TensorBoard
from jctr.training.callbacks.progress_log import ProgressLog
from jctr.training.callbacks.user import Callback
from jctr.training.devices import generic, memory
from jctr.training.evaluation import Evaluator
from jctr.training.heads import LOG_LOSS
from jctr.training.state import Loss, Spec, State
from jctr.training.storage import checkpoints
from jctr.training.storage.checkpoints import Manifest
from jctr.training.storage.progress import Progress

_TRIAL_EPOCHS = 2


def fit(
    config: ConfigLike,
    *,
    train: Any = None,
    valid: Any = None,
    test: Any = None,
    overrides: Mapping[str, Any] | None = None,
    model: nn.Module | None = None,
    loss: Loss | None = None,
    optimizer: optax.GradientTransformation | None = None,
    callbacks: Sequence[Callback] = (),
    metrics: Mapping[str, Metric] | None = None,
    verbose: bool = True,
) -> Run:
    """Trains a model, and returns the best one by validation.

    Nothing is written unless the config has an `output`. If that folder holds the same run,
    training resumes from its last checkpoint.

    >>> len(jctr.fit(config, train=rows, overrides={"train.epochs": 3}).history)
    3

    Args:
        config: A path, a built-in name, a dict or a `Config`.
        train: A path, or a pandas, Polars or Arrow table, in place of `data.train`.
        valid: Likewise. Without any, a share of the training rows is held out.
        test: Likewise. It is scored once, with the best model.
        overrides: Changes to the config, as in `{"optimizer.learning_rate": 0.01}`.
        model: A Linen module with `__call__(features, *, train) -> logits`.
        loss: A function from logits and labels to each row's loss. The default is log loss.
        optimizer: An Optax transformation for the dense weights, in place of the named one.
        callbacks: Instances of `Callback`, which follow the run and may end it.
        metrics: By name, functions from the labels, probabilities and weights of a whole split to
            a number. If `train.monitor` names one, a higher value is better.
        verbose: False prints nothing but warnings.
    """
    callbacks, own = user.checked(callbacks), checked_metrics(metrics)
    given = {"train": train, "valid": valid, "test": test}
    settings = inheritance.settled(
        config, overrides, given, resuming=True, has_model=model is not None
    )
    early_stopping.check_monitor(settings.train, settings.features.labels, own)
    with console.verbosity(verbose):
        join_job(settings)
        devices.start()
        run = fit_opened(
            *open_run(settings, model, given),
            callbacks=[user.Adapter(callback) for callback in callbacks],
            metrics=own,
            loss=loss,
            transformation=optimizer,
        )
    for callback in callbacks:
        callback.on_end(run)
    return run


def first_state(spec: Spec, data: Data) -> tuple[Spec, State]:
    """Random weights, or those of `train.warm_start`."""
    config, state = data.config, generic.init(spec, data.config.train.seed)
    if config.train.warm_start is None:
        return spec, state
    return carry(config, spec, state, data.encoding)


def fit_opened(
    opened: Opened,
    model: nn.Module,
    *,
    first_state: Callable[[Spec, Data], tuple[Spec, State]] = first_state,
    callbacks: Sequence[LoopCallback] = (),
    metrics: Mapping[str, Metric] | None = None,
    **own: Any,
) -> Run:
    """Starts a run, resumes it, or finds it finished. `own` may hold a loss or an optimizer."""
    folder = Path(opened.config.output) if opened.config.output else None
    with run_folder.claimed(folder) if folder and is_primary() else contextlib.nullcontext():
        hashing = threads.in_background(
            run_folder.fingerprints, files_read(opened) if folder else {}
        )
        latest = folder and run_folder.resumable(folder, opened.config.overwrite)
        stored = checkpoints.read_latest(latest) if latest else None
        opened = opened.resolved(own_loss=own.get("loss") is not None)
        config = opened.config
        if folder and stored:
            run_folder.refuse(folder, ["it is jctr.tune's"] * (folder / run_folder.TRIALS).exists())
            run_folder.check_resumable(folder, stored, config, hashing.result())
        elif config.train.warm_start is not None and own.get("loss") is None:
            warm_start.check_loss(config)
        spec, data = _prepared(opened, model, stored, own)
        evaluate = evaluator(spec, data, metrics)
        checkpointer = _on_disk(folder, stored, spec, data, own, hashing) if folder else InMemory()
        if folder and stored and _finished(data, stored.progress):
            note(f"This run has already finished, at step {stored.progress.step:,}.")
            best = Position(*checkpointer.load(spec, stored.progress.kept_step), stored.progress)
            known = run_folder.read_metrics(folder)
            if metrics:  # they may be new, or changed
                known.pop("valid", None)
        else:
            if stored:
                note(f"Resuming from step {stored.progress.step:,}.")
                start = Position(*checkpointer.load(spec, stored.progress.step), stored.progress)
            else:
                before = warm_start.score_first(data, model, evaluate.own)
                start = begin(*first_state(spec, data), before)
            if folder:
                _begin_folder(folder, data, fresh=stored is None)
                callbacks = History(folder), TensorBoard(folder), *callbacks
            best = train_to_best(start, data, evaluate, checkpointer, callbacks)
            known = _recorded_scores(best)
        scores = final_scores(best, evaluate, known, opened.best_possible_auc)
        if folder and is_primary():
            run_folder.write_metrics(folder, scores)
    run = Run._of(best.spec, data, best.state)
    return dataclasses.replace(run, metrics=scores, history=best.progress.history, folder=folder)


def files_read(opened: Opened) -> dict[str, Source]:
    """All the files that decide the model."""
    files = pretrained.paths(opened.config.features).items()
    return {
        **opened.splits,
        **{f"vectors of {n!r}": pretrained.open_file(path) for n, path in files},
    }


def evaluator(spec: Spec, data: Data, own: Mapping[str, Metric] | None = None) -> Evaluator:
    settings, schema = data.config.train, data.encoding.schema
    groups = {
        split: slices.read_groups(source, schema.as_ids(settings.group))
        for split, source in data.splits.items()
        if settings.group is not None and split != "train"
    }
    # Another loss may give the logits another meaning.
    calibrates = settings.calibrate and spec.loss is LOG_LOSS
    held_out = "valid" in data.splits and data.splits["valid"].files == data.splits["train"].files
    drawn = held_out and data.config.data.holdout.by == "random"
    return Evaluator(data, settings.mode == "validation", own or {}, groups, calibrates, drawn)


def begin(spec: Spec, state: State, before: Mapping[str, Any] | None = None) -> Position:
    step = int(state.step)
    return Position(spec, state, Progress(step=step, start=step, **before or {}))


def train_to_best(
    start: Position,
    data: Data,
    evaluate: Evaluator,
    checkpointer: Checkpointer,
    callbacks: Sequence[LoopCallback] = (),
) -> Position:
    """The end of a run, with its best model by validation, or else its last. This donates."""
    config = data.config.train
    log = ProgressLog(config, list(evaluate.own))
    callbacks = EarlyStopping(config), LowerOnPlateau(), log, *callbacks, checkpointer
    return checkpointer.best(loop.train(start, data, config, evaluate, callbacks))


def chosen_encoding(opened: Opened, model: nn.Module, own: Mapping[str, Any]) -> Encoding:
    """The encoding, with counts and click rates if a short run does better with them."""
    settings, features = opened.config.train, opened.config.features
    monitor = early_stopping.usual_monitor(features.labels, own_loss=bool(own.get("loss")))
    epoch = math.ceil(opened.splits["train"].rows / int(settings.batch_size))
    steps = min(settings.steps or settings.epochs * epoch, _TRIAL_EPOCHS * epoch)
    brief = settings.model_copy(update={"steps": steps, "monitor": monitor, "mode": "normal"})
    short = opened.config.model_copy(update={"train": brief})

    def judge(encoding: Encoding) -> float:
        spec, data = assemble(dataclasses.replace(opened, config=short), encoding, model, **own)
        memory.check(spec, data.batch_size)
        start = begin(*first_state(spec, data))
        kept = train_to_best(start, data, evaluator(spec, data), InMemory()).progress.kept
        return early_stopping.merit(monitor, kept.metrics)[1] if kept else 0

    labels.check((encoding := fit_encoding(opened)).schema)
    return counting.chosen(opened, encoding, judge)


def _prepared(
    opened: Opened, model: nn.Module, stored: Manifest | None, own: Mapping[str, Any]
) -> tuple[Spec, Data]:
    """With the rows loaded and the programs compiled, unless the run has finished."""
    config = opened.config
    with loading.compiler() as later:
        if stored:
            latest = Path(str(config.output), "checkpoints", str(stored.progress.step))
            encoding = checkpoints.read_encoding(latest, to_train=True)
        else:
            loading.rehearse(later, opened, model, **own)
            encoding = chosen_encoding(opened, model, own)
        spec, data = assemble(opened, encoding, model, **own)
        note(summary(spec, data, needs := memory.check(spec, data.batch_size)))
        if stored and _finished(data, stored.progress):
            return spec, data
        steps = loop.last_step(config.train, data, Progress())
        return spec, loading.load(later, spec, data, needs, steps)


def _on_disk(
    folder: Path,
    stored: Manifest | None,
    spec: Spec,
    data: Data,
    own: Mapping[str, Any],
    hashing: Future[dict[str, str]],
) -> OnDisk:
    """The folder's checkpointer, if any run that it holds was given the same functions."""
    digests = functions.digests(spec, own)
    run_folder.refuse(
        folder, [*functions.differences(stored.functions if stored else None, digests)]
    )

    def manifest() -> Manifest:
        settings, schema = data.config.model_dump(mode="json"), data.encoding.schema
        return Manifest(
            config=settings, fingerprints=hashing.result(), encoding=schema, functions=digests
        )

    return OnDisk(folder, data.config.train, manifest, data.encoding)


def _finished(data: Data, progress: Progress) -> bool:
    config = data.config.train
    last = loop.last_step(config, data, progress)
    return progress.stopped or progress.step >= last or early_stopping.stalled(config, progress)


def _begin_folder(folder: Path, data: Data, *, fresh: bool) -> None:
    barrier()  # every process has read the folder before one changes it
    if is_primary():
        run_folder.begin(folder, data.config, fresh=fresh)
        own_models.remember(data.config.model.name)


def _recorded_scores(best: Position) -> dict[str, Any]:
    by_step = {record["step"]: record.get("valid") for record in best.progress.history}
    return {"valid": dict(valid)} if (valid := by_step.get(int(best.state.step))) else {}


def final_scores(
    best: Position, evaluate: Evaluator, known: dict[str, Any], ceilings: Mapping[str, float | None]
) -> dict[str, Any]:
    """Adds to the `known` metrics by split. Test data may have changed, so it is always scored."""
    scores = best.progress.model_dump(include={"before", "before_unsampled"})
    scores = {name: found for name, found in scores.items() if found} | known
    targets = evaluate.data.encoding.schema.labels
    newest = "labels" if len(targets) > 1 else "rmse" if targets[0].regression else "pr_auc"
    whole = {newest, *evaluate.own} <= known.get("valid", {}).keys()
    for split in ("test",) if whole else ("valid", "test"):
        if split in evaluate.data.splits:
            scores[split] = evaluate(best.spec, best.state, split)
    for split in scores.keys() & ceilings.keys():
        scores[split]["best_possible_auc"] = ceilings[split]
    return scores
