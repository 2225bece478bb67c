"""The metrics that depend on the order of the scores: exact, weighted AUC and the ROC curve."""

import functools

import numpy as np

from jctr._util import threads
from jctr._util.loops import compiled
from jctr.metrics import pieces
from jctr.metrics.pieces import Values


def auc(scores: Values, labels: Values, weights: Values) -> float | None:
    """The chance that a click outscores a non-click, a tie counting half. None with one class."""
    if not all(pieces.each(_alike, labels, weights)):
        return _weighted_auc(scores, labels, weights)
    # With nothing to carry along, the scores themselves can be sorted, which is far quicker.
    parts = pieces.each(lambda some, clicked: some[clicked == 1], scores, labels)
    (clicks := np.concatenate(list(parts))).sort()

    def beaten(some: Values, clicked: Values) -> int:
        (others := some[clicked == 0]).sort()
        return _half_wins(clicks, others)

    size = max(-(-len(scores) // threads.cores()), pieces.ROWS)
    pairs = len(clicks) * (len(scores) - len(clicks))
    return sum(pieces.each(beaten, scores, labels, size=size)) / (2 * pairs) if pairs else None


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
    edges = np.unique(np.sort(scores[:: pieces.ROWS // 64])[64::64])
    dealt = [np.empty_like(array) for array in (scores, labels, weights)]
    bounds = np.array(
        list(pieces.each(functools.partial(_deal, edges), scores, labels, weights, *dealt))
    )
    bounds += pieces.ROWS * np.arange(len(bounds))[:, None]

    def in_range(at: int) -> tuple[float, float, float]:
        lengths = bounds[:, at + 1] - bounds[:, at]
        rows = np.arange(lengths.sum()) + np.repeat(bounds[:, at + 1] - np.cumsum(lengths), lengths)
        clicks, others = _by_score(*(array[rows] for array in dealt))
        return clicks.sum(), others.sum(), (clicks * (np.cumsum(others) - others / 2)).sum()

    clicks, others, wins = np.transpose(list(pieces.in_parallel(in_range, range(len(edges) + 1))))
    pairs = clicks.sum() * others.sum()
    return float((wins.sum() + clicks @ (np.cumsum(others) - others)) / pairs) if pairs else None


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


def _by_score(scores: Values, labels: Values, weights: Values) -> tuple[Values, Values]:
    """The weight of the clicks, and of the other rows, at each distinct score, ascending."""
    order = np.argsort(scores)
    labels, weights = labels[order], weights[order].astype(np.float64)
    starts = np.flatnonzero(_differs_from_last(scores[order]))
    clicks = np.add.reduceat(weights * labels, starts)
    return clicks, np.add.reduceat(weights * (1 - labels), starts)


def _differs_from_last(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[True], values[1:] != values[:-1]])[: len(values)]
