import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy.special import logit

import jctr
from jctr.api.search import searching
from tests import helpers

ROWS = {split: helpers.clicks(300, seed=at) for at, split in enumerate(("train", "valid", "test"))}
RATES = {"optimizer.learning_rate": (1e-3, 3e-2), "embedding.rate_scale": (0.5, 2.0)}


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, features, *, train):
        x = jctr.models.MLP((4,), batch_norm=True)(features.flat, features.mask, train=train)
        return nn.Dense(1)(x)


def config(**sections):
    history = {"name": "tags", "separator": "|", "pooling": "recent"}
    return helpers.config(features={"categorical": ["user", "item", history]}, **sections)


@pytest.mark.parametrize("model", helpers.sampled(0, 1, usual=[0]))
def test_the_ensemble_is_the_mean_of_what_fit_gives_for_its_members(model, tmp_path):
    given = ROWS | {"model": [None, Normalised()][model]}
    settings = config(output=tmp_path / "search")
    tuned = jctr.tune(settings, **given, trials=4, ensemble=2, space=RATES)
    trials = sorted(tuned.trials.to_pylist(), key=lambda trial: trial["score"])
    assert [trial["member"] for trial in trials] == [True, True, False, False]
    assert tuned.trials["optimizer.learning_rate"][0].as_py() == 1e-3

    def logits(trial):
        own = {key: trial[key] for key in RATES} | {"train.seed": trial["trial"]}
        return logit(jctr.fit(config(), **given, overrides=own).predict(ROWS["test"]))

    got = tuned.predict(ROWS["test"])
    np.testing.assert_allclose(logit(got), np.mean([*map(logits, trials[:2])], axis=0), atol=2e-3)
    assert tuned.metrics["test"]["auc"] == pytest.approx(tuned.evaluate(ROWS["test"])["auc"])
    alone = {"mesh.nodes": 1, "mesh.local": 1}
    for stored in jctr.load(tuned.folder, overrides=alone), jctr.load(tuned.export(tmp_path / "m")):
        np.testing.assert_allclose(stored.predict(ROWS["test"]), got, atol=1e-6)


def test_a_search_resumes_to_the_same_end_and_compiles_nothing_more(tmp_path, monkeypatch):
    options = ROWS | {"ensemble": 1, "space": RATES}
    settings = helpers.config(output=tmp_path / "search")
    jctr.tune(settings, **options, trials=2)
    compiled, trained, train = [], [], searching.Search._trained
    monkeypatch.setattr(searching.Search, "_trained", lambda *a: trained.append(a[1]) or train(*a))

    def count(event, _, **details):
        compiled.extend([details] * ("backend_compile" in event and "step" in str(details)))

    jax.monitoring.register_event_duration_secs_listener(count)
    resumed = jctr.tune(settings, **options, trials=8)
    jax.monitoring.unregister_event_duration_listener(count)
    assert (trained[:6], compiled) == ([*range(2, 8)], [])
    whole = jctr.tune(helpers.config(), **options, trials=8)
    assert resumed.trials.drop_columns("seconds") == whole.trials.drop_columns("seconds")
    np.testing.assert_array_equal(resumed.predict(ROWS["test"]), whole.predict(ROWS["test"]))
    with pytest.raises(jctr.Error, match="different run"):
        jctr.tune(settings, **options | {"train": helpers.clicks(300, seed=9)}, trials=9)
    with pytest.raises(jctr.Error, match="eval_every was None and is now 2"):
        jctr.tune(settings, **options, overrides={"train.eval_every": 2}, trials=9)
    with pytest.raises(jctr.Error, match=r"different run:\s+it is jctr\.tune's"):
        jctr.fit(settings, **ROWS)


def test_hopeless_trials_end_early_and_stop_no_other():
    rates = {"optimizer.learning_rate": [1e-3, 1e-2, 3.0, 1e30]}
    settings = helpers.config(train={"epochs": 12, "patience": None})
    found = jctr.tune(settings, **ROWS, trials=16, ensemble=1, space=rates).trials.to_pylist()
    assert {trial["state"] for trial in found} == {"complete", "pruned", "diverged"}
    assert [trial["optimizer.learning_rate"] < 1 for trial in found if trial["member"]] == [True]


@pytest.mark.parametrize(
    ("values", "want"), [([None, 0.5, 3], [None, 0.5, 3]), ([8, [8, 4]], ["8", "[8, 4]"])]
)
def test_choices_are_text_in_the_table_only_if_no_type_holds_them(values, want):
    ended = {"state": "diverged", "merits": [], "score": None, "seconds": 0}
    trials = [searching.Trial(drawn={"key": at}, **ended) for at in range(len(values))]
    search = searching.Search(None, None, {}, {}, (), {"key": values}, 1, trials)
    assert search.table()["key"].to_pylist() == want


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 0}, "1 or more"),
        ({"valid": None}, "needs validation rows"),
        ({"space": {"features.dense": [[]]}}, "can't be searched"),
        ({"space": {"embedding": [{"ids": "hash"}]}}, "share `embedding.ids`"),
        ({"space": {"embedding.first_id": [0, 1]}}, "can't be searched"),
        ({"space": {"model.hidden": [[4]]}, "model": jctr.models.DeepFM()}, "used as it is"),
        ({"space": {"embedding.decay": ["auto", 0]}}, "List the values themselves"),
        ({"space": {"embedding.dim": 8}}, "Give a list of values"),
        ({"space": {"embedding.dimm": [8]}}, "Did you mean 'dim'"),
    ],
)
def test_a_mistake_is_named_before_any_trial(options, message):
    with pytest.raises(jctr.Error, match=message):
        jctr.tune(helpers.config(), **ROWS | options)


@pytest.mark.slow
def test_the_command(command, tmp_path):
    status, out, err = command("tune", helpers.write_job(tmp_path), "--trials", "2")
    assert (status, "trial 1  complete" in err, out.split()[-1]) == (0, True, str(tmp_path / "run"))
    assert jctr.load(tmp_path / "run").config.ensemble == 2
