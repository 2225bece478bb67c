"""Fits the scale and shift with which a model scores, at each evaluation. Training ignores both.

With few rows, each step moves the mean probability by chance, and validation can't well tell what
a model has learned from what it has memorised. So the shift holds the mean at the click rate, and
the scale draws the scores towards it, by as much as they lack evidence.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from jctr.metrics import pointwise
from jctr.metrics.pointwise import Values
from jctr.metrics.scores import Accumulator
from jctr.training import evaluation
from jctr.training.evaluation import Evaluator
from jctr.training.state import Spec, State

FEW_ROWS = 1 << 18
_CLEAR_ENTROPY = 0.99
"""With many rows, a model whose normalised entropy is below this is left as it is."""
_SCALES = np.concatenate([[0, 1e-5, 1e-4, 1e-3], np.arange(1, 41) / 40])
_RANKING_SCALE, _NEGLIGIBLE_LOSS = 1e-3, 1e-5
"""A model that is as good as a constant keeps a trace of its scores, so that it still ranks."""
_ODDS = 10
"""The prior odds that the earlier scale is right, which for a new model is that of a constant."""
_SPREAD = 1.5
"""The prior's scale for the deviation of true logits. Memorised ones spread far wider, and would
otherwise be believed for a lucky click or two."""
_BINS = 512


class Scored(NamedTuple):
    """Rows in bins of like logits, with weights that count as so many independent rows."""

    logits: Values
    clicks: Values
    weights: Values
    distinct: int
    """How many different logits the rows had."""
    offset: float = 0.0
    """What takes a logit of the training data to one of these rows."""

    def gains(self, base: float, scales: Values, shifts: Values) -> Values:
        """For each scale and shift, how much more likely the labels are than under `base`."""

        def likelihood(logits: Any) -> Any:
            logits = logits + self.offset
            return (self.clicks * logits - self.weights * np.logaddexp(0, logits)).sum(axis=-1)

        return likelihood(np.outer(scales, self.logits) + shifts[:, None]) - likelihood(base)

    def shifts(self, base: float, scales: Values) -> Values:
        """For each scale, the shift under which these rows' mean probability is that of `base`."""
        shifts = (1 - scales) * base
        for _ in range(20):
            logits = np.outer(scales, self.logits) + shifts[:, None] + self.offset
            clicks, others = (pointwise.probabilities(z) @ self.weights for z in (logits, -logits))
            shifts += base + self.offset - np.log((clicks + 1e-30) / (others + 1e-30))
        return shifts


def validated(spec: Spec, state: State, evaluate: Evaluator) -> tuple[State, dict[str, Any] | None]:
    """The state with its calibration fitted anew, and its validation metrics if there are any."""
    data = dataclasses.replace(evaluate.data, seed=None)
    few, validates = data.rows("train") <= FEW_ROWS, "valid" in data.splits

    def measured(state: State) -> tuple[State, dict[str, Any] | None]:
        return state, evaluate(spec, state, "valid") if validates else None

    def scored(split: str) -> Scored | None:
        total = Accumulator.of(evaluation.score(spec, state, data, split))
        logits, labels, weights = total.columns()
        offset = 0 if split in data.negative_sampling else spec.logit_offset
        return binned(logits - spec.logit_offset, labels, weights, offset)

    if not (evaluate.calibrates and spec.prior and state.calibration):
        return measured(state)
    earlier_scale, state = float(state.calibration.earlier_scale), _with(state, 1, 0)
    if not few:
        _, metrics = measured(state)
        if metrics is None or (metrics["normalized_entropy"] or 0) < _CLEAR_ENTROPY:
            return state, metrics
    train, valid = scored("train") if few else None, scored("valid") if validates else None
    return measured(_with(state, *fit(train, valid, spec.prior.base_logit, earlier_scale)))


def binned(logits: Values, labels: Values, weights: Values, offset: float = 0) -> Scored | None:
    """None if no row has any weight."""
    counted = (weights := pointwise.counted(labels, weights.astype(float))) > 0
    if not counted.any():
        return None
    logits, labels, weights = logits[counted], labels[counted], weights[counted]
    weights *= weights.sum() / (weights @ weights)
    distinct, rank = np.unique(logits, return_inverse=True)
    place = rank * min(_BINS, len(distinct)) // len(distinct)
    sizes, sums, clicks = (np.bincount(place, weights * x) for x in (1, logits, labels))
    return Scored(sums / sizes, clicks, sizes, len(distinct), offset)


def fit(
    train: Scored | None, valid: Scored | None, base: float, earlier_scale: float
) -> tuple[float, float]:
    """The scale and the shift. `base` is the logit of the training data's click rate."""
    if (rows := train or valid) is None:
        return 1, 0
    shifts = rows.shifts(base, _SCALES)
    if earlier_scale and train:
        # Earlier days knew the click rate too, so only a clear change counts.
        variance = (2 + 2 * np.cosh(base)) / train.weights.sum()
        shifts -= _SCALES * shifts[-1] * variance / max(shifts[-1] ** 2, variance)
    if valid is None:
        return 1, shifts[-1]

    gains, odds = valid.gains(base, _SCALES, shifts), np.full(len(_SCALES), 0.5 / len(_SCALES))
    odds[-1] += 0.5
    spread = _SCALES**2 * np.cov(valid.logits, aweights=valid.weights, ddof=0) / _SPREAD**2
    log_odds, earlier = np.log(odds) - spread / 2, _nearest(earlier_scale)
    log_odds[earlier] = np.logaddexp(log_odds[earlier], np.log(_ODDS))
    scale = np.average(_SCALES, weights=np.exp(gains + log_odds - (gains + log_odds).max()))
    if train and (gain := train.gains(base, _SCALES, shifts)[-1]) > 0:
        # A model with few distinct scores can't have memorised more than BIC charges for them.
        scale = max(scale, 1 - train.distinct * np.log1p(train.weights.sum()) / 2 / gain)
    # Whatever speaks for it, a model mustn't validate worse than the constant.
    allowed = gains >= -_NEGLIGIBLE_LOSS * valid.weights.sum()
    chosen = np.flatnonzero(allowed[: _nearest(max(scale, _RANKING_SCALE)) + 1]).max(initial=0)
    return _SCALES[chosen], shifts[chosen]


def _nearest(scale: float) -> int:
    return int(np.abs(_SCALES - scale).argmin())


def _with(state: State, scale: float, shift: float) -> State:
    assert state.calibration is not None
    like = state.calibration.scale.sharding
    placed = jax.device_put({"scale": np.float32(scale), "shift": np.float32(shift)}, like)
    return dataclasses.replace(state, calibration=state.calibration._replace(**placed))
