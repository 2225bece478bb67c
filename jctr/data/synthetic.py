"""Synthetic clicks whose true probabilities are known.

Ids follow a power law. The logit of a click adds up an effect for each id, a curve for each number,
and the dot product of hidden vectors for each pair of neighbouring id columns, which no linear
model can learn. These effects depend only on the shape of the data, so files drawn with different
seeds are samples of one population.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jctr.data.config import Synthetic
from jctr.data.io.base import CHUNK_ROWS
from jctr.data.io.samples import Columns

TRUTH = "true_probability"

_EXPONENT = 1.1
_RANK = 4
_EFFECTS = 1 << 16
"""Ids further down the ranking than this reuse the effects of those above."""


class _Effects(NamedTuple):
    own: np.ndarray
    vectors: np.ndarray


def chunks(config: Synthetic, label: str = "label", *, stream: int = 0) -> Iterator[pa.Table]:
    """`config.rows` rows a chunk at a time, each with its true probability in the last column."""
    for number, start in enumerate(range(0, config.rows, CHUNK_ROWS)):
        rng = np.random.default_rng([config.seed, stream, number])
        yield _draw(rng, min(CHUNK_ROWS, config.rows - start), config, label)


def power_law(uniform: np.ndarray, size: int | np.ndarray, exponent: float) -> np.ndarray:
    """From uniform draws to ranks below `size`, r with a chance of about (r + 1) ** -exponent."""
    power = 1 - exponent
    ranks = (1 + uniform * ((size + 1.0) ** power - 1)) ** (1 / power) - 1
    return np.minimum(ranks.astype(np.int64), size - 1)


def scatter(ranks: np.ndarray, size: int) -> np.ndarray:
    """Spreads ranks over [0, size) one to one, so that frequent ids aren't neighbours."""
    return ranks * 2_654_435_761 % size  # a prime above any size


def _draw(rng: np.random.Generator, rows: int, config: Synthetic, label: str) -> pa.Table:
    ranks = [power_law(rng.random(rows), size, _EXPONENT) for size in config.sizes]
    effects = [
        _Effects(*(values[rank % _EFFECTS] for values in _effects(column, size)))
        for column, (rank, size) in enumerate(zip(ranks, config.sizes, strict=True))
    ]
    numbers = [np.exp(rng.normal(2, 1.5, rows)).astype(np.int32) for _ in range(config.dense)]
    pairs = zip(effects[0::2], effects[1::2], strict=False)
    logits = (
        _blend([effect.own for effect in effects], 0.7)
        + _blend([np.sin(np.log1p(x) * (1 + n % 3) / 2 + n) for n, x in enumerate(numbers)], 0.7)
        + _blend([(a.vectors * b.vectors).sum(axis=1) / _RANK**0.5 for a, b in pairs], 1.5)
    )
    truth = np.broadcast_to(1 / (1 + np.exp(1.8 - logits)), rows)
    _, dense, slots = Columns.numbered(1, config.dense, len(config.sizes))
    ids = [scatter(rank, size) for rank, size in zip(ranks, config.sizes, strict=True)]
    clicks = (rng.random(rows) < truth).astype(np.int32)
    return pa.table([clicks, *numbers, *ids, np.array(truth)], [label, *dense, *slots, TRUTH])


@functools.lru_cache(maxsize=64)
def _effects(column: int, size: int) -> _Effects:
    draws = np.random.default_rng([column, size]).normal(size=(min(size, _EFFECTS), 1 + _RANK))
    return _Effects(draws[:, 0], draws[:, 1:])


def _blend(terms: list[np.ndarray], scale: float) -> np.ndarray:
    """The sum of terms, scaled so that its spread doesn't grow with their number."""
    return np.sum(terms, axis=0) * scale / max(len(terms), 1) ** 0.5
