"""Small logs whose true probabilities are known. As a script, it tries a range of seeds."""

import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special

import jctr

FRESH_ROWS = 20_000
MOST_ERRORS = 4
MOST_NATS = 20
"""Validation has a tenth of the rows, and can't tell apart models 2 nats apart on those."""


class Draw(NamedTuple):
    config: dict
    train: pd.DataFrame
    fresh: pd.DataFrame
    truth: np.ndarray
    """The probability of each fresh row."""


def draw(seed):
    rng = np.random.default_rng(seed)

    def spread(low, high):
        return np.exp(rng.uniform(np.log(low), np.log(high)))

    rows, fields = int(spread(200, 50_000)), int(spread(1, 61))
    rate = special.expit(rng.uniform(*special.logit([0.002, 0.9])))
    signal, weighted = rng.choice([0, rng.uniform(0.3, 1.5)]), rng.random() < 0.3
    kept = rng.uniform(0.05, 0.5) if rate < 0.2 and rng.random() < 0.4 else 1.0
    count = FRESH_ROWS + int(rows / (rate + (1 - rate) * kept))

    columns, logits = {}, np.zeros(count)
    for field in range(fields):
        if rng.random() < 0.25:
            columns[f"x{field}"] = effect = rng.normal(size=count)
        else:
            size = int(spread(2, 3000))
            ids = (
                rng.zipf(1.3, count) % size if rng.random() < 0.5 else rng.integers(0, size, count)
            )
            columns[f"c{field}_id"], effect = ids, rng.normal(size=size)[ids]
        logits += effect * (field == 0 or rng.random() < 0.4)
    logits *= signal / (logits.std() or 1)
    level = optimize.brentq(lambda level: special.expit(logits + level).mean() - rate, -30, 30)
    truth = special.expit(logits + level)
    log = pd.DataFrame(columns | {"click": rng.random(count) < truth})
    if weighted:
        log["count"] = np.minimum(rng.zipf(2.2, count), 100)

    train = log[FRESH_ROWS:]
    train = train[train.click | (rng.random(len(train)) < kept)]
    features = {"label": "click", "weight": "count" if weighted else None}
    config = {"features": features, "data": {"negative_sampling": kept}, "mesh": {"local": 1}}
    return Draw(config, train, log[:FRESH_ROWS], truth[:FRESH_ROWS])


def errors(drawn):
    """How the default model does on fresh rows: its mean probability's error in standard errors,
    and by how much it loses to the training data's click rate, in nats over as many rows as the
    training data has. Chance alone costs that constant half a nat. None for a log of one class."""
    config, train, fresh, truth = drawn
    if train.click.nunique() == 1:
        return None
    predicted = jctr.fit(config, train=train, verbose=False).predict(fresh)

    weights = train.get("count", pd.Series(1.0, train.index)).to_numpy(float)
    rows, kept = weights.sum() ** 2 / (weights @ weights), config["data"]["negative_sampling"]
    constant = np.average(train.click, weights=weights / np.where(train.click, 1, kept))
    sampled = truth.mean() / (truth.mean() + (1 - truth.mean()) * kept)
    gap = special.logit(predicted.mean()) - special.logit(truth.mean())

    def loss(probabilities):
        return -np.mean(truth * np.log(probabilities) + (1 - truth) * np.log1p(-probabilities))

    return gap * np.sqrt(rows * sampled * (1 - sampled)), rows * (loss(predicted) - loss(constant))


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, (drawn := draw(seed)).train.shape, drawn.train.click.sum(), errors(drawn))
