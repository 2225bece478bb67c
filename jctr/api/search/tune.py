"""`tune`: a search of the settings on one encoded split, and an ensemble of its best models."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import optax
import pyarrow as pa

from jctr._util import console
from jctr._util.console import note
from jctr.api import fit, functions, inheritance, own_models, run_folder
from jctr.api.config_files import ConfigLike, load_config
from jctr.api.prepare import assemble, open_run
from jctr.api.run import Run
from jctr.api.search import space as spaces
from jctr.api.search import studies
from jctr.api.search.searching import Search
from jctr.api.splits import Data, Opened
from jctr.errors import Error, show
from jctr.metrics.scores import Metric, checked_metrics
from jctr.training.callbacks import early_stopping, user
from jctr.training.callbacks.base import Position
from jctr.training.callbacks.history import History
from jctr.training.state import Loss
from jctr.training.storage import checkpoints, snapshot
from jctr.training.storage.checkpoints import Manifest


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Tuned(Run):
    """The ensemble that `jctr.tune` found. Its `config` and `history` are the best trial's.

    Attributes:
        trials: An Arrow table with a row for each `trial`: its `state` (`complete`, `pruned` or
            `diverged`), its best validation `score` under `train.monitor`, its `seconds`, whether
            it is a `member` of the ensemble, and a column for each key that was searched.
    """

    trials: pa.Table = dataclasses.field(repr=False)


def tune(
    config: ConfigLike,
    *,
    train: Any = None,
    valid: Any = None,
    test: Any = None,
    overrides: Mapping[str, Any] | None = None,
    model: nn.Module | None = None,
    loss: Loss | None = None,
    optimizer: optax.GradientTransformation | None = None,
    callbacks: Sequence[user.Callback] = (),
    metrics: Mapping[str, Metric] | None = None,
    verbose: bool = True,
    trials: int = 20,
    ensemble: int = 4,
    space: spaces.Space | None = None,
) -> Tuned:
    """Searches with Optuna for the settings that validate best, and averages the best models.

    It takes what `fit` takes. With an `output`, it resumes, and `jctr.load` opens its result.

    >>> jctr.tune(config, train=rows, trials=2, ensemble=2, verbose=False).trials.num_rows
    2

    Args:
        trials: How many to try, with those that `output` already holds. The first is the config.
        ensemble: How many of the best to average.
        space: By key of the config, a list of values or a tuple of the lowest and the highest. The
            default has the learning rates, the decay and dropout.
    """
    for name, count in ("trials", trials), ("ensemble", ensemble):
        if not isinstance(count, int) or count < 1:
            raise Error(f"{name} is {show(count)}. Give an integer of 1 or more.")
    studies.require_optuna()
    callbacks, given = user.checked(callbacks), {"train": train, "valid": valid, "test": test}
    settings = inheritance.settled(config, overrides, given, has_model=model is not None)
    own = checked_metrics(metrics)
    early_stopping.check_monitor(settings.train, settings.features.labels, own)
    folder = Path(settings.output) if settings.output else None
    claim = run_folder.claimed(folder) if folder else contextlib.nullcontext()
    with console.verbosity(verbose), claim:
        opened, built = open_run(settings, model, given)
        opened = opened.resolved(own_loss=loss is not None)
        brought = {"loss": loss, "transformation": optimizer}
        if space is None:
            space = spaces.usual(
                opened.config, own_optimizer=bool(optimizer), own_model=bool(model)
            )
        _check(opened, space, own_model=model is not None)
        spec, data = assemble(opened, fit.chosen_encoding(opened, built, brought), built, **brought)
        manifest = Manifest(
            config=data.config.model_dump(mode="json"),
            fingerprints=run_folder.fingerprints(fit.files_read(opened) if folder else {}),
            encoding=data.encoding.schema,
            functions=functions.digests(spec, brought),
        )
        identity = _identity(manifest, space)
        done = studies.read(folder, identity, overwrite=settings.overwrite) if folder else []
        if spec.layout.directories and ensemble > 1:
            note("Each trial's dynamic tables hold other ids, so the best model stands alone.")
            ensemble = 1
        search = Search(data, model, brought, own, callbacks, space, ensemble, done)
        search.run(trials, lambda: studies.write(folder, identity, done) if folder else None)
        best, data = search.result()
        evaluate = fit.evaluator(best.spec, data, own)
        scores = fit.final_scores(best, evaluate, {}, opened.best_possible_auc)
        if folder:
            _save(folder, manifest, best, data, scores)
    run = Run._of(best.spec, data, best.state)
    found: dict[str, Any] = {"metrics": scores, "history": best.progress.history, "folder": folder}
    tuned = Tuned(**vars(run) | found, trials=search.table())
    for callback in callbacks:
        callback.on_end(tuned)
    return tuned


def _check(opened: Opened, space: spaces.Space, *, own_model: bool) -> None:
    if "valid" not in opened.splits:
        raise Error("Tuning needs validation rows. Pass valid=, or set data.holdout.")
    if jax.process_count() > 1 or opened.config.model.name == "graph" or opened.config.ensemble > 1:
        raise Error("Tuning runs in one process, on one model that is no graph. Use jctr.fit.")
    spaces.distributions(space)
    for key, values in space.items():
        if own_model and key.partition(".")[0] == "model":
            raise Error(
                f"A module passed as model= is used as it is, so `{key}` can't be searched. Name "
                "its class in the config instead, as in model.name=MODULE:CLASS."
            )
        for value in values:
            tried = dataclasses.replace(opened, config=load_config(opened.config, {key: value}))
            if tried.resolved(own_loss=False).config != tried.config:
                raise Error(
                    f"The space of {key} has {show(value)}, but `auto` is settled before the "
                    "search. List the values themselves."
                )


def _identity(manifest: Manifest, space: spaces.Space) -> dict[str, Any]:
    """What all the trials of one search share. Unlike a run, it can't be made longer."""
    train = manifest.config["train"]
    lengths = {key: train[key] for key in ("epochs", "steps", "patience", "eval_every")}
    others = manifest.model_dump(include={"fingerprints", "functions"})
    return manifest.config | others | lengths | {"space": repr(dict(space))}


def _save(
    folder: Path, manifest: Manifest, best: Position, data: Data, scores: Mapping[str, Any]
) -> None:
    """As a finished run."""
    arrays = snapshot.view(best.spec, best.state, "own")
    run_folder.begin(folder, data.config, fresh=True, searched=True)
    own_models.remember(data.config.model.name)
    own = {"config": data.config.model_dump(mode="json"), "progress": best.progress}
    checkpoints.save(folder / "checkpoints", manifest.model_copy(update=own), data.encoding, arrays)
    History(folder).write(best.progress.history, kept=0)
    run_folder.write_metrics(folder, scores)
