"""Exact, weighted metrics, computed on the host in float64."""

import numpy as np
from jaxtyping import Float

Values = Float[np.ndarray, " rows"]


def probabilities(logits: Values) -> Values:
    """The sigmoid, in float64 so that distinct logits stay distinct."""
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


def counted(labels: Values, weights: Values, negatives_kept: float = 1) -> Values:
    """The weights of rows in a metric. A label of -1 is none, and a negative may stand for more."""
    return weights * np.select([labels < 0, labels == 0], [0, 1 / negatives_kept], 1)


def auc(scores: Values, labels: Values, weights: Values) -> float | None:
    """The chance that a click outscores a non-click, a tie counting half. None with one class."""
    clicks, others = _by_score(scores, labels, weights)
    pairs = clicks.sum() * others.sum()
    return float(clicks @ (np.cumsum(others) - others / 2) / pairs) if pairs else None


def summarise(logits: Values, labels: Values, weights: Values) -> dict[str, float | None]:
    """Every metric. One that the data leaves undefined is None."""
    logits, weights = logits.astype(np.float64), weights.astype(np.float64)
    total, clicks, others = weights.sum(), weights @ labels, weights @ (1 - labels)
    loss = weights @ (labels * np.logaddexp(0, -logits) + (1 - labels) * np.logaddexp(0, logits))
    entropy = -sum(part * np.log(part / total) for part in (clicks, others) if part)
    return {
        "auc": auc(logits, labels, weights),
        "logloss": float(loss / total) if total else None,
        "normalized_entropy": float(loss / entropy) if clicks and others else None,
        "calibration": float(weights @ probabilities(logits) / clicks) if clicks else None,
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


def _by_score(scores: Values, labels: Values, weights: Values) -> tuple[Values, Values]:
    """The weight of the clicks, and of the other rows, at each distinct score, ascending."""
    order = np.argsort(scores)
    labels, weights = labels[order], weights[order].astype(np.float64)
    starts = np.flatnonzero(_differs_from_last(scores[order]))
    clicks = np.add.reduceat(weights * labels, starts)
    return clicks, np.add.reduceat(weights * (1 - labels), starts)


def _differs_from_last(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[True], values[1:] != values[:-1]])[: len(values)]
