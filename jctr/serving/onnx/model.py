"""A trained model as one graph, from raw columns to probabilities."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
import pyarrow as pa

from jctr.precision import Policy
from jctr.serving import program
from jctr.serving.onnx import check_rows, inputs, network, tables, words
from jctr.serving.onnx import graph as g
from jctr.serving.onnx.encoding import Encoded, encode
from jctr.serving.onnx.graph import ROWS, Value
from jctr.serving.quantize import Quantize
from jctr.serving.tables import stored as as_exported
from jctr.training.storage.to_static import Static


class Model(NamedTuple):
    name: str
    inputs: Mapping[str, inputs.Input]
    probability: Value
    tables: list[Value]
    """The arrays whose contents are those of the export's tables."""
    rows: pa.Table
    """To check it on."""
    feeds: Mapping[str, np.ndarray]
    """Those rows as its inputs."""


def build(model: Static, origin: words.Origin, name: str, quantize: Quantize | None) -> Model:
    """Every process must call this."""
    spec, encoding = model.spec, model.encoding
    declared = inputs.declared(encoding.schema)
    reader = inputs.Reader(declared, words.find(encoding, declared, origin))
    batch, stacks = encode(reader, encoding), spec.layout.stacks
    arrays = as_exported(model.weights, int8=bool(quantize))
    stored = [tables.stored(stack, at, arrays) for at, stack in enumerate(stacks)]
    vectors = [
        tables.vectors(stack, table, batch, padded=bool(spec.sequences))
        for stack, table in zip(stacks, stored, strict=True)
    ]
    logits = _logits(model, batch, vectors, name)
    # ONNX Runtime's Sigmoid is an approximation, which loses small probabilities.
    probability = 1 / (1 + g.apply("Exp", g.apply("Neg", logits)))
    if any(regressions := [target.regression for target in encoding.schema.labels]):
        probability = g.where(np.array(regressions), logits, probability)
    probability = _nan_if_refused(probability, batch.refused)
    flat = [array for table in stored for array in table]
    return Model(name, declared, probability, flat, *check_rows.made_up(encoding, reader))


def _logits(model: Static, batch: Encoded, vectors: list[Value], name: str) -> Value:
    """In float32, since ONNX Runtime has no faster product on a CPU. As for any export, the model
    is traced for one row."""
    layout = dataclasses.replace(model.spec.layout, dtype="float32")
    spec = dataclasses.replace(model.spec, layout=layout, precision=Policy())
    one_row = functools.partial(program.one_row, spec, model.encoding.no_rows())
    variables = jax.tree.map(np.asarray, model.variables)
    arguments = variables, vectors, g.cast(batch.keys, np.int32), batch.dense
    return network.convert(jax.vmap(one_row, (None, 0, 0, 0)), *arguments, name=name)


def _nan_if_refused(probability: Value, masks: list[Value]) -> Value:
    if not masks:
        return probability
    counts = g.reduce("ReduceSum", g.cast(g.concatenate(masks, 1), np.float32), [1])
    rows = g.reshape(counts > 0, (ROWS, 1)[: len(probability.shape)])
    return g.where(rows, np.nan, probability)
