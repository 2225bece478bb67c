"""Sequences from a column to a trained model."""

import functools
import itertools

import flax.linen as nn
import jax
import numpy as np
import pytest

import jctr
from jctr.embedding.lookup import lookup
from jctr.training import forward
from jctr.training.storage import snapshot
from tests import helpers

POOLINGS = ["attention", "gru", "conv"]


def config(pooling, *, max_length=None, **sections):
    tags = {"name": "tags", "separator": "|", "candidate": "item", "pooling": pooling}
    columns = ["user", tags | {"max_length": max_length}, "item"]
    return helpers.config(features={"categorical": columns}, **sections)


def with_kinds(rows):
    """Each tag's kind is its last digit, which for 0 is missing."""
    kinds = ["|".join(tag[-1:].strip("0") for tag in own.split("|")) for own in rows["tags"]]
    return rows | {"kinds": kinds, "kind": rows["item"] % 10}


def aligned(pooling, *, max_length=None, side=None, **sections):
    settings = config(pooling, max_length=max_length, **sections)
    columns = settings["features"]["categorical"]
    columns[1]["along"] = ["kinds"]
    columns += ["kind", {"name": "kinds", "separator": "|", "candidate": "kind", "pooling": side}]
    return settings


@functools.cache
def after_an_epoch(max_length, nodes=1, local=1):
    """A model with a sequence for each pooling, each in a table that is placed another way."""
    rows = with_kinds(helpers.clicks())
    rows |= {name: helpers.clicks(seed=seed)["tags"] for seed, name in enumerate(POOLINGS)}
    columns = [
        {"name": name, "separator": "|", "pooling": name, "max_length": max_length, "placement": at}
        for name, at in zip(POOLINGS, ["rows", "table", "replicated"], strict=True)
    ]
    aligned = {"name": "tags", "separator": "|", "max_length": max_length, "candidate": "item"}
    columns += [
        aligned | {"pooling": "transformer", "along": "kinds"},
        {"name": "kinds", "separator": "|"},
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


@pytest.mark.parametrize("pooling", ["transformer", *POOLINGS, "recent", "sum", None])
def test_every_pooling_takes_lists_along_in_half_precision(pooling):
    settings = aligned(pooling, precision={"compute": "bfloat16"})
    spec, data = jctr.prepare(settings, train=with_kinds(helpers.clicks()))
    state = jctr.init.eval_shape(spec, jax.random.key(0))
    jctr.train_step.eval_shape(spec, state, next(data.batches("train")))
    pools = {name for name in state.params if name.startswith("pool")}
    assert pools == (set() if pooling in ("sum", None) else {"pool_tags"})


def test_a_module_sees_each_item_with_what_is_along_it():
    class Shown(nn.Module):
        def __call__(self, features, *, train):
            with pytest.raises(jctr.Error, match="a sequence 'user'"):
                features.sequence("user")
            return features.sequence("tags"), features["tags"], features["kinds"]

    settings = aligned("mean", side="sum", embedding={"init_scale": 1})
    spec, data = jctr.prepare(settings, train=with_kinds(helpers.clicks()), model=Shown())
    state, batch = jctr.init(spec, jax.random.key(0)), next(data.batches("train"))

    @jax.jit
    def shown(tables):
        inputs = forward.features(spec, batch, lookup(spec.layout, tables, batch)[0])
        return spec.network.apply({}, inputs, train=False)

    (items, present), tags, kinds = shown(state.tables)
    keys = np.split(batch.keys[:, 3:], 2, axis=1)
    want = [
        helpers.table(spec, state, n)[own] for n, own in zip(["item", "kind"], keys, strict=True)
    ]
    np.testing.assert_array_equal(present, keys[0] >= 0)
    np.testing.assert_array_equal(items, np.concatenate(want, axis=2) * present[..., None])
    sums, counts = items.sum(axis=1), np.maximum(present.sum(axis=1, keepdims=True), 1)
    np.testing.assert_allclose([tags, kinds], [sums[:, :4] / counts, sums[:, 4:]], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pooling", "form"),
    helpers.sampled(
        *itertools.product(["transformer", "attention"], ["jax", "tensorflow"]),
        usual=[("transformer", "jax")],
    ),
)
def test_aligned_lists_score_alike_padded_saved_and_exported(pooling, form, tmp_path):
    if form == "tensorflow":
        pytest.importorskip("tensorflow")
    rows, folder = with_kinds(helpers.clicks()), str(tmp_path / "run")
    settings = aligned(pooling, max_length=3, output=folder, optimizer={"learning_rate": 0.05})
    run = jctr.fit(settings, train=rows)
    padded = rows | {name: [f"|{own}||" for own in rows[name]] for name in ("tags", "kinds")}
    exported = jctr.load(run.export(tmp_path / "model", format=form))
    for model in run, jctr.load(folder, overrides={"mesh": {"nodes": 1, "local": 2}}), exported:
        np.testing.assert_allclose(model.predict(padded), run.predict(rows), atol=1e-6)
    assert np.ptp(run.predict(rows) - run.predict(rows | {"kinds": rows["tags"]})) > 1e-5
    shuffled = run.importance(rows, repeats=2)["column"].to_pylist()
    assert "tags" in shuffled and "kinds" not in shuffled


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


LEARNED = [("order", ["gru", "conv"]), ("match", ["attention"])]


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
@pytest.mark.parametrize(
    ("rule", "better"),
    helpers.sampled(
        *LEARNED, ("order", ["transformer"]), ("match", ["transformer"]), usual=LEARNED
    ),
)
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
