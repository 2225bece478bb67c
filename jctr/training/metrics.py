"""Exact, weighted metrics, computed on the host in float64."""

import numpy as np
from jaxtyping import Float

Values = Float[np.ndarray, " rows"]


def probabilities(logits: Values) -> Values:
    """The sigmoid, in float64 so that distinct logits stay distinct."""
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


def auc(scores: Values, labels: Values, weights: Values) -> float | None:
    """The chance that a click outscores a non-click, a tie counting half. None with one class."""
    order = np.argsort(scores)
    ranked, weights = scores[order], weights[order].astype(np.float64)
    starts = np.flatnonzero(np.concatenate([[True], ranked[1:] != ranked[:-1]])[: len(ranked)])
    clicks = np.add.reduceat(weights * labels[order], starts)
    others = np.add.reduceat(weights * (1 - labels[order]), starts)
    pairs = clicks.sum() * others.sum()
    return float(clicks @ (np.cumsum(others) - others / 2) / pairs) if pairs else None


def summarise(logits: Values, labels: Values, weights: Values) -> dict[str, float | None]:
    """Every metric. One that the data leaves undefined is None."""
    logits, weights = logits.astype(np.float64), weights.astype(np.float64)
    total, clicks, others = weights.sum(), weights @ labels, weights @ (1 - labels)
    loss = weights @ np.logaddexp(0, np.where(labels > 0, -logits, logits))
    entropy = -sum(part * np.log(part / total) for part in (clicks, others) if part)
    return {
        "auc": auc(logits, labels, weights),
        "logloss": float(loss / total) if total else None,
        "normalized_entropy": float(loss / entropy) if clicks and others else None,
        "calibration": float(weights @ probabilities(logits) / clicks) if clicks else None,
    }
