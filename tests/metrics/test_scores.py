import numpy as np
import pytest
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

import jctr
from jctr._util import threads
from jctr.metrics.auc import auc
from jctr.metrics.scores import Accumulator, Scores, summarise


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("decimals", [0, 6])  # rounded to whole numbers, nearly all scores tie
@pytest.mark.parametrize("piece", [64, 320, 1 << 18])
def test_metrics_match_scikit_learn(monkeypatch, weighted, decimals, piece):
    monkeypatch.setattr(threads, "SLICE_ROWS", piece)
    rng = np.random.default_rng(0)
    logits = rng.normal(size=5000).round(decimals).astype(np.float32)
    chance = 1 / (1 + np.exp(-logits.astype(float)))
    labels = (rng.random(5000) < chance / 2).astype(np.float32)
    weights = rng.integers(0, 4, 5000).astype(np.float32) if weighted else np.ones(5000, np.float32)

    loss = log_loss(labels, chance, sample_weight=weights)
    rate = np.average(labels.astype(float), weights=weights)
    assert summarise(logits, labels, weights) == pytest.approx(
        {
            "auc": roc_auc_score(labels, logits, sample_weight=weights),
            "pr_auc": average_precision_score(labels, logits, sample_weight=weights),
            "rows": 5000,
            "logloss": loss,
            "normalized_entropy": loss / log_loss(labels, [rate] * 5000, sample_weight=weights),
            "calibration": np.average(chance, weights=weights) / rate,
        },
        rel=1e-7,
    )


@pytest.mark.parametrize("label", [0, 1])
def test_one_class_has_a_log_loss_but_no_auc(label):
    found = summarise(np.array([-900.0, 900.0]), np.full(2, label), np.ones(2))
    assert (found["auc"], found["normalized_entropy"], found["logloss"]) == (None, None, 450)
    assert found["pr_auc"] is None


@pytest.mark.parametrize("piece", [64, 1 << 18])
def test_a_soft_label_counts_as_part_click_and_part_not(monkeypatch, piece):
    monkeypatch.setattr(threads, "SLICE_ROWS", piece)
    scores, labels = np.random.default_rng(0).random((2, 1000)).round(2)
    both = np.repeat([1, 0], 1000), np.tile(scores, 2)
    want = roc_auc_score(*both, sample_weight=np.append(labels, 1 - labels))
    assert auc(scores, labels, np.ones(1000)) == pytest.approx(want, rel=1e-9)


def test_no_rows_define_nothing():
    found = summarise(*(array.ravel() for array in Accumulator().arrays(1)))
    assert (found.pop("rows"), set(found.values())) == (0, {None})


def scored(rows, seed):
    rng = np.random.default_rng(seed)
    logits, labels = rng.normal(size=(rows, 2)), rng.integers(-1, 2, (rows, 2))
    return Scores(logits, labels, rng.random(rows), rng.integers(0, 9, 3), rng.random(rows))


@pytest.mark.parametrize("cut", range(4))
def test_merged_accumulators_hold_all_the_rows_in_order(cut):
    parts = [scored(rows, seed) for seed, rows in enumerate([5, 0, 40])]
    total = Accumulator.of(parts[:cut], negatives_kept=0.25)
    total.arrays(2)  # reading it doesn't close it
    total.merge(Accumulator.of(parts[cut:], negatives_kept=0.25))

    logits, labels, weights, unseen, losses = map(np.concatenate, zip(*parts, strict=True))
    # Rows are dropped by the first label, whichever is measured.
    counts = weights * np.where(labels[:, 0] == 0, 4, 1)
    np.testing.assert_equal(total.arrays(2), (logits, labels, counts))
    assert total.unseen.tolist() == unseen.reshape(3, 3).sum(axis=0).tolist()
    assert total.average_loss == pytest.approx(np.average(losses, weights=weights))


def test_a_score_that_is_not_finite_is_named_by_its_row():
    (scores := scored(9, 0)).logits[[4, 7], 1] = np.inf, np.nan
    with pytest.raises(jctr.Error, match="row 1,005 of the test data"):
        scores.checked("test", 1000)


def test_a_users_metric_sees_only_labelled_rows_and_may_be_undefined():
    own = {
        "sum": lambda y, p, w: (y * p * w).sum(),
        "nan": lambda *_: np.nan,
        "no": lambda *_: None,
    }
    found = summarise(np.zeros(3), np.array([1, -1, 0]), np.array([3, 1, 1]), own=own)
    assert (found["sum"], found["nan"], found["no"]) == (1.5, None, None)
    with pytest.raises(jctr.Error, match=r"'each' returned array.*Return one number"):
        summarise(*np.ones((3, 2)), own={"each": lambda y, p, w: p})
