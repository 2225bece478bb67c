"""`prepare` and `fit`: a config goes in, and a model comes out."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import optax

from jctr._util.console import is_primary, note
from jctr.api import own_models, plan, run_folder, warm_start
from jctr.api.config_files import ConfigLike
from jctr.api.prepare import SPLITS, Data, Opened, dataset, open_splits, with_paths
from jctr.api.run import Run
from jctr.config import Config
from jctr.data.features.encoding import Encoding
from jctr.data.loader.cache import Cache, default_folder
from jctr.data.loader.epoch_plan import WINDOW_ROWS
from jctr.models import config as models
from jctr.routing.processes import barrier, bootstrap
from jctr.training import evaluation, loop, memory
from jctr.training.callbacks.checkpointer import InMemory, Keeper, OnDisk
from jctr.training.callbacks.display import describe_metrics
from jctr.training.state import Loss, Spec, State
from jctr.training.step import init
from jctr.training.storage import checkpoints
from jctr.training.storage.checkpoints import Manifest
from jctr.training.storage.progress import Progress

Scores = dict[str, dict[str, Any]]
"""Metrics by split."""


def prepare(
    config: ConfigLike,
    *,
    train: Any = None,
    valid: Any = None,
    test: Any = None,
    overrides: Mapping[str, Any] | None = None,
    model: nn.Module | None = None,
    loss: Loss | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> tuple[Spec, Data]:
    """Fits the feature encoding and plans the tables, for a training loop of one's own.

    It takes the arguments of `fit`, and allocates nothing on a device.
    """
    opened, model = open_run(config, overrides, model, train=train, valid=valid, test=test)
    return _assemble(opened, _fit_encoding(opened), model, loss=loss, transformation=optimizer)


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
) -> Run:
    """Trains a model, and returns the best one by validation.

    Nothing is written unless the config has an `output`. If that folder holds the same run,
    training resumes from its last checkpoint.

    Args:
        config: A path, a built-in name, a dict or a `Config`.
        train: A path, or a pandas, Polars or Arrow table, in place of `data.train`.
        valid: Likewise. Without any, a share of the training rows is held out.
        test: Likewise. It is scored once, with the best model.
        overrides: Changes to the config, as in `{"optimizer.learning_rate": 0.01}`.
        model: A Linen module with `__call__(features, *, train) -> logits`.
        loss: A function from logits and labels to each row's loss. The default is log loss.
        optimizer: An Optax transformation for the dense weights, in place of the named one.
    """
    opened, model = open_run(config, overrides, model, train=train, valid=valid, test=test)
    return fit_opened(opened, model, Driver(), loss=loss, transformation=optimizer)


class Driver(loop.Watcher):
    """Lets another front end decide how a run starts, and follow it."""

    def first_state(self, spec: Spec, data: Data) -> tuple[Spec, State]:
        config, state = data.config, init(spec, jax.random.key(data.config.train.seed))
        if config.train.warm_start is None:
            return spec, state
        return warm_start.carry(config, spec, state, data.encoding.schema)

    def starting(self, data: Data, progress: Progress) -> None:
        """Called just before the first step that this process takes."""


def join_job(config: Config) -> None:
    mesh = config.mesh
    bootstrap(coordinator=mesh.coordinator, processes=mesh.processes, rank=mesh.rank)


def open_run(
    config: ConfigLike, overrides: Mapping[str, Any] | None, model: nn.Module | None, **given: Any
) -> tuple[Opened, nn.Module]:
    """The config with nothing left to guess, its data and its model."""
    config = with_paths(config, overrides, given)
    join_job(config)
    model = models.build(config.model) if model is None else model
    config = plan.with_precision(config).model_copy(update={"model": models.describe(model)})
    if config.train.warm_start is not None:
        config = warm_start.aligned(config)
    return open_splits(config, given), model


def fit_opened(opened: Opened, model: nn.Module, driver: Driver, **own: Any) -> Run:
    config = opened.config
    folder = Path(config.output) if config.output else None
    with run_folder.claimed(folder) if folder and is_primary() else contextlib.nullcontext():
        prints = {name: source.fingerprint() for name, source in opened.splits.items() if folder}
        stored = run_folder.resumable(folder, config, prints) if folder else None
        if folder and stored:
            encoding = checkpoints.read_encoding(folder / "checkpoints" / str(stored.progress.step))
        else:
            encoding = _fit_encoding(opened)
        spec, data = _assemble(opened, encoding, model, **own)
        note(summary(spec, data, memory.check(spec, data.batch_size)))

        settings = config.model_dump(mode="json")
        manifest = Manifest(config=settings, fingerprints=prints, encoding=encoding.schema)
        keeper = OnDisk(folder, manifest, encoding) if folder else InMemory()
        if folder and stored and loop.finished(config.train, data, stored.progress):
            note(f"This run has already finished, at step {stored.progress.step:,}.")
            known = run_folder.read_metrics(folder)
            best = loop.Model(*keeper.load(spec, stored.kept_step), stored.progress)
        else:
            _read_through(data, ["test"] if opened.held_out else ["valid", "test"])
            best = _train(spec, data, keeper, stored, driver)
            known = _recorded_scores(best)
        scores = _final_scores(best, data, known, opened.best_possible_auc)
        if folder and is_primary():
            run_folder.write_metrics(folder, scores)
    run = Run.from_state(best.spec, data, best.state)
    return dataclasses.replace(run, metrics=scores, history=best.progress.history, folder=folder)


def _fit_encoding(opened: Opened) -> Encoding:
    config = opened.config
    earlier = None if config.train.warm_start is None else warm_start.earlier_encoding(config)
    return plan.fit(config, opened.splits["train"], earlier)


def _assemble(
    opened: Opened, encoding: Encoding, model: nn.Module, **own: Any
) -> tuple[Spec, Data]:
    spec = plan.make_spec(opened.config, encoding.schema, model, **own)
    sampled = ("train", "valid") if opened.held_out else ("train",)
    data = dataset(opened.config, encoding, spec, opened.splits, sampled=sampled)
    data = dataclasses.replace(data, cache=_cache(data))
    return plan.sized_for(spec, data, "train"), data


def _cache(data: Data) -> Cache | None:
    settings, train = data.config.data, data.splits["train"]
    wanted = bool(data.config.output) if settings.cache is None else settings.cache
    # Small data stays in memory, and formats that state their features are quick to read.
    if not wanted or not settings.train or train.rows <= WINDOW_ROWS or train.files[0].features:
        return None
    root = default_folder() if wanted is True else Path(wanted)
    return Cache.open(root, train, settings, data.encoding)


def _read_through(data: Data, splits: Sequence[str]) -> None:
    """Meets a bad cell now, when no training can be lost to it."""
    if present := [split for split in splits if split in data.splits]:
        # A setting that suits no file should be reported for the training data.
        columns = data.encoding.schema.columns(labelled=True)
        data.encoding.encode(data.splits["train"].first_block(columns), labelled=True)
    for split in present:
        for _ in data.batches(split):
            pass


def _train(
    spec: Spec, data: Data, keeper: Keeper, stored: Manifest | None, driver: Driver
) -> loop.Model:
    """Starts a run, or resumes it."""
    if stored is None:
        start = _begin(*driver.first_state(spec, data), data)
    else:
        note(f"Resuming from step {stored.progress.step:,}.")
        start = loop.Model(*keeper.load(spec, stored.progress.step), stored.progress)
    if isinstance(keeper, OnDisk):
        barrier()  # every process has read the folder before one changes it
        if is_primary():
            run_folder.begin(keeper.folder, data.config, fresh=stored is None)
            own_models.remember(data.config.model.name)
        keeper.log(start.progress)
    driver.starting(data, start.progress)
    return loop.train(start, data, data.config.train, keeper, driver)


def _begin(spec: Spec, state: State, data: Data) -> loop.Model:
    step, before = int(state.step), None
    if data.config.train.score_first and data.config.train.warm_start is not None:
        earlier = dataclasses.replace(spec, logit_offset=warm_start.logit_offset(data.config))
        before = evaluation.evaluate(earlier, state, dataclasses.replace(data, seed=None), "train")
        note(f"Before training on it, the new data scores {describe_metrics(before)}")
    return loop.Model(spec, state, Progress(step=step, start=step, before=before))


def _recorded_scores(best: loop.Model) -> Scores:
    by_step = {record["step"]: record.get("valid") for record in best.progress.history}
    return {"valid": dict(valid)} if (valid := by_step.get(int(best.state.step))) else {}


def _final_scores(
    best: loop.Model, data: Data, known: Scores, ceilings: Mapping[str, float | None]
) -> Scores:
    """Adds to the `known` scores. The test data may have changed, so it is always scored."""
    spec, state, progress = best
    scores = ({"before": progress.before} if progress.before else {}) | known
    with_loss = data.config.train.mode == "validation"
    for split in ("test",) if "valid" in known else ("valid", "test"):
        if split in data.splits:
            scores[split] = evaluation.evaluate(spec, state, data, split, with_loss=with_loss)
    for split in scores.keys() & ceilings.keys():
        scores[split]["best_possible_auc"] = ceilings[split]
    return scores


def summary(spec: Spec, data: Data, needs: memory.Needs) -> str:
    layout = spec.layout
    rows = ", ".join(f"{data.rows(split):,} {split}" for split in SPLITS if split in data.splits)
    nodes, local = layout.mesh.devices.shape
    devices = layout.mesh.devices.flat[0].device_kind
    if layout.mesh.size > 1:
        devices = f"{nodes} x {local} {devices}, route {layout.route}"
    sizes = {placed.table.name: placed.table.rows for s in layout.stacks for placed in s.placed}
    return (
        f"Rows: {rows}. {data.config.model.name} with {needs.dense_weights:,} dense weights and "
        f"{sum(sizes.values()):,} table rows, in "
        f"{layout.dtype} on {devices}{' with Triton kernels' if layout.kernel_capability else ''}."
    )
