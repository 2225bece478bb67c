"""Fits the scale and shift with which a model scores, at each evaluation. Training ignores both.

With few rows, each step moves the mean probability by chance, and validation can't well tell what
a model has learned from what it has memorised. So the shift holds the mean at the click rate, and
the scale draws the scores towards it, by as much as they lack evidence.

Each label has its own. One that is `given` another is fitted to the rows in which that one is 1.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jctr.metrics import pointwise
from jctr.metrics.labelled import Labelled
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
_PLAUSIBLE = 2.7
"""Validation rules out, at 99%, a scale whose log likelihood is this far below the best one's."""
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

    def shift_errors(self, scales: Values, shifts: Values) -> Values:
        """The standard error of each of `shifts`, from which rows happened to be drawn."""
        chances = pointwise.probabilities(
            np.outer(scales, self.logits) + shifts[:, None] + self.offset
        )
        mean = functools.partial(np.average, axis=1, weights=self.weights)
        variance = mean((chances - mean(chances)[:, None]) ** 2) / self.weights.sum()
        return np.sqrt(variance) / (mean(chances * (1 - chances)) + 1e-30)


def validated(spec: Spec, state: State, evaluate: Evaluator) -> tuple[State, dict[str, Any] | None]:
    """The state with its calibration fitted anew, and its validation metrics if there are any."""
    data = dataclasses.replace(evaluate.data, seed=None)
    few, validates = data.rows("train") <= FEW_ROWS, "valid" in data.splits
    targets = data.encoding.schema.labels

    def measured(state: State) -> tuple[State, dict[str, Any] | None]:
        return state, evaluate(spec, state, "valid") if validates else None

    @functools.cache
    def outputs(split: str) -> Labelled:
        scores = evaluation.score(spec, state, data, split, raw=True)
        return Labelled.of(targets, Accumulator.of(scores))

    def column(split: str, at: int) -> tuple[Values, Values, Values]:
        # Only the first label is learned from the sample as it is.
        rows = outputs(split).unsampled(data.negative_sampling.get(split, 1) if at else 1)
        own = rows.asked(at) & rows.known(at)
        return rows.logits[own, at], rows.labels[own, at] / targets[at].scale, rows.weights[own]

    def scored(split: str, at: int) -> Scored | None:
        offset = 0 if at or split in data.negative_sampling else spec.logit_offset
        return binned(*column(split, at), offset)

    def fitted(at: int, base: float, earlier_scale: float) -> tuple[float, float]:
        if targets[at].regression:
            valid = column("valid", at) if validates else None
            return fit_regression(column("train", at) if few else None, valid, base)
        both = scored("train", at) if few else None, scored("valid", at) if validates else None
        return fit(*both, base, earlier_scale, alike=evaluate.drawn_at_random)

    if not (evaluate.calibrates and spec.prior and state.calibration):
        return measured(state)
    bases, earlier = np.ravel(spec.prior.base_logit), np.ravel(state.calibration.earlier_scale)
    found, unclear = [(1.0, 0.0)] * len(targets), list(range(len(targets)))
    state = _with(state, found)
    if not few:
        if (metrics := measured(state)[1]) is None:
            return state, None
        each = metrics["labels"].values() if len(targets) > 1 else [metrics]
        if not (unclear := [at for at, own in enumerate(each) if not _is_clear(own)]):
            return state, metrics
    for at in unclear:
        found[at] = fitted(at, float(bases[at]), float(earlier[at]))
    return measured(_with(state, found))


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
    train: Scored | None,
    valid: Scored | None,
    base: float,
    earlier_scale: float,
    *,
    alike: bool = False,
) -> tuple[float, float]:
    """The scale and the shift. `base` is the logit of the training data's click rate.

    The splits are `alike` if chance alone decided which a row is in.
    """
    if (rows := train or valid) is None:
        return 1, 0
    shifts = rows.shifts(base, _SCALES)
    if alike and train and valid:
        # Rows that were memorised, as heavy ones are, have another mean score than fresh ones.
        gaps = (fresh := valid.shifts(base, _SCALES)) - shifts
        shifts += np.sign(gaps) * np.maximum(
            np.abs(gaps) - 2 * valid.shift_errors(_SCALES, fresh), 0
        )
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
    # A model that is twice as sure as it should be is as good as the constant, and no better.
    least = _SCALES[np.argmax(gains >= gains.max() - _PLAUSIBLE)]
    scale = min(scale, max(2 * least, earlier_scale))
    if train and (gain := train.gains(base, _SCALES, shifts)[-1]) > 0:
        # A model with few distinct scores can't have memorised more than BIC charges for them.
        scale = max(scale, 1 - train.distinct * np.log1p(train.weights.sum()) / 2 / gain)
    # Whatever speaks for it, a model mustn't validate worse than the constant.
    allowed = gains >= -_NEGLIGIBLE_LOSS * valid.weights.sum()
    chosen = np.flatnonzero(allowed[: _nearest(max(scale, _RANKING_SCALE)) + 1]).max(initial=0)
    return _SCALES[chosen], shifts[chosen]


def fit_regression(
    train: Sequence[Values] | None, valid: Sequence[Values] | None, base: float
) -> tuple[float, float]:
    """From outputs, labels and weights: the scale of least squared error in validation, up to 1,
    and the shift that holds the mean at `base`."""
    if not (splits := [own for own in (train, valid) if own and own[2].any()]):
        return 1, 0
    mean, scale = np.average(splits[0][0].astype(float), weights=splits[0][2]), 1.0
    if splits[-1] is valid:
        outputs, labels, weights = (array.astype(float) for array in splits[-1])
        if spread := weights @ (outputs - mean) ** 2:
            slope = weights @ ((outputs - mean) * (labels - base)) / spread
            scale = np.clip(slope, _RANKING_SCALE, 1)
    return scale, base - scale * mean


def _is_clear(metrics: Mapping[str, Any]) -> bool:
    if "normalized_entropy" in metrics:
        return (metrics["normalized_entropy"] or 0) < _CLEAR_ENTROPY
    return metrics["r2"] is None or 1 - metrics["r2"] < _CLEAR_ENTROPY


def _nearest(scale: float) -> int:
    return int(np.abs(_SCALES - scale).argmin())


def _with(state: State, by_label: Sequence[tuple[float, float]]) -> State:
    assert state.calibration is not None
    like = state.calibration.scale
    scale, shift = np.array(by_label, np.float32).T.reshape(2, *like.shape)
    placed = jax.device_put({"scale": scale, "shift": shift}, like.sharding)
    return dataclasses.replace(state, calibration=state.calibration._replace(**placed))
