import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from jctr.analysis.comparison import Comparison
from jctr.metrics import intervals


def scored(rows=300, seed=0):
    """Labels, and two models' logits, with ties."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=rows)
    labels = (rng.random(rows) < 1 / (1 + np.exp(1 - truth))).astype(np.float32)
    return labels, *(np.round(truth + rng.normal(0, noise, rows), 1) for noise in (0.5, 1))


def twice(measure, logits, labels, weights):
    """A model that no seed changes."""
    return intervals.over_seeds([measure(logits, labels, weights)] * 2)


def test_the_metrics_match_scikit_learn():
    labels, logits, _ = scored()
    weights = np.random.default_rng(1).integers(0, 4, len(labels)).astype(np.float32)
    want = metrics.roc_auc_score(labels, logits, sample_weight=weights)
    assert intervals.auc(logits, labels, weights).by_seed == pytest.approx([want])
    want = metrics.log_loss(labels, 1 / (1 + np.exp(-logits)), sample_weight=weights)
    assert intervals.logloss(logits, labels, weights).by_seed == pytest.approx([want])


def test_without_seed_noise_auc_has_the_interval_of_delong():
    labels, good, poor = scored()

    def wins(logits):
        return (np.sign(logits[labels == 1, None] - logits[labels == 0]) + 1) / 2

    gain = wins(good) - wins(poor)
    error = np.hypot(stats.sem(gain.mean(axis=0)), stats.sem(gain.mean(axis=1)))
    want = stats.t.interval(0.9, len(labels) - 1, gain.mean(), error)
    models = (twice(intervals.auc, logits, labels, np.ones(len(labels))) for logits in (good, poor))
    assert intervals.difference(*models, 0.9) == pytest.approx((gain.mean(), *want))


def test_without_seed_noise_log_loss_has_the_interval_of_a_paired_t_test():
    labels, *both = scored()
    losses = (-np.log(stats.logistic.cdf(np.where(labels, x, -x))) for x in both)
    models = (twice(intervals.logloss, logits, labels, np.ones(len(labels))) for logits in both)
    want = stats.ttest_rel(*losses).confidence_interval(0.95)
    assert intervals.difference(*models, 0.95)[1:] == pytest.approx(want)


def test_without_row_noise_it_is_a_paired_t_test_over_seeds():
    first, second = np.array([0.71, 0.74, 0.72]), np.array([0.70, 0.71, 0.715])
    models = (intervals.Measured(by_seed, np.ones(50)) for by_seed in (first, second))
    want = stats.ttest_rel(first, second).confidence_interval(0.95)
    assert intervals.difference(*models, 0.95)[1:] == pytest.approx(want)


def test_weighted_rows_have_the_error_that_a_bootstrap_finds():
    (labels, logits, _), rng = scored(600), np.random.default_rng(2)
    weights = rng.gamma(1, 1, len(labels))
    draws = rng.integers(0, len(labels), (1000, len(labels)))
    for measure in intervals.auc, intervals.logloss:
        want = np.std([measure(logits[d], labels[d], weights[d]).by_seed for d in draws])
        got = np.linalg.norm(measure(logits, labels, weights).influence)
        assert got == pytest.approx(want, rel=0.1)


def verdicts(noises, trial):
    """Models with errors of their own on each row, and seeds of uneven quality."""
    rng, rows, models = np.random.default_rng(trial), 500, {}
    truth = rng.normal(size=rows)
    labels = (rng.random(rows) < 1 / (1 + np.exp(-2 * truth))).astype(np.float32)
    for at, noise in enumerate(noises):
        error = rng.normal(size=rows)
        seeds = [truth + noise * rng.lognormal(0, 0.15) * error for _ in range(3)]
        auc = intervals.over_seeds([intervals.auc(x, labels, np.ones(rows)) for x in seeds])
        models[str(at)] = {"click": {"auc": auc}}
    return Comparison._of(models, "test", 0.95).table["verdict"].to_pylist()


def test_noise_is_seldom_read_as_a_win_and_a_real_gain_is():
    flukes = [set(verdicts([0.7] * 5, trial)) != {"baseline", "unclear"} for trial in range(400)]
    print("Comparisons of five equal models with a false verdict:", np.mean(flukes))
    assert 0 < np.mean(flukes) <= 0.07  # 5%, and two standard errors of 400 trials
    assert verdicts([0.8, 0.1, 4], 0) == ["baseline", "better", "worse"]
