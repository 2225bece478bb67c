"""Numbers: a transform for each dense input, and buckets."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy import uint64

from jctr._util import buffers
from jctr._util.loops import compiled
from jctr.data.features.config import MAX_MAGNITUDE, Dense
from jctr.data.features.schema import Number
from jctr.data.io.block import Block, Distinct
from jctr.data.io.cells import Column

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FLOAT32_TINY = float(np.finfo(np.float32).tiny)
_DAY, _WEEK, _MOST_PLACES = 86_400, 604_800, 32
_FREQUENT = 20
"""Fewer sightings than this are too few to learn a value's own row from."""
_LOGS = np.log1p(np.arange(4096.0))
"""Most numbers in a click log are small counts, whose logarithms are quicker to look up."""


def read(block: Block, columns: Sequence[Column]) -> Distinct:
    """The columns as values that float32 can hold, or NaN."""
    found, names = block.distinct_numbers(columns), [column.name for column in columns]
    if found.values.dtype.kind == "f" and _exceeds(found.values, _FLOAT32_MAX):
        problem = "is infinite or beyond float32. Replace it, or leave it empty to mean missing."
        block.refuse(found.spread(np.abs(found.values) > _FLOAT32_MAX), names, problem)
    return found


def fit(config: Dense, column: Column, sample: np.ndarray) -> Number:
    """Fits one column's transform to a sample of its values."""
    values = sample[~np.isnan(sample)].astype(np.float64)
    if column.part:
        return _fit_place(config.name, column, values)
    log, shift, scale = config.transform in ("auto", "log"), 0.0, 1.0
    if config.transform in ("auto", "standard") and len(values):
        shaped = np.sign(values) * np.log1p(np.abs(values)) if log else values
        shift = float(shaped.mean())
        scale = max(float(shaped.std()), _FLOAT32_TINY) if shaped.min() < shaped.max() else 1.0
    narrow = values.astype(np.float32)
    exact = bool((np.abs(values[narrow != values]) >= 2**24).any())
    return Number(
        name=config.name,
        column=column,
        dense=config.transform != "bucket",
        log=log,
        shift=shift,
        scale=scale,
        edges=edges_of(values if exact else narrow, config.buckets) if config.bucketed else None,
        exact=exact,
    )


