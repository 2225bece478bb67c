"""The exact AUC, and all of `evaluate`'s metrics, over as many scores as MLPerf's test day."""

import timeit
from functools import partial

import numpy as np

from jctr.metrics.auc import auc
from jctr.metrics.scores import summarise


def run(*, tiny: bool) -> dict[str, float]:
    rows, rng = 1000 if tiny else 89_000_000, np.random.default_rng(0)
    logits = rng.standard_normal(rows, np.float32) - 4
    labels = (rng.random(rows, np.float32) * (1 + np.exp(-logits)) < 1).astype(np.float32)
    weights = np.ones(rows, np.float32)
    return {
        name: min(timeit.repeat(partial(metric, logits, labels, weights), number=1, repeat=3))
        for name, metric in (("auc_seconds", auc), ("all_seconds", summarise))
    }
