"""Exact, weighted metrics that are sums over the rows, computed in float64."""

import numpy as np
from jaxtyping import Float

from jctr._util import threads

Values = Float[np.ndarray, " rows"]


def probabilities(logits: Values) -> Values:
    """The sigmoid, in float64 so that distinct logits stay distinct."""
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


def counted(labels: Values, weights: Values) -> Values:
    """The weights of rows in a metric, where a label of -1 is none."""
    return weights * (labels >= 0)


def unsampled(first_labels: Values, weights: Values, negatives_kept: float) -> Values:
    """Weights by which each negative of the first label stands for those that were dropped."""
    if negatives_kept == 1:
        return weights
    return weights * np.where(first_labels == 0, 1 / negatives_kept, 1)


def errors(predictions: Values, labels: Values, weights: Values) -> dict[str, float | None]:
    """The metrics of a regression. One that the data leaves undefined is None."""
    if not (total := weights.sum(dtype=float)):
        return dict.fromkeys(("rmse", "mae", "r2", "calibration"))
    shares, predictions, labels = (x.astype(float) for x in (weights, predictions, labels))
    shares, residuals = shares / total, predictions - labels
    mean, squared = shares @ labels, shares @ residuals**2
    varies = np.ptp(labels[weights > 0]) > 0
    return {
        "rmse": float(np.sqrt(squared)),
        "mae": float(shares @ np.abs(residuals)),
        "r2": float(1 - squared / (shares @ (labels - mean) ** 2)) if varies else None,
        "calibration": float(shares @ predictions / mean) if mean else None,
    }


def summarise(logits: Values, labels: Values, weights: Values) -> dict[str, float | None]:
    """A metric that the data leaves undefined is None."""
    sums = threads.map_slices(_sums, logits, labels, weights)
    clicks, others, loss, expected = np.sum(list(sums), axis=0)
    total = clicks + others
    entropy = -sum(part * np.log(part / total) for part in (clicks, others) if part)
    return {
        "logloss": float(loss / total) if total else None,
        "normalized_entropy": float(loss / entropy) if clicks and others else None,
        "calibration": float(expected / clicks) if clicks else None,
    }


def calibration(
    predicted: Values, labels: Values, weights: Values, bins: int
) -> tuple[Values, Values]:
    """The mean prediction and the mean label, in bins cut at the quantiles of the predictions."""
    weights = weights.astype(np.float64)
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
