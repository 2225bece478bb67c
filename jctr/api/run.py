"""A trained model, and `load`, which opens one that was saved or exported."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import flax.linen as nn
import jax
import numpy as np
import pyarrow as pa

from jctr._util import atomic, threads
from jctr._util.console import is_primary, note, verbosity
from jctr._util.paths import local_text, user_path
from jctr.analysis import embeddings, plots, summary
from jctr.api import exports, own_models, plan, run_folder, splits
from jctr.api.config_files import load_config
from jctr.api.splits import SPLITS, Data
from jctr.config import Config
from jctr.data.config import DataConfig
from jctr.data.features import pretrained
from jctr.data.io import listing
from jctr.data.io.source import Source
from jctr.errors import Error
from jctr.kernels.cache import use_compilation_cache
from jctr.metrics.scores import Scores
from jctr.models import config as models
from jctr.routing.processes import from_all_processes
from jctr.serving import export, onnx
from jctr.serving.folder import ExportManifest, Format, is_export
from jctr.serving.predictor import Predictor
from jctr.serving.quantize import Quantize
from jctr.serving.scorer import Scorer
from jctr.training import evaluation, untrained
from jctr.training.state import Spec, State
from jctr.training.storage import checkpoints, to_static

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["Run", "load"]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Run(Scorer):
    """A model with its feature encoding, which scores raw rows.

    Attributes:
        config: The settings it was trained with, every default filled in.
        spec: The static half of the model, for `jctr.apply`.
        state: Its arrays, at the best step by validation.
        metrics: By split (`valid`, `test`), the scores of that step.
        history: A record of each evaluation during training.
        folder: Where it is saved, if it is.
    """

    config: Config = dataclasses.field(repr=False)
    spec: Spec = dataclasses.field(repr=False)
    state: State = dataclasses.field(repr=False)
    history: Sequence[Mapping[str, Any]] = dataclasses.field(default=(), repr=False)
    folder: Path | None = None
    _train: Source | None = dataclasses.field(default=None, repr=False)

    @classmethod
    def from_state(cls, spec: Spec, data: Data, state: State) -> Self:
        """Wraps the result of a training loop of one's own."""
        tables = tuple(
            jax.tree.map(np.array, own)
            if stack.on_host
            else own | {"weights": own["weights"].copy()}
            for stack, own in zip(spec.layout.stacks, state.tables, strict=True)
        )
        state = dataclasses.replace(state, tables=tables)
        warm = data.config.train.warm_start is not None
        return cls._of(spec, data, untrained.filled(spec, state, data, warm=warm))

    @classmethod
    def _of(cls, spec: Spec, data: Data, state: State) -> Self:
        train = Source.of(data.splits["train"].files)
        return cls(
            config=data.config, spec=spec, state=state, _encoding=data.encoding, _train=train
        )

    def export(
        self,
        folder: str | os.PathLike[str],
        *,
        format: Format = "jax",
        quantize: Quantize | None = None,
        data: Any = None,
    ) -> Path:
        """Writes a folder that `jctr.load` scores with, needing neither config nor model class.

        It appears only once it has been read back and gives this run's probabilities.

        >>> run.export("model").name
        'model'

        Args:
            folder: A new or empty folder, or an export to replace.
            format: `onnx` adds `model.onnx`, which takes raw columns. `tensorflow` makes the folder
                a SavedModel as well.
            quantize: `int8` stores the tables so, with a scale for each row.
            data: For ONNX, rows that hold every text id, since a model keeps only its hash. The
                default is the training data.
        """
        export.check_request(folder := user_path(folder), format, quantize)
        if format != "onnx" and data is not None:
            raise Error(
                f"The format is {format}, and only ONNX takes data. Ask for onnx, or leave it out."
            )
        model = to_static.convert(self.spec, self.state, self._encoding)
        unread = dict.fromkeys(("train", "valid", "test", "synthetic"))
        manifest = ExportManifest(
            format=format,
            model=self.config.model.name,
            data=self.config.data.model_copy(update=unread),
            encoding=model.encoding.schema,
            config=exports.settings(self.config),
            metrics={split: dict(scores) for split, scores in self.metrics.items()},
        )
        graph = None
        if format == "onnx":
            data = (self._train or self.config.data.train) if data is None else data
            origin = onnx.Origin(data, self.config.data, pretrained.paths(self.config.features))
            graph = onnx.build(model, origin, manifest.model, quantize)
        with verbosity(False):  # made-up rows are unlike the training data
            trainer = dataclasses.replace(self).predict
            difference = export.write(folder, manifest, model, trainer, graph, quantize)
        note(f"Exported to {folder}. Its largest difference from the run was {difference:.1g}.")
        return folder

    def embeddings(self, column: str, *, data: Any = None) -> pa.Table:
        """The vector of each distinct id in a categorical column, most frequent first.

        The Arrow table has `id`, `count` (in the data), `rare` (whether the id has only the
        column's shared row) and `vector`.

        >>> run.embeddings("ad").column_names
        ['id', 'count', 'rare', 'vector']

        Args:
            column: Its name.
            data: Rows that hold the ids, since a model keeps only a hash of text. The default is
                the training data.
        """
        schema, settings = self._encoding.schema, self.config.data
        embeddings.field_of(schema, column)
        if data is None and self._train:
            source = self._train
        elif (data := settings.train if data is None else data) is not None:
            source = Source.open(data, "given", settings, schema.label)
        else:
            raise Error("This run doesn't name its training files. Pass rows with ids as data=.")
        return embeddings.by_id(
            to_static.convert(self.spec, self.state, self._encoding), column, source
        )

    def plot_curves(
        self, *, axes: "Sequence[Axes] | None" = None, label: str = ""
    ) -> "Sequence[Axes]":
        """Draws the losses and the validation AUC by step, on two `axes` or in a new figure."""
        return plots.curves(self.history, axes=axes, label=label)

    def _repr_html_(self) -> str:
        facts = summary.facts(self.spec, self.state, self._encoding.schema)
        facts |= {"folder": str(self.folder)} if self.folder else {}
        return summary.html(self.config.model.name, facts, self.metrics, self.history)

    @property
    def _files(self) -> DataConfig:
        return self.config.data

    def _data_files(self) -> Iterator[str]:
        yield from (file.name for file in (self._train.files if self._train else ()))
        for split in SPLITS:
            for pattern in getattr(self.config.data, split) or ():
                with contextlib.suppress(Error):  # it may be gone
                    yield from () if "://" in local_text(pattern) else listing.expand(pattern)

    def _score(self, source: Source, *, labelled: bool) -> Iterator[Scores]:
        if shared := jax.process_count() > 1:
            source = splits.among_peers(source)
            source.parsed.spool = splits.spool(self.config.data)
        rows = splits.dataset(
            self.config,
            self._encoding,
            self.spec,
            {"given": source},
            labelled=labelled,
            observe=self._monitor.observe,
        )
        if shared:
            rows.keep("given", shared=True)
        sized = any(stack.capacities[0] for stack in self.spec.layout.stacks)
        sized |= any(directory.capacities[0] for directory in self.spec.layout.directories)
        spec = self.spec if sized else plan.sized_for(self.spec, rows, "given")
        return evaluation.score(spec, self.state, rows, "given")

    @property
    def _writes(self) -> bool:
        return is_primary()

    def _totals(self, counts: np.ndarray) -> np.ndarray:
        return from_all_processes(counts).sum(axis=0)