def _fit_place(name: str, column: Column, seconds: np.ndarray) -> Number:
    """A later time is read as the last one, so what that stands for must hold in general. Buckets
    are whole weeks or days back from it, and so can't take over the effect of an hour."""
    first, last = np.quantile(seconds, [0.001, 1]).tolist() if len(seconds) else (0.0, 0.0)
    cycle = _WEEK if last - first > 12.5 * _DAY else _DAY
    step = cycle * max(-((first - last) // (cycle * _MOST_PLACES)), 1)
    edges = last + 1 - step * np.arange(round((last - first) / step) - 1, 0, -1)
    return Number(
        name=name,
        column=column,
        dense=len(edges) > 0,
        shift=(first + last) / 2,
        scale=max(last - first, 1) / 2,
        edges=tuple(edges.tolist()),
        exact=True,
        limits=(first, last),
    )


def edges_of(values: np.ndarray, buckets: int) -> tuple[float, ...]:
    """Gives up to `buckets` frequent values a bucket each, and cuts the rest at quantiles."""
    distinct, counts = np.unique(values, return_counts=True)
    frequent = np.argsort(-counts, kind="stable")[:buckets]
    frequent = frequent[counts[frequent] >= _FREQUENT]
    counts[frequent] = 0
    cuts = min(buckets, max(counts.sum() // _FREQUENT, 1))
    ranks = counts.sum() * np.arange(1, cuts) / cuts
    quantiles = np.cumsum(counts).searchsorted(ranks, "right")
    at = np.unique(np.concatenate([frequent, frequent + 1, quantiles]))
    return tuple(distinct[at[(at > 0) & (at < len(distinct))]].tolist())


def encode(block: Block, found: Distinct, numbers: Sequence[Number]) -> np.ndarray:
    """The dense inputs among `numbers`, whose raw values were `found`."""
    values = found.values
    plan = [(n.log, n.shift, n.scale, *(n.limits or (-np.inf, np.inf))) for n in numbers]
    if not (chosen := [at for at, number in enumerate(numbers) if number.dense]):
        return np.zeros((len(block), 0), np.float32)
    inputs, plain = buffers.empty(values.shape, np.float32), len(set(plan)) == 1
    # Binary formats have one of two plain transforms, which take a fifth of the time on their own.
    if plain and values.dtype.kind == "i" and plan[0][:3] == (True, 0, 1):
        _logs_of_counts(values, inputs)
    elif plain and values.dtype == "f4" and plan[0][:3] == (False, 0, 1):
        _zero_if_missing(values.ravel(), inputs.ravel())
    else:
        _transform(values, found.columns, np.array(plan, np.float64), inputs)
    large, inputs = _exceeds(inputs, MAX_MAGNITUDE), _only(found.spread(inputs), chosen)
    if large:
        problem = (
            "is too far from the usual values: the model would get an input beyond 2^31. "
            "Correct it, or train with `transform: log`."
        )
        names = [numbers[at].column.name for at in chosen]
        block.refuse(np.abs(inputs) > MAX_MAGNITUDE, names, problem)
    return inputs


def buckets(found: Distinct, numbers: Sequence[Number]) -> np.ndarray:
    """For those of `numbers` that have buckets, each row's. One more is for missing values."""
    edges, counts = _padded(*(number.edges or () for number in numbers))
    result = buffers.empty(found.values.shape, np.int32)
    exact = np.array([number.exact for number in numbers])
    _bisect(found.values, found.columns, edges, counts, exact, result)
    return _only(found.spread(result), [at for at, n in enumerate(numbers) if n.edges is not None])


@functools.lru_cache(maxsize=16)
def _padded(*edges: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    counts = np.array([len(own) for own in edges], np.int32)
    padded = np.full((len(edges), 1 << int(counts.max()).bit_length()), np.inf)
    for row, own in zip(padded, edges, strict=True):
        row[: len(own)] = own
    return padded, counts


def _only(matrix: np.ndarray, columns: list[int]) -> np.ndarray:
    return matrix if len(columns) == matrix.shape[1] else matrix.take(columns, axis=1)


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
def _transform(
    values: np.ndarray, columns: np.ndarray, plan: np.ndarray, result: np.ndarray
) -> None:
    for row in range(len(values)):
        for at in range(values.shape[1]):
            own = columns[row] if len(columns) else at
            x: float = np.float64(values[row, at])
            missing = np.isnan(x)
            # 0 is as quick as any count, and predictable.
            x = 0.0 if missing else min(max(x, plan[own, 3]), plan[own, 4])
            if plan[own, 0]:
                counted = 0 <= x < len(_LOGS) and np.int64(x) == x
                x = _LOGS[np.int64(x)] if counted else np.copysign(np.log1p(abs(x)), x)
            result[row, at] = 0.0 if missing else (x - plan[own, 1]) / plan[own, 2]


@compiled
def _bisect(
    values: np.ndarray,
    columns: np.ndarray,
    edges: np.ndarray,
    counts: np.ndarray,
    exact: np.ndarray,
    result: np.ndarray,
) -> None:
    """With no branch on a value, which couldn't be predicted."""
    for row in range(len(values)):
        for at in range(values.shape[1]):
            own, x = columns[row] if len(columns) else at, np.float64(values[row, at])
            x = x if exact[own] else np.float64(np.float32(x))
            bucket, step = 0, edges.shape[1] >> 1
            while step:
                bucket += step * (edges[own, uint64(bucket + step - 1)] <= x)
                step >>= 1
            result[row, at] = min(bucket, counts[own]) if x == x else counts[own] + 1
