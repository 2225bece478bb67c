"""`prepare` and `fit`: a config goes in, and a model comes out."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import optax

from jctr import _plan, _prepare, _run_folder
from jctr._config_files import ConfigLike
from jctr._console import is_primary, note
from jctr._prepare import Data, Opened
from jctr.config import Config
from jctr.data.encoding import Encoding
from jctr.models import config as models
from jctr.routing.processes import barrier, bootstrap
from jctr.run import Run
from jctr.training import checkpoints, loop, memory, scoring
from jctr.training.checkpoints import Manifest
from jctr.training.keeper import InMemory, OnDisk
from jctr.training.progress import Progress
from jctr.training.state import Loss, Spec
from jctr.training.step import init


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
    opened, model = _open(config, overrides, model, train=train, valid=valid, test=test)
    encoding = _plan.fit(opened.config, opened.splits["train"])
    return _assemble(opened, encoding, model, loss, optimizer)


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
    opened, model = _open(config, overrides, model, train=train, valid=valid, test=test)
    config = opened.config
    folder = Path(config.output) if config.output else None
    fingerprints = {n: source.fingerprint() for n, source in opened.splits.items() if folder}
    stored = _run_folder.resumable(folder, config, fingerprints) if folder else None
    if folder and stored:
        encoding = checkpoints.read_encoding(folder / "checkpoints" / str(stored.progress.step))
    else:
        encoding = _plan.fit(config, opened.splits["train"])
    spec, data = _assemble(opened, encoding, model, loss, optimizer)
    note(summary(spec, data, memory.check(spec, data.batch_size)))

    if folder is None:
        outcome = _train(spec, data, InMemory(spec), None)
    else:
        manifest = Manifest(
            config=config.model_dump(mode="json"),
            fingerprints=fingerprints,
            encoding=encoding.schema,
        )
        outcome = _train(spec, data, OnDisk(spec, folder, manifest, encoding), stored)

    scores = _final_scores(spec, data, outcome, opened.best_possible_auc)
    if folder and is_primary():
        _run_folder.write_metrics(folder, scores)
    run = Run.from_state(spec, data, outcome.state)
    return dataclasses.replace(run, metrics=scores, history=outcome.progress.history, folder=folder)


def join_job(config: Config) -> None:
    mesh = config.mesh
    bootstrap(coordinator=mesh.coordinator, processes=mesh.processes, rank=mesh.rank)


def _open(
    config: ConfigLike, overrides: Mapping[str, Any] | None, model: nn.Module | None, **given: Any
) -> tuple[Opened, nn.Module]:
    config = _prepare.with_paths(config, overrides, given)
    join_job(config)
    config = _plan.with_precision(config)
    model = models.build(config.model) if model is None else model
    return _prepare.open_splits(
        config.model_copy(update={"model": models.describe(model)}), given
    ), model


def _assemble(
    opened: Opened,
    encoding: Encoding,
    model: nn.Module,
    loss: Loss | None,
    optimizer: optax.GradientTransformation | None,
) -> tuple[Spec, Data]:
    spec = _plan.make_spec(
        opened.config, encoding.schema, model, loss=loss, transformation=optimizer
    )
    data = _prepare.dataset(opened.config, encoding, spec, opened.splits)
    return _plan.sized_for(spec, data, "train"), data


def _train(
    spec: Spec, data: Data, keeper: InMemory | OnDisk, stored: Manifest | None
) -> loop.Outcome:
    """Starts a run, resumes it, or only loads its best model if it has already ended."""
    settings = data.config.train
    if stored is None:
        state, progress = init(spec, jax.random.key(settings.seed)), Progress()
    elif loop.finished(settings, data, stored.progress):
        note(f"This run has already finished, at step {stored.progress.step:,}.")
        return loop.Outcome(keeper.load(stored.kept_step), stored.progress)
    else:
        note(f"Resuming from step {stored.progress.step:,}.")
        state, progress = keeper.load(stored.progress.step), stored.progress
    if isinstance(keeper, OnDisk):
        barrier()  # every process has read the folder before one changes it
        if is_primary():
            _run_folder.begin(keeper.folder, data.config, fresh=stored is None)
        keeper.log(progress)
    return loop.train(spec, data, settings, keeper, state, progress)


def _final_scores(
    spec: Spec, data: Data, outcome: loop.Outcome, ceilings: Mapping[str, float | None]
) -> dict[str, dict[str, Any]]:
    step, scores = int(outcome.state.step), {}
    for record in outcome.progress.history:
        if record["step"] == step and "valid" in record:
            scores["valid"] = dict(record["valid"])
    if "test" in data.splits:
        scores["test"] = scoring.evaluate(spec, outcome.state, data, "test")
    for split in scores.keys() & ceilings.keys():
        scores[split]["best_possible_auc"] = ceilings[split]
    return scores


def summary(spec: Spec, data: Data, needs: memory.Needs) -> str:
    layout = spec.layout
    rows = ", ".join(
        f"{data.rows(split):,} {split}" for split in _prepare.SPLITS if split in data.splits
    )
    nodes, local = layout.mesh.devices.shape
    devices = layout.mesh.devices.flat[0].device_kind
    if layout.mesh.size > 1:
        devices = f"{nodes} x {local} {devices}, route {layout.route}"
    return (
        f"Rows: {rows}. {data.config.model.name} with {needs.dense_weights:,} dense weights and "
        f"{sum(table.rows for table in data.encoding.schema.tables):,} table rows, in "
        f"{layout.dtype} on {devices}{' with Triton kernels' if layout.target else ''}."
    )