def load(
    folder: str | os.PathLike[str],
    *,
    model: nn.Module | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Run | Predictor:
    """Opens an export, or the best model in a run's folder, to score on the devices that are here.

    An export gives a `Predictor`. A `Run` comes without optimizer state: to go on training, call
    `fit` with the same `output`.

    >>> jctr.load(run.export("model")).predict({"user": [0], "ad": [0]}) > 0.5
    array([ True])

    Args:
        folder: An export, or the `output` of a run.
        model: A run's module, if it is one's own and can't be imported by name.
        overrides: Changes to the stored config, such as `data.format` or `mesh.local`. An export
            has only the `data` section.
    """
    use_compilation_cache()
    folder = atomic.current(user_path(folder))
    if is_export(folder):
        return exports.load(folder, model, overrides or {})
    return load_run(folder, model=model, overrides=overrides)


def load_run(
    folder: Path, *, model: nn.Module | None = None, overrides: Mapping[str, Any] | None = None
) -> Run:
    """`load`, for what an export can't do."""
    if is_export(folder := user_path(folder)):
        raise Error(f"{folder} is an export. Name the folder of the run that it came from.")
    if (latest := run_folder.latest_checkpoint(folder)) is None:
        raise Error(
            f"{folder} holds no checkpoint and no export. Name the folder that training printed, "
            "or one that was exported to."
        )
    _refuse_fitted(folder, overrides or {})
    manifest = checkpoints.read_latest(latest)
    kept = latest.with_name(str(manifest.progress.kept_step))
    config = load_config(manifest.config | {"mesh": {}}, overrides)
    if model is None:
        if {"model", "model.name"} & (overrides or {}).keys():
            own_models.remember(config.model.name)
        else:
            own_models.check(config.model.name, folder)
        model = models.build(config.model)
    encoding = checkpoints.read_encoding(kept)
    spec = plan.scoring_spec(config, encoding.schema, model)
    indexing = threads.in_background(lambda: encoding.finder)
    spec, state = checkpoints.read_state(kept, spec)
    indexing.result()
    return Run(
        config=config,
        spec=spec,
        state=state,
        _encoding=encoding,
        metrics=run_folder.read_metrics(folder),
        history=manifest.progress.history,
        folder=folder,
    )


def _refuse_fitted(folder: Path, overrides: Mapping[str, Any]) -> None:
    for key in overrides:
        if key.partition(".")[0] == "features" or key in ("embedding.ids", "embedding.min_count"):
            raise Error(
                f"{folder} keeps the encoding that it was trained with, so {key} can't change. "
                "Leave that out, and give the data the columns of the training data."
            )
