"""An export, opened for scoring."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jctr.data.batch import Batch, concatenated
from jctr.data.config import DataConfig
from jctr.data.features.schema import Schema
from jctr.data.io.source import Source
from jctr.errors import Error
from jctr.metrics.scores import Scores
from jctr.serving import folder as export_folder
from jctr.serving import inputs, program, tables
from jctr.serving.folder import Contents
from jctr.serving.scorer import Scorer
from jctr.training.devices import generic, memory
from jctr.training.state import Spec
from jctr.training.step import scoring_variables

_MOST_SHARE = 0.8

Replan = Callable[[Mapping[str, Any], Schema], Spec]
"""From the settings in a manifest to the model's spec."""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Predictor(Scorer):
    """An exported model on one device, as `jctr.load` returns it. Threads may share one.

    Attributes:
        model: The name of the model that was exported.
        metrics: By split (`valid`, `test`), the scores that its run had.
        folder: The export.
    """

    model: str
    folder: Path
    _data: DataConfig = dataclasses.field(repr=False)
    _program: Callable[[inputs.Inputs], jax.Array] = dataclasses.field(repr=False)

    def encode(self, data: Any) -> dict[str, np.ndarray]:
        """Raw rows as the named arrays that the exported program, or its SavedModel, takes."""
        batches = self._batches(self._open(data, labelled=False), labelled=False)
        return inputs.named(concatenated([self._encoding.no_rows(), *batches]))

    @property
    def _files(self) -> DataConfig:
        return self._data

    def _score(self, source: Source, *, labelled: bool) -> Iterator[Scores]:
        done = 0
        for batch in self._batches(source, labelled=labelled):
            logits = self._logits(batch)
            logits, labels = (array.reshape(len(logits), -1) for array in (logits, batch.labels))
            unseen = self._encoding.count_unseen(batch)
            yield Scores(logits, labels, batch.weights, unseen).checked("given", done)
            done += len(logits)

    def _logits(self, batch: Batch) -> np.ndarray:
        pieces = inputs.pieces(self._encoding.schema, batch)
        calls = [(rows, self._program(piece)) for rows, piece in pieces]
        return np.concatenate([np.asarray(result)[:rows] for rows, result in calls])

    def _batches(self, source: Source, *, labelled: bool) -> Iterator[Batch]:
        """Each chunk that has rows, encoded."""
        encoding, names = self._encoding, self._encoding.schema.columns(labelled=labelled)
        encode = functools.partial(
            encoding.encode, labelled=labelled, observe=self._monitor.observe
        )
        if len(source.chunks) == 1 and source.rows:  # threads would cost more than a row does
            yield encode(source.chunks[0].read(names))
            return
        filled = [at for at, chunk in enumerate(source.chunks) if chunk.rows]
        batches = source.map(lambda _, block: encode(block), names, only=filled)
        with contextlib.closing(batches):
            yield from batches


def read(
    folder: Path,
    amend: Callable[[DataConfig], DataConfig] = lambda data: data,
    replan: Replan | None = None,
    *,
    briefly: bool = False,
) -> Predictor:
    """Opens an export. `amend` may change how it reads files.

    Tables that don't fit on the device are mapped. If it is used only `briefly`, each call reads
    the chunks that it needs, and no memory is held.
    """
    manifest, encoding, _, dense, stored = contents = export_folder.read(folder)
    logits, stacks = _function(folder, contents, replan)
    device, schema = jax.local_devices()[0], encoding.schema
    weights = jax.device_put(dense, device)
    if briefly or memory.bytes_of(stored) > _MOST_SHARE * memory.free(device):
        views = stored if briefly else export_folder.map_tables(folder, contents)

        def call(given: inputs.Inputs) -> jax.Array:
            rows, given = tables.for_call(stacks, views, schema, given)
            return logits(weights | rows, given)
    else:
        zeros = functools.partial(jnp.zeros, device=device)
        weights |= jax.device_put(tables.joined(stacks, stored, zeros, fill=True), device)
        call = functools.partial(logits, weights)
    if manifest.format_version == 1:  # its program scores only the first label
        schema = encoding.schema.model_copy(update={"labels": encoding.schema.labels[:1]})
        encoding = dataclasses.replace(encoding, schema=schema)
    return Predictor(
        model=manifest.model,
        metrics=manifest.metrics,
        folder=folder,
        _encoding=encoding,
        _data=amend(manifest.data),
        _program=call,
    )


def _function(
    folder: Path, contents: Contents, replan: Replan | None
) -> tuple[Callable[..., jax.Array], tables.Stacks]:
    """The stored program, or if this JAX can't read it, one that is made anew."""
    manifest, encoding = contents.manifest, contents.encoding
    with contextlib.suppress(NotImplementedError, RuntimeError, ValueError):
        exported = jax.export.deserialize(bytearray(contents.program))
        exported.mlir_module()  # or the first prediction would be the first to parse it
        return jax.jit(exported.call), manifest.stacks
    if manifest.config is None or replan is None:
        writer = f"jax {manifest.jax_version}" if manifest.jax_version else "another jax"
        raise Error(
            f"The export {folder} was written with {writer}, and jax {jax.__version__} can't read "
            "its program. Install that version, or export the run again with this one."
        )
    spec = replan(manifest.config, encoding.schema)
    built = program.build(spec, scoring_variables(generic.blank(spec)), encoding.no_rows())
    return jax.jit(built.logits), tables.stacks_of(spec.layout)
