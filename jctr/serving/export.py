"""Writes an export, and lets it appear only once it scores as the trainer does."""

from collections.abc import Callable
from pathlib import Path
from typing import get_args

import jax
import numpy as np
import pyarrow as pa

from jctr._util.console import is_primary
from jctr.errors import Error, show, suggest
from jctr.precision.policy import all_highest
from jctr.routing.processes import barrier
from jctr.serving import folder as export_folder
from jctr.serving import inputs, onnx, program, sample_rows, saved_model, tables
from jctr.serving import predictor as predictors
from jctr.serving.folder import Contents, ExportManifest, Format
from jctr.serving.quantize import Quantize
from jctr.training.state import Spec
from jctr.training.storage.to_static import Static

EXACT_TOLERANCE = 1e-5
ROUNDED_TOLERANCE = 2e-2
"""In reduced precision, a sum taken in another order can round the other way."""


def check_request(folder: Path, form: str, quantize: str | None = None) -> None:
    """Refuses an export that can't succeed, before any work is done for it."""
    if form not in get_args(Format):
        raise Error(f"There is no export format {show(form)}. {suggest(form, get_args(Format))}")
    if quantize not in (None, *get_args(Quantize)):
        raise Error(
            f"Tables can't be quantized to {show(quantize)}. Ask for int8, or leave it out."
        )
    if form == "onnx":
        onnx.require_onnx()
    if form == "tensorflow":
        saved_model.require_tensorflow()
    export_folder.check_replaceable(folder)


def write(
    folder: Path,
    manifest: ExportManifest,
    model: Static,
    trainer: Callable[[pa.Table], np.ndarray],
    graph: onnx.Model | None = None,
    quantize: Quantize | None = None,
) -> float:
    """Exports a model whose probabilities `trainer` gives. Every process must call this.

    Returns the largest difference from them that the first process found.
    """
    spec, encoding = model.spec, model.encoding
    rows, like = graph.rows if graph else sample_rows.rows(encoding), encoding.no_rows()
    wanted, built, difference = trainer(rows), program.build(spec, model.variables, like), 0.0
    example, dense = inputs.named(like), jax.device_get(program.dense(model.variables))
    stacks = tables.stacks_of(spec.layout)
    stored = tables.stored(model.weights, int8=bool(quantize))
    shapes = tables.joined(stacks, stored, jax.ShapeDtypeStruct, fill=False)
    serialised = program.serialise(built, dense, shapes, example, manifest.model)
    manifest = manifest.model_copy(update={"stacks": stacks})
    if is_primary():
        with export_folder.replacing(folder) as draft:
            export_folder.write(draft, Contents(manifest, encoding, serialised, dense, stored))
            predictor = predictors.read(draft, briefly=True)  # the devices have the run's tables
            found = [np.concatenate([predictor.predict(rows[:1]), predictor.predict(rows[1:])])]
            if manifest.format == "tensorflow":
                whole = tables.joined(stacks, export_folder.read(draft).tables, np.zeros, fill=True)
                saved_model.write(draft, built, dense | whole, example)
                found.append(saved_model.predict(draft, predictor.encode(rows), manifest.model))
            if graph:
                onnx.write(draft, graph, export_folder.read(draft).tables)
                found.append(onnx.predict(draft, graph))
            # These are 1 for a probability. A regression may be of any size.
            units = np.maximum(np.abs(wanted), [target.scale for target in encoding.schema.labels])
            difference = float((np.abs(np.array(found) - wanted) / units).max())
            _check(difference, spec, manifest, quantize)
    else:  # the first process reads the tables from all
        export_folder.read_through(stored)
    barrier()
    return difference


def _check(difference: float, spec: Spec, manifest: ExportManifest, quantize: str | None) -> None:
    exact = spec.layout.dtype == "float32" and all_highest(spec.precision) and not quantize
    tolerance = EXACT_TOLERANCE if exact else ROUNDED_TOLERANCE
    if not difference <= tolerance:
        raise Error(
            f"The export of {manifest.model} gives probabilities up to {difference:.2g} from the "
            f"trainer's, where {tolerance:.0e} is allowed, so it wasn't written. Make sure that "
            "with train=False a row's score doesn't depend on the other rows of its batch"
            f"{f', or export without {quantize}' if quantize else ''}."
        )
