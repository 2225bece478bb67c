"""Exact, weighted metrics, computed in float64 on all of the host's cores."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float

from jctr.data import threads
from jctr.data.loops import compiled

Values = Float[np.ndarray, " rows"]
T = TypeVar("T")

PIECE_ROWS = 1 << 18
"""About as many rows as a core's cache holds."""


def probabilities(logits: Values) -> Values:
    """The sigmoid, in float64 so that distinct logits stay distinct."""
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


def counted(labels: Values, weights: Values, negatives_kept: float = 1) -> Values:
    """The weights of rows in a metric. A label of -1 is none, and a negative may stand for more."""
    if negatives_kept == 1:
        return weights * (labels >= 0)
    return weights * np.select([labels < 0, labels == 0], [0, 1 / negatives_kept], 1)


def auc(scores: Values, labels: Values, weights: Values) -> float | None:
    """The chance that a click outscores a non-click, a tie counting half. None with one class."""
    if not all(_on_pieces(_alike, labels, weights)):
        return _weighted_auc(scores, labels, weights)
    # With nothing to carry along, the scores themselves can be sorted, which is far quicker.
    parts = _on_pieces(lambda some, clicked: some[clicked == 1], scores, labels)
    (clicks := np.concatenate(list(parts))).sort()

    def beaten(some: Values, clicked: Values) -> int:
        (others := some[clicked == 0]).sort()
        return _half_wins(clicks, others)

    size = max(-(-len(scores) // threads.cores()), PIECE_ROWS)
    pairs = len(clicks) * (len(scores) - len(clicks))
    return sum(_on_pieces(beaten, scores, labels, size=size)) / (2 * pairs) if pairs else None


def _alike(labels: Values, weights: Values) -> bool:
    return bool(((weights == 1) & ((labels == 0) | (labels == 1))).all())


@compiled
def _half_wins(clicks: np.ndarray, others: np.ndarray) -> int:
    """Over all pairs from two sorted arrays, 2 for each that the click wins and 1 for a tie."""
    below = up_to = total = 0
    for click in clicks:
        while below < len(others) and others[below] < click:
            below += 1
        up_to = max(up_to, below)
        while up_to < len(others) and others[up_to] == click:
            up_to += 1
        total += below + up_to
    return total


def _weighted_auc(scores: Values, labels: Values, weights: Values) -> float | None:
    """Deals the rows into ranges of score, each small enough to be sorted within a cache."""
    edges = np.unique(np.sort(scores[:: PIECE_ROWS // 64])[64::64])
    dealt = [np.empty_like(array) for array in (scores, labels, weights)]
    bounds = np.array(
        list(_on_pieces(functools.partial(_deal, edges), scores, labels, weights, *dealt))
    )
    bounds += PIECE_ROWS * np.arange(len(bounds))[:, None]

    def tally(at: int) -> tuple[float, float, float]:
        lengths = bounds[:, at + 1] - bounds[:, at]
        rows = np.arange(lengths.sum()) + np.repeat(bounds[:, at + 1] - np.cumsum(lengths), lengths)
        clicks, others = _by_score(*(array[rows] for array in dealt))
        return clicks.sum(), others.sum(), (clicks * (np.cumsum(others) - others / 2)).sum()

    clicks, others, wins = np.transpose(list(_in_parallel(tally, range(len(edges) + 1))))
    pairs = clicks.sum() * others.sum()
    return float((wins.sum() + clicks @ (np.cumsum(others) - others)) / pairs) if pairs else None


def summarise(logits: Values, labels: Values, weights: Values) -> dict[str, float | None]:
    """Every metric. One that the data leaves undefined is None."""
    clicks, others, loss, expected = np.sum(list(_on_pieces(_sums, logits, labels, weights)), 0)
    total = clicks + others
    entropy = -sum(part * np.log(part / total) for part in (clicks, others) if part)
    return {
        "auc": auc(logits, labels, weights),
        "logloss": float(loss / total) if total else None,
        "normalized_entropy": float(loss / entropy) if clicks and others else None,
        "calibration": float(expected / clicks) if clicks else None,
    }


def grouped_auc(
    scores: Values, labels: Values, weights: Values, groups: np.ndarray
) -> tuple[float | None, int]:
    """The mean of the groups' own AUCs, each weighted by its rows, and how many groups have one.

    A group with one class has no AUC, and is left out.
    """
    order = np.lexsort((scores, groups))
    groups, weights = groups[order], weights[order].astype(np.float64)
    new_group = _differs_from_last(groups)
    starts = np.flatnonzero(new_group | _differs_from_last(scores[order]))
    clicks = np.add.reduceat(weights * labels[order], starts)
    others = np.add.reduceat(weights * (1 - labels[order]), starts)
    group, before = np.cumsum(new_group[starts]) - 1, np.cumsum(others) - others
    below = before - before[new_group[starts]][group] + others / 2
    wins, clicks, others = (np.bincount(group, x) for x in (clicks * below, clicks, others))
    if not (both := (clicks > 0) & (others > 0)).any():
        return None, 0
    aucs, sizes = wins[both] / (clicks * others)[both], (clicks + others)[both]
    return float(np.average(aucs, weights=sizes)), int(both.sum())


def roc(scores: Values, labels: Values, weights: Values) -> tuple[Values, Values]:
    """The shares of non-clicks and of clicks above each threshold, from (0, 0) to (1, 1)."""
    clicks, others = _by_score(scores, labels, weights)
    false, true = (np.append(0, np.cumsum(x[::-1])) for x in (others, clicks))
    return false / false[-1], true / true[-1]


def calibration(
    logits: Values, labels: Values, weights: Values, bins: int
) -> tuple[Values, Values]:
    """The mean probability and the click rate in bins cut at the quantiles of the scores."""
    predicted, weights = probabilities(logits), weights.astype(np.float64)
    edges = np.quantile(predicted, np.arange(1, bins) / bins)
    place = np.searchsorted(edges, predicted)
    sizes, expected, clicks = (np.bincount(place, weights * x) for x in (1, predicted, labels))
    return expected[sizes > 0] / sizes[sizes > 0], clicks[sizes > 0] / sizes[sizes > 0]


def _sums(logits: Values, labels: Values, weights: Values) -> list[float]:
    """The weighted sums of the clicks, the other rows, the log loss and the probabilities."""
    logits, labels = logits.astype(np.float64), labels.astype(np.float64)
    if_clicked = np.logaddexp(0, -logits)
    losses = if_clicked + (1 - labels) * logits
    return [(weights * x).sum() for x in (labels, 1 - labels, losses, np.exp(-if_clicked))]


def _deal(edges: Values, *arrays: Values) -> np.ndarray:
    """Copies scores and two more arrays into the last three, grouped by the ranges between `edges`.
    Gives where each range starts."""
    bounds, order = _group(
        arrays[0], np.append(edges, np.full(len(edges) + 1, np.inf, edges.dtype))
    )
    for source, target in zip(arrays[:3], arrays[3:], strict=True):
        target[:] = source[order]
    return bounds


@compiled
def _group(scores: np.ndarray, padded_edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort. Its bisection has no branches, which unsorted scores would mispredict."""
    count = len(padded_edges) // 2
    ranges, bounds = np.zeros(len(scores), np.uint32), np.zeros(count + 3, np.int64)
    step = 1 << int(np.log2(count)) if count else 0
    while step:
        for row in range(len(scores)):
            ranges[row] += step * (scores[row] > padded_edges[ranges[row] + np.uint32(step - 1)])
        step //= 2
    for at in ranges:
        bounds[at + 2] += 1
    bounds, order = np.cumsum(bounds), np.empty(len(scores), np.int64)
    for row, at in enumerate(ranges):
        order[bounds[at + 1]] = row
        bounds[at + 1] += 1
    return bounds, order


def _on_pieces(work: Callable[..., T], *arrays: Values, size: int | None = None) -> Iterator[T]:
    rows = size or PIECE_ROWS
    starts = range(0, max(len(arrays[0]), 1), rows)
    return _in_parallel(lambda at: work(*(x[at : at + rows] for x in arrays)), starts)


def _in_parallel(work: Callable[[Any], T], items: range) -> Iterator[T]:
    if len(items) == 1:
        return map(work, items)
    tasks = (functools.partial(work, item) for item in items)
    return threads.run_ahead(tasks, threads=threads.cores(), ahead=2 * threads.cores())


def _by_score(scores: Values, labels: Values, weights: Values) -> tuple[Values, Values]:
    """The weight of the clicks, and of the other rows, at each distinct score, ascending."""
    order = np.argsort(scores)
    labels, weights = labels[order], weights[order].astype(np.float64)
    starts = np.flatnonzero(_differs_from_last(scores[order]))
    clicks = np.add.reduceat(weights * labels, starts)
    return clicks, np.add.reduceat(weights * (1 - labels), starts)


def _differs_from_last(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[True], values[1:] != values[:-1]])[: len(values)]
