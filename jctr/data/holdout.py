"""Chooses the training rows that are held out for validation."""

import numpy as np

from jctr.data.config import Holdout
from jctr.data.io import cells
from jctr.data.io.block import Block
from jctr.data.io.source import Source

MAX_ROWS = 1_000_000


def rows(source: Source, holdout: Holdout, order: cells.Column | None = None) -> np.ndarray:
    """Their numbers, ascending. Without a column that gives their `order`, they depend only on how
    many rows there are."""
    count = min(round(source.rows * holdout.share), MAX_ROWS, source.rows - 1)
    if order and count:
        return _latest(source, order, count)
    if holdout.by == "last":
        return np.arange(source.rows - count, source.rows)
    return np.sort(np.random.default_rng(0).choice(source.rows, count, replace=False))


def _latest(source: Source, order: cells.Column, count: int) -> np.ndarray:
    """Ties go by the order of the files. A row without a value counts as the earliest."""

    def read(_: int, block: Block) -> np.ndarray:
        return np.nan_to_num(block.numbers([order])[:, 0].astype(float), nan=-np.inf)

    def trimmed(values: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        kept = np.sort(np.argsort(values, kind="stable")[-count:])
        return values[kept], numbers[kept]

    parts, start = [(np.zeros(0), np.zeros(0, int))], 0
    for values in source.map(read, [order.name]):
        parts.append((values, np.arange(start, start := start + len(values))))
        if sum(len(own) for own, _ in parts) > 2 * count or start == source.rows:
            parts = [trimmed(*map(np.concatenate, zip(*parts, strict=True)))]
    return parts[0][1]
