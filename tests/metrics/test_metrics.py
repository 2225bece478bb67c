import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from jctr.metrics import pieces, pointwise
from jctr.metrics.auc import auc


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("decimals", [0, 6])  # rounded to whole numbers, nearly all scores tie
@pytest.mark.parametrize("piece", [64, 320, 1 << 18])
def test_metrics_match_scikit_learn(monkeypatch, weighted, decimals, piece):
    monkeypatch.setattr(pieces, "ROWS", piece)
    rng = np.random.default_rng(0)
    logits = rng.normal(size=5000).round(decimals).astype(np.float32)
    chance = 1 / (1 + np.exp(-logits.astype(float)))
    labels = (rng.random(5000) < chance / 2).astype(np.float32)
    weights = rng.integers(0, 4, 5000).astype(np.float32) if weighted else np.ones(5000, np.float32)

    loss = log_loss(labels, chance, sample_weight=weights)
    rate = np.average(labels.astype(float), weights=weights)
    assert pointwise.summarise(logits, labels, weights) == pytest.approx(
        {
            "auc": roc_auc_score(labels, logits, sample_weight=weights),
            "logloss": loss,
            "normalized_entropy": loss / log_loss(labels, [rate] * 5000, sample_weight=weights),
            "calibration": np.average(chance, weights=weights) / rate,
        },
        rel=1e-7,
    )


@pytest.mark.parametrize("label", [0, 1])
def test_one_class_has_a_log_loss_but_no_auc(label):
    found = pointwise.summarise(np.array([-900.0, 900.0]), np.full(2, label), np.ones(2))
    assert (found["auc"], found["normalized_entropy"], found["logloss"]) == (None, None, 450)


@pytest.mark.parametrize("piece", [64, 1 << 18])
def test_a_soft_label_counts_as_part_click_and_part_not(monkeypatch, piece):
    monkeypatch.setattr(pieces, "ROWS", piece)
    scores, labels = np.random.default_rng(0).random((2, 1000)).round(2)
    both = np.repeat([1, 0], 1000), np.tile(scores, 2)
    want = roc_auc_score(*both, sample_weight=np.append(labels, 1 - labels))
    assert auc(scores, labels, np.ones(1000)) == pytest.approx(want, rel=1e-9)


def test_no_rows_define_nothing():
    assert set(pointwise.summarise(*[np.zeros(0)] * 3).values()) == {None}
