"""The rows on which an ONNX model is checked, both as a table and as its inputs."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jctr.data.features.encoding import Encoding
from jctr.data.io import cells
from jctr.data.io.cells import Column
from jctr.serving import sample_rows
from jctr.serving.onnx import times
from jctr.serving.onnx.inputs import STRING, Input, Reader, weights_name

_ODD_SHARE = 0.1
"""Of the words, those that are new."""


def made_up(encoding: Encoding, reader: Reader) -> tuple[pa.Table, dict[str, np.ndarray]]:
    """Those of any export, with words where ids are spelt, and with values that the inputs hold."""
    usual, rng = sample_rows.rows(encoding), np.random.default_rng(0)
    rules = {column.name: column for column in encoding.schema.inputs.values()}
    columns, feeds = {}, {}
    for name in usual.column_names:
        own, rule = reader.inputs[name], rules[name]
        column = usual[name].combine_chunks()
        if nested := len(own.shape) == 2:
            values, weights, rows = cells.items(column, Column())
        else:
            values, weights, rows = column, None, np.arange(len(column))
        values = _held(values, own, rule, reader.words, rng)
        feeds[name] = _padded(values.cast(_arrow(own)), rows, own, len(usual))
        if (weighing := reader.inputs.get(weights_name(rule))) and weighing.name not in rules:
            given = np.ones(len(rows), np.float32) if weights is None else weights
            feeds[weighing.name] = _padded(pa.array(given), rows, weighing, len(usual))
        if weights is not None:
            values = pa.StructArray.from_arrays([values, pa.array(weights)], ["id", "weight"])
        offsets = np.searchsorted(rows, np.arange(len(usual) + 1))
        columns[name] = pa.LargeListArray.from_arrays(offsets, values) if nested else values
    return pa.table(columns), feeds


def _held(
    values: pa.Array,
    own: Input,
    rule: Column,
    words: Mapping[str, pa.Array],
    rng: np.random.Generator,
) -> pa.Array:
    if own.name in words:
        known = pa.concat_arrays([words[own.name], pa.array(["0.123456"], pa.large_string())])
        # The first words to be met are mostly frequent, and so were seen in pairs and crosses.
        places = (len(known) ** rng.random(len(values)) - 1).astype(int)
        places[rng.random(len(values)) < _ODD_SHARE] = len(known) - 1
        chosen = known.take(pa.array(places, mask=cells.nulls(values)))
        if own.dtype == STRING:
            return chosen
        return pc.if_else(cells.matching(chosen, cells.NUMBER), chosen, None).cast(pa.float64())
    if rule.type != "time":
        return values.cast(_arrow(own), safe=False)
    stamps = values.cast(pa.timestamp("s", "UTC"))
    return pc.strftime(stamps, rule.format) if times.in_digits(rule) else stamps


def _arrow(own: Input) -> pa.DataType:
    return pa.large_string() if own.dtype == STRING else pa.from_numpy_dtype(own.dtype)


def _padded(values: pa.Array, rows: np.ndarray, own: Input, count: int) -> np.ndarray:
    blank, places = own.blank, np.arange(len(rows)) - np.searchsorted(rows, rows)
    padded = np.full((count, max(blank.size, places.max(initial=0) + 1)), blank.item(0), own.dtype)
    padded[rows, places] = values.fill_null(blank.item(0)).to_numpy(zero_copy_only=False)
    return padded if len(own.shape) == 2 else padded[:, 0]
