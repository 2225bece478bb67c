"""Fits and applies the transforms of numeric columns."""

from collections.abc import Sequence

import numpy as np
from numpy import uint64

from jctr._util import buffers
from jctr._util.loops import compiled
from jctr.data.features.config import MAX_MAGNITUDE, Dense
from jctr.data.features.schema import Number
from jctr.data.io.block import Block

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FLOAT32_TINY = float(np.finfo(np.float32).tiny)
_FREQUENT = 20
"""Fewer sightings than this are too few to learn a value's own row from."""
_LOGS = np.log1p(np.arange(4096.0))
"""Most numbers in a click log are small counts, whose logarithms are quicker to look up."""


def read(block: Block, names: Sequence[str], missing: Sequence[str]) -> np.ndarray:
    """The named columns as a matrix of values that float32 can hold, or NaN."""
    values = block.numbers(names, missing)
    if values.dtype.kind == "f" and _exceeds(values, _FLOAT32_MAX):
        row, column = np.argwhere(np.abs(values) > _FLOAT32_MAX)[0]
        problem = "is infinite or beyond float32. Replace it, or leave it empty to mean missing."
        raise block.error(row, names[column], problem)
    return values


def fit(column: Dense, sample: np.ndarray) -> Number:
    """Fits one column's transform to a sample of its values."""
    values = sample[~np.isnan(sample)].astype(np.float64)
    log, shift, scale = column.transform in ("auto", "log"), 0.0, 1.0
    if column.transform in ("auto", "standard") and len(values):
        shaped = np.sign(values) * np.log1p(np.abs(values)) if log else values
        shift = float(shaped.mean())
        scale = max(float(shaped.std()), _FLOAT32_TINY) if shaped.min() < shaped.max() else 1.0
    edges = _edges(values.astype(np.float32), column.buckets) if column.bucketed else None
    dense = column.transform != "bucket"
    return Number(name=column.name, dense=dense, log=log, shift=shift, scale=scale, edges=edges)


def _edges(values: np.ndarray, buckets: int) -> tuple[float, ...]:
    """Gives up to `buckets` frequent values a bucket each, and cuts the rest at quantiles."""
    distinct, counts = np.unique(values, return_counts=True)
    frequent = np.argsort(-counts, kind="stable")[:buckets]
    frequent = frequent[counts[frequent] >= _FREQUENT]
    counts[frequent] = 0
    cuts = min(buckets, max(counts.sum() // _FREQUENT, 1))
    quantiles = np.searchsorted(
        np.cumsum(counts), counts.sum() * np.arange(1, cuts) / cuts, "right"
    )
    at = np.unique(np.concatenate([frequent, frequent + 1, quantiles]))
    return tuple(distinct[at[(at > 0) & (at < len(distinct))]].tolist())


def dense(block: Block, values: np.ndarray, numbers: Sequence[Number]) -> np.ndarray:
    """The dense inputs among `numbers`, whose raw values are the columns of `values`."""
    plan = [(at, n.log, n.shift, n.scale) for at, n in enumerate(numbers) if n.dense]
    inputs = buffers.empty((len(values), len(plan)), np.float32)
    # Binary formats have one of two plain transforms, which take a fifth of the time on their own.
    if values.dtype.kind == "i" and plan == [(at, True, 0, 1) for at in range(values.shape[1])]:
        _logs_of_counts(values, inputs)
        return inputs
    if values.dtype == "f4" and plan == [(at, False, 0, 1) for at in range(values.shape[1])]:
        _zero_if_missing(values.ravel(), inputs.ravel())
    else:
        _transform(values, np.array(plan, np.float64).reshape(-1, 4), inputs)
    if _exceeds(inputs, MAX_MAGNITUDE):
        row, column = np.argwhere(np.abs(inputs) > MAX_MAGNITUDE)[0]
        problem = (
            "is too far from the usual values: the model would get an input beyond 2^31. "
            "Correct it, or train with `transform: log`."
        )
        raise block.error(row, numbers[plan[column][0]].name, problem)
    return inputs


def buckets(values: np.ndarray, number: Number) -> np.ndarray:
    """The bucket of each value. Edges are compared in float32, which every format can store."""
    return np.searchsorted(np.array(number.edges, np.float32), values.astype(np.float32), "right")


def _exceeds(values: np.ndarray, limit: float) -> bool:
    return _any_beyond(values.ravel("K"), values.dtype.type(limit))


@compiled
def _any_beyond(values: np.ndarray, limit: float) -> bool:
    found = False
    for at in range(len(values)):
        found |= abs(values[at]) > limit
    return found


@compiled
def _zero_if_missing(values: np.ndarray, result: np.ndarray) -> None:
    for at in range(len(values)):
        result[at] = 0 if np.isnan(values[at]) else values[at]


@compiled
def _logs_of_counts(values: np.ndarray, result: np.ndarray) -> None:
    for row in range(values.shape[0]):
        for at in range(values.shape[1]):
            x = np.int64(values[row, at])
            small = uint64(x) < uint64(len(_LOGS))
            result[row, at] = _LOGS[uint64(x)] if small else np.copysign(np.log1p(abs(1.0 * x)), x)


@compiled
def _transform(values: np.ndarray, plan: np.ndarray, result: np.ndarray) -> None:
    columns = plan[:, 0].astype(np.uint32)
    for row in range(len(values)):
        for at in range(len(plan)):
            x: float = np.float64(values[row, columns[at]])
            missing = np.isnan(x)
            x = 0.0 if missing else x  # which is as quick as any count, and predictable
            if plan[at, 1]:
                counted = 0 <= x < len(_LOGS) and np.int64(x) == x
                x = _LOGS[np.int64(x)] if counted else np.copysign(np.log1p(abs(x)), x)
            result[row, at] = 0.0 if missing else (x - plan[at, 2]) / plan[at, 3]
