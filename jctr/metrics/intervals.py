"""Confidence intervals for the difference between two models scored on the same rows.

A difference has two sources of noise: which rows were drawn, and which seeds. The first is found
from each row's influence on the metric, which for AUC is DeLong's method (DeLong, DeLong and
Clarke-Pearson, 1988). The two variances are added, with Satterthwaite's degrees of freedom.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jctr.metrics.auc import ranks
from jctr.metrics.pointwise import Values


class Measured(NamedTuple):
    """A metric of one model."""

    by_seed: np.ndarray
    influence: Values
    """Each row's part in the error of the mean over seeds. The squares add up to its variance."""


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def auc(logits: Values, labels: Values, weights: Values) -> Measured:
    """The AUC of one seed. There must be both clicks and other rows."""
    clicks, others = (_shares(weights * part) for part in (labels, 1 - labels))
    found = ranks(logits, labels, weights)
    place = np.searchsorted(found.scores, logits)
    beats = found.beaten[place] / found.others.sum()
    beaten_by = 1 - (found.clicks_below + found.clicks / 2)[place] / found.clicks.sum()
    value = clicks @ beats
    influence = _influence(clicks, beats - value) + _influence(others, beaten_by - value)
    return Measured(np.array([value]), influence)


def logloss(logits: Values, labels: Values, weights: Values) -> Measured:
    """The log loss of one seed."""
    exact = logits.astype(np.float64)
    return _mean(np.logaddexp(0, exact) - labels * exact, weights)


def mse(predictions: Values, labels: Values, weights: Values) -> Measured:
    """The mean squared error of one seed."""
    return _mean((predictions.astype(np.float64) - labels) ** 2, weights)


def measures(*, regression: bool) -> dict[str, Callable[[Values, Values, Values], Measured]]:
    """Those by which models of a label are compared. The first decides."""
    return {"mse": mse} if regression else {"auc": auc, "logloss": logloss}


def over_seeds(each: Sequence[Measured]) -> Measured:
    by_seed, influences = zip(*each, strict=True)
    return Measured(np.concatenate(by_seed), np.mean(influences, axis=0))


def difference(model: Measured, baseline: Measured, confidence: float) -> Interval:
    """`model` less `baseline`, paired by row and by seed. It takes two seeds or more."""
    from scipy import special

    by_seed, by_row = model.by_seed - baseline.by_seed, model.influence - baseline.influence
    variances = np.array([by_seed.var(ddof=1) / len(by_seed), by_row @ by_row])
    mean, total = float(by_seed.mean()), variances.sum()
    if not total:
        return Interval(mean, mean, mean)
    freedom = total**2 / (variances**2 / [len(by_seed) - 1, len(by_row) - 1]).sum()
    margin = float(special.stdtrit(freedom, (1 + confidence) / 2) * np.sqrt(total))
    return Interval(mean, mean - margin, mean + margin)


def _mean(losses: Values, weights: Values) -> Measured:
    shares = _shares(weights)
    value = shares @ losses
    return Measured(np.array([value]), _influence(shares, losses - value))


def _shares(weights: Values) -> Values:
    return weights / weights.sum(dtype=np.float64)


def _influence(shares: Values, deviations: Values) -> Values:
    count = int(np.count_nonzero(shares))
    return shares * deviations * np.sqrt(count / max(count - 1, 1))  # Bessel's correction
