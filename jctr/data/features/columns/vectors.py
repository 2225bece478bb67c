"""Vectors: lists of numbers of one length, such as the embedding of a title."""

import numpy as np

from jctr.data.features.config import MAX_MAGNITUDE, Dense
from jctr.data.features.schema import Vector
from jctr.data.io import cells
from jctr.data.io.block import Block
from jctr.errors import Error


def read(block: Block, column: cells.Column) -> np.ndarray:
    values = block.read(column.name, cells.vectors, column)
    problem = "holds a number that is infinite or beyond float32. Replace it, or leave it empty."
    large = np.abs(values) > np.finfo(np.float32).max
    block.refuse(large.any(axis=1, keepdims=True), [column.name], problem)
    return values


def fit(config: Dense, column: cells.Column, sample: np.ndarray) -> Vector:
    """Standardises each place of the vectors by itself."""
    if config.transform in ("log", "bucket"):
        raise Error(
            f"Column {column.name!r} holds vectors, which have no `transform: {config.transform}`. "
            "Use `standard` or `none`."
        )
    values = np.ma.masked_invalid(sample[: 0 if config.transform == "none" else None])
    shift, scale = values.mean(axis=0).filled(0), values.std(axis=0).filled(1)
    scale[scale <= 1e-7 * np.abs(shift)] = 1
    return Vector(name=config.name, column=column, shift=shift.tolist(), scale=scale.tolist())


def encode(block: Block, vector: Vector) -> np.ndarray:
    inputs = np.nan_to_num((read(block, vector.column) - vector.shift) / vector.scale)
    problem = "is too far from the usual values: the model would get an input beyond 2^31."
    large = np.abs(inputs) > MAX_MAGNITUDE
    block.refuse(large.any(axis=1, keepdims=True), [vector.column.name], f"{problem} Correct it.")
    return inputs.astype(np.float32)
