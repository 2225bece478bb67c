"""The model that the defaults return, on logs whose true probabilities are known."""

import numpy as np
import pytest
from scipy import special

import jctr
from jctr.training import calibration
from tests import helpers
from tests.api import random_logs

DEFAULTS = {"features": {"label": "click"}, "mesh": {"local": 1}}


@pytest.mark.slow
@pytest.mark.parametrize("seed", helpers.sampled(*range(40), usual=range(4)))
def test_it_is_calibrated_and_no_worse_than_a_constant(seed):
    if (found := random_logs.errors(drawn := random_logs.draw(seed))) is None:
        with pytest.raises(jctr.Error, match="both classes"):
            jctr.fit(drawn.config, train=drawn.train)
        return
    assert abs(found[0]) < random_logs.MOST_ERRORS
    assert found[1] < random_logs.MOST_NATS


def test_a_thousand_rows_teach_two_rates():
    site = np.arange(1000) % 2
    rows = {"site_id": site, "click": np.arange(1000) // 2 % np.where(site, 4, 25) == 0}
    run = jctr.fit(DEFAULTS, train=rows)
    np.testing.assert_allclose(run.predict({"site_id": [0, 1]}), [0.04, 0.25], atol=0.03)


@pytest.mark.parametrize("few_rows", [1 << 18, 100])
def test_what_validation_refutes_gives_way_to_the_constant(monkeypatch, few_rows):
    monkeypatch.setattr("jctr.training.calibration.FEW_ROWS", few_rows)
    site = np.arange(1000) % 2
    train, valid = ({"site_id": site, "click": site == clicked} for clicked in (0, 1))
    run = jctr.fit(DEFAULTS, train=train, valid=valid, overrides={"train.epochs": 2})
    assert run.metrics["valid"] == run.evaluate(valid)
    assert run.metrics["valid"]["logloss"] == pytest.approx(np.log(2), abs=1e-5)


def test_wild_scores_are_believed_for_many_clicks_and_not_for_two():
    def scale(copies):
        logits = np.tile([*np.linspace(-20, -4, 68), -0.5, 0], copies)
        labels = np.tile(np.arange(70) >= 68, copies).astype(float)
        valid = calibration.binned(logits, labels, np.ones(len(labels)))
        return calibration.fit(None, valid, np.log(2 / 68), 0)[0]

    assert scale(1) < 0.7 and scale(20) > 0.9


def test_a_lucky_validation_split_seldom_makes_noise_believed():
    rng = np.random.default_rng(0)
    logits, base = rng.normal(0, 0.5, 200), 0.0

    def nats_lost():
        """Over ten times as many rows, whose labels are as random as these."""
        valid = calibration.binned(logits, rng.integers(2, size=200), np.ones(200))
        scale, shift = calibration.fit(None, valid, base, 0)
        return 10 * np.log(np.cosh((scale * logits + shift) / 2)).sum()

    assert np.mean([nats_lost() > 5 for _ in range(600)]) <= 0.01


def test_the_shift_follows_held_out_rows_where_memorised_clicks_mislead_it():
    rng = np.random.default_rng(0)
    logits = rng.normal(-2.5, 1, 40_000)
    labels = (rng.random(len(logits)) < special.expit(logits)).astype(float)
    base, ones = special.logit(labels.mean()), np.ones(len(logits))
    valid = calibration.binned(logits[:4000], labels[:4000], ones[:4000])

    def fresh_rate(memorised, **options):
        train = calibration.binned((logits + memorised * labels)[4000:], labels[4000:], ones[4000:])
        scale, shift = calibration.fit(train, valid, base, 0, **options)
        return special.expit(scale * logits + shift).mean() / labels.mean()

    assert fresh_rate(3) < 0.8 and fresh_rate(3, alike=True) > 0.94
    assert fresh_rate(0, alike=True) == pytest.approx(fresh_rate(0), abs=0.005)
