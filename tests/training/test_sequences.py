"""Sequences from a column to a trained model."""

import functools

import flax.linen as nn
import jax
import numpy as np
import pytest

import jctr
from jctr.training.storage import snapshot
from tests import helpers

POOLINGS = ["attention", "gru", "conv"]


def config(pooling, *, max_length=None, **sections):
    tags = {"name": "tags", "separator": "|", "candidate": "item", "pooling": pooling}
    columns = ["user", tags | {"max_length": max_length}, "item"]
    return helpers.config(features={"categorical": columns}, **sections)


@functools.cache
def after_an_epoch(max_length, nodes=1, local=1):
    """A model with a sequence for each pooling, each in a table that is placed another way."""
    rows = helpers.clicks()
    rows |= {name: helpers.clicks(seed=seed)["tags"] for seed, name in enumerate(POOLINGS)}
    columns = [
        {"name": name, "separator": "|", "pooling": name, "max_length": max_length, "placement": at}
        for name, at in zip(POOLINGS, ["rows", "table", "replicated"], strict=True)
    ]
    settings = helpers.config(
        features={"categorical": ["item", columns[0] | {"candidate": "item"}, *columns[1:]]},
        optimizer="sgd",
        mesh={"nodes": nodes, "local": local},
    )
    spec, data = jctr.prepare(settings, train=rows)
    return snapshot.take(spec, helpers.trained(spec, data.batches("train"))[0])


@pytest.mark.slow
def test_more_padding_changes_no_weight():
    helpers.assert_same_arrays(after_an_epoch(11), after_an_epoch(4), rtol=0, atol=2e-6)


@pytest.mark.slow
def test_a_mesh_gives_one_devices_weights():
    helpers.assert_same_arrays(after_an_epoch(4, 2, 2), after_an_epoch(4), rtol=0, atol=1e-5)


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("model", helpers.MODELS)
def test_every_model_takes_a_sequence_and_keeps_its_weights_names(model, pooling):
    def shapes(pooling):
        settings = config(pooling, model={"name": model}, precision={"compute": "bfloat16"})
        spec, data = jctr.prepare(settings, train=helpers.clicks())
        state = jctr.init.eval_shape(spec, jax.random.key(0))
        assert jctr.apply.eval_shape(spec, state, next(data.batches("train"))).shape == (48,)
        return state.params

    params = dict(shapes(pooling))
    assert params.pop("pool_tags")
    assert params == shapes("mean")


class Own(nn.Module):
    first_order = True

    def setup(self):
        self.norm, self.out = nn.BatchNorm(), nn.Dense(1)

    def __call__(self, features, *, train):
        assert features.names == ("user", "item", "tags")
        assert features.first_order.shape[1] == 3
        return self.out(self.norm(features["tags"], use_running_average=not train))


@pytest.mark.slow
def test_a_model_of_ones_own_sees_one_vector_and_survives_a_reload(tmp_path, capsys):
    rows, settings = helpers.clicks(), config("gru", max_length=2, output=str(tmp_path))
    run = jctr.fit(settings, train=rows, model=Own())
    assert "'tags' has lists of up to 4 ids" in (said := capsys.readouterr().err)
    assert "cut to its last 2" in said
    assert run.state.params.keys() == {"norm", "out", "pool_tags"}
    loaded = jctr.load(tmp_path, model=Own())
    np.testing.assert_allclose(loaded.predict(rows), run.predict(rows), atol=1e-7)


def test_the_first_order_term_is_the_mean_over_the_ids():
    class Linear(nn.Module):
        first_order = True

        def __call__(self, features, *, train):
            return features.first_order[:, 2]

    spec, data = jctr.prepare(config("conv"), train=helpers.clicks(), model=Linear())
    state, batch = helpers.trained(spec, data.batches("train"))[0], next(data.batches("train"))
    weights = helpers.table(spec, state, "item", role="first_order")[:, 0]
    want = [weights[ids[ids >= 0]].mean() if ids[0] >= 0 else 0 for ids in batch.keys[:, 2:]]
    assert np.abs(want).max() > 0.01
    np.testing.assert_allclose(
        jctr.apply(spec, state, batch), np.add(want, spec.prior.base_logit), atol=1e-7
    )


def histories(rule, rows, seed):
    rng = np.random.default_rng(seed)
    items, click = 200 if rule == "match" else 30, rng.integers(0, 2, rows)
    history, item = [], []
    for clicked, length in zip(click, rng.integers(4, 13, rows), strict=True):
        other, *ids = rng.permutation(items)[: length + 1]
        if rule == "match":  # a click if the candidate is in the history
            other = rng.choice(ids) if clicked else other
        else:  # a click if item 100 came before item 101; every history holds both
            first, second = np.sort(rng.permutation(length)[:2])
            ids[first], ids[second] = (100, 101) if clicked else (101, 100)
        history.append("|".join(map(str, ids)))
        item.append(other)
    return {"click": click, "user": np.zeros(rows, int), "item": item, "tags": history}


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "better"), [("order", ["gru", "conv"]), ("match", ["attention"])])
def test_sequence_layers_learn_what_a_mean_cannot(rule, better):
    train, test = histories(rule, 20_000, 0), histories(rule, 4000, 1)

    def auc(pooling):
        settings = config(
            pooling,
            embedding={"dim": 16},
            model={"name": "dcn", "hidden": [64, 32]},
            train={"batch_size": 128, "epochs": 5},
        )
        settings["features"]["dense"] = []
        found = jctr.fit(settings, train=train).evaluate(test)["auc"]
        print(f"{rule}, {pooling}: AUC {found:.3f}")
        return found

    mean = auc("mean")
    for pooling in better:
        assert auc(pooling) > max(mean + 0.1, 0.95)
