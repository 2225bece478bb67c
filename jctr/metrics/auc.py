"""The metrics that depend on the order of the scores: exact, weighted AUC and PR-AUC.

All of them are sums over `Ranks`. What else is here finds those quickly for many rows.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jctr._util import threads
from jctr._util.loops import compiled
from jctr.metrics.pointwise import Values


class Ranks(NamedTuple):
    """For some ascending scores, the weight of the clicks and other rows at and below each."""

    scores: Values
    clicks: Values
    others: Values
    clicks_below: Values
    others_below: Values

    @property
    def beaten(self) -> Values:
        """The other rows that a click with this score outscores. A tie counts half."""
        return self.others_below + self.others / 2


class _Split(NamedTuple):
    """All rows' weight, and the ranks of the clicks in parts that threads can share."""

    clicks: float
    others: float
    parts: int
    ranks_in: Callable[[int], Ranks]


def ranks(scores: Values, labels: Values, weights: Values) -> Ranks:
    """Those of every distinct score."""
    order = np.argsort(scores)
    scores, labels, weights = scores[order], labels[order], weights[order].astype(np.float64)
    starts = np.flatnonzero(np.append(True, scores[1:] != scores[:-1])[: len(scores)])
    clicks, others = (np.add.reduceat(weights * part, starts) for part in (labels, 1 - labels))
    return Ranks(scores[starts], clicks, others, *(np.cumsum(x) - x for x in (clicks, others)))


def areas(scores: Values, labels: Values, weights: Values) -> dict[str, float | None]:
    """`auc`, the chance that a click outscores a non-click, and `pr_auc`, the average precision.

    With one class, both are None.
    """
    unweighted = all(threads.map_slices(_is_unweighted, labels, weights))
    split = _split_unweighted if unweighted else _split_weighted
    clicks, others, parts, ranks_in = split(scores, labels, weights)
    if not (clicks and others):
        return {"auc": None, "pr_auc": None}

    def sums(part: int) -> tuple[float, float]:
        own = ranks_in(part)
        true, false = clicks - own.clicks_below, others - own.others_below
        precision = true / np.where(own.clicks > 0, true + false, 1)
        return (own.clicks * own.beaten).sum(), (own.clicks * precision).sum()

    wins, precise = np.sum(list(threads.map_parallel(sums, range(parts))), axis=0)
    return {"auc": float(wins / (clicks * others)), "pr_auc": float(precise / clicks)}


def auc(scores: Values, labels: Values, weights: Values) -> float | None:
    return areas(scores, labels, weights)["auc"]


def grouped_auc(
    scores: Values, labels: Values, weights: Values, groups: np.ndarray
) -> tuple[float | None, int]:
    """The mean of the groups' own AUCs, each weighted by its rows, and how many groups have one.

    A group with one class has no AUC, and is left out.
    """
    group, place = (np.unique(x, return_inverse=True)[1] for x in (groups, scores))
    found = ranks(group * len(scores) + place, labels, weights)  # by group, and then by score
    group = found.scores // len(scores)
    beaten = found.beaten - found.others_below[np.searchsorted(group, group)]
    sums = found.clicks * beaten, found.clicks, found.others
    wins, clicks, others = (np.bincount(group, x) for x in sums)
    if not (both := (clicks > 0) & (others > 0)).any():
        return None, 0
    aucs, sizes = wins[both] / (clicks * others)[both], (clicks + others)[both]
    return float(np.average(aucs, weights=sizes)), int(both.sum())


def roc(scores: Values, labels: Values, weights: Values) -> tuple[Values, Values]:
    """The shares of non-clicks and of clicks above each threshold, from (0, 0) to (1, 1)."""
    found = ranks(scores, labels, weights)
    false, true = (np.append(0, np.cumsum(x[::-1])) for x in (found.others, found.clicks))
    return false / false[-1], true / true[-1]


def _is_unweighted(labels: Values, weights: Values) -> bool:
    return bool(((weights == 1) & ((labels == 0) | (labels == 1))).all())


def _split_unweighted(scores: Values, labels: Values, _: Values) -> _Split:
    """With nothing to carry along, the scores themselves can be sorted, which is far quicker."""

    def sorted_classes(some: Values, clicked: Values) -> tuple[Values, Values]:
        (others := some[clicked == 0]).sort()
        return some[clicked == 1], others

    size = max(-(-len(scores) // threads.cores()), threads.SLICE_ROWS)
    some, others = zip(*threads.map_slices(sorted_classes, scores, labels, size=size), strict=True)
    (clicks := np.concatenate(some)).sort()
    size = threads.SLICE_ROWS // 8

    def ranks_in(part: int) -> Ranks:
        own = clicks[part * size :][:size]
        below, tied = functools.reduce(np.add, (_count_below(own, each) for each in others))
        return Ranks(own, np.ones(len(own)), tied, _count_below(own, clicks)[0], below)

    return _Split(len(clicks), len(scores) - len(clicks), -(-len(clicks) // size), ranks_in)


def _count_below(wanted: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For sorted arrays, how many of `among` are below each of `wanted`, and how many equal it."""
    return _merge(wanted, among, among.searchsorted(wanted[0]), np.empty((2, len(wanted)), int))


@compiled
def _merge(wanted: np.ndarray, among: np.ndarray, below: int, counts: np.ndarray) -> np.ndarray:
    up_to = below
    for at, score in enumerate(wanted):
        while below < len(among) and among[below] < score:
            below += 1
        up_to = max(up_to, below)
        while up_to < len(among) and among[up_to] == score:
            up_to += 1
        counts[0, at], counts[1, at] = below, up_to - below
    return counts


def _split_weighted(scores: Values, labels: Values, weights: Values) -> _Split:
    """Deals the rows into ranges of score, each small enough to be sorted within a cache."""
    size = threads.SLICE_ROWS
    edges = np.unique(np.sort(scores[:: size // 64])[64::64])
    dealt = [np.empty_like(array) for array in (scores, labels, weights)]
    deal = functools.partial(_deal, edges)
    bounds = np.array(list(threads.map_slices(deal, scores, labels, weights, *dealt)))
    bounds += size * np.arange(len(bounds))[:, None]

    def rows_in(part: int) -> list[Values]:
        lengths = bounds[:, part + 1] - bounds[:, part]
        shifts = np.repeat(bounds[:, part + 1] - np.cumsum(lengths), lengths)
        return [array[np.arange(len(shifts)) + shifts] for array in dealt]

    def totals_in(part: int) -> list[float]:
        _, clicked, counts = rows_in(part)
        return [(counts.astype(np.float64) * share).sum() for share in (clicked, 1 - clicked)]

    parts = range(len(edges) + 1)
    before = np.cumsum([[0, 0], *threads.map_parallel(totals_in, parts)], axis=0)

    def ranks_in(part: int) -> Ranks:
        own = ranks(*rows_in(part))
        clicks, others = before[part]
        return Ranks(*own[:3], own.clicks_below + clicks, own.others_below + others)

    return _Split(before[-1, 0], before[-1, 1], len(parts), ranks_in)


def _deal(edges: Values, *arrays: Values) -> np.ndarray:
    """Copies scores and two more arrays into the last three, grouped by the ranges between `edges`.
    Gives where each range starts."""
    padded_edges = np.append(edges, np.full(len(edges) + 1, np.inf, edges.dtype))
    bounds, order = _group(arrays[0], padded_edges)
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
