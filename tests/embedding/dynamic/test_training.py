"""Training on dynamic tables, against vocabularies and against plain counting."""

import dataclasses
from collections import Counter

import jax
import numpy as np
import pytest

import jctr
from jctr.training.storage import snapshot
from tests import helpers

DYNAMIC = {"ids": "dynamic", "sketch_size": 1 << 16}
TAGS = {"name": "tags", "separator": "|"}


def prepared(table, *, columns=("user",), batch_size=64, mesh=(1, 1), **embedding):
    config = helpers.config(
        features={"dense": [], "categorical": list(columns)},
        model={"name": "deepfm", "hidden": [8], "activation": "tanh"},
        embedding=DYNAMIC | embedding,
        train={"batch_size": batch_size, "shuffle": False},
        mesh=dict(zip(("nodes", "local"), mesh, strict=True)),
    )
    return jctr.prepare(config, train=table)


def of_users(users):
    return {"click": np.arange(len(users)) % 2, "user": np.asarray(users)}


def rows_by_key(spec, state, name="user", array="weights"):
    arrays = snapshot.take(spec, state)
    keys, rows = arrays["keys", name, "keys"], arrays["tables", "embedding", name, array]
    return dict(zip(keys.tolist(), rows[len(rows) - len(keys) :], strict=True))


def test_an_id_earns_its_row_at_min_count_and_later_epochs_count_nothing():
    users = np.random.default_rng(0).zipf(1.2, 256) % 1000 * (2**53 + 1) - 1
    spec, data = prepared(of_users(users), min_count=3)
    state = jctr.init(spec, jax.random.key(0))
    for number, batch in enumerate(data.batches("train"), 1):
        state, info = jctr.train_step(spec, state, batch)
        earned = {key for key, n in Counter(users[: 64 * number].tolist()).items() if n >= 3}
        assert set(rows_by_key(spec, state)) == earned
        assert info.ids.size.tolist() == [len(earned)]
    for batch in data.batches("train", epoch=1):
        state, info = jctr.train_step(spec, state, batch)
    assert set(rows_by_key(spec, state)) == earned


def test_with_the_same_first_rows_it_trains_as_a_vocabulary_does():
    rows, columns = helpers.clicks(192), ["user", "item", TAGS]
    spec, data = prepared(rows, columns=columns, init_scale=0)
    state, infos = helpers.trained(spec, data.batches("train"))
    static, static_data = prepared(rows, columns=columns, init_scale=0, ids="vocabulary")
    static_state, static_infos = helpers.trained(static, static_data.batches("train"))
    np.testing.assert_allclose([i.loss for i in infos], [i.loss for i in static_infos], rtol=1e-6)
    for name in "user", "tags":
        got, want = rows_by_key(spec, state, name), helpers.table(static, static_state, name)
        keys = static_data.encoding.vocabularies[name].tolist()
        assert np.abs(want).max() > 1e-3
        np.testing.assert_allclose([got[key] for key in keys], want[: len(keys)], atol=1e-6)


@pytest.fixture(scope="module")
def crowded():
    """One bucket, whose rows never move from their first values, and three batches of new ids."""
    frozen = {"name": "adagrad", "learning_rate": 0}
    spec, data = prepared(of_users(np.arange(600)), batch_size=200, rows=128, optimizer=frozen)
    return spec, list(data.batches("train"))


def test_ids_beyond_the_room_are_refused_or_evict_and_all_are_counted(crowded):
    spec, batches = crowded
    state, (first, second) = helpers.trained(spec, batches[:2])
    assert np.ravel(first.ids).tolist() == [128, 128, 0, 72]
    assert np.ravel(second.ids).tolist() == [128, 128, 128, 72]
    assert set(rows_by_key(spec, state)) == set(range(272, 400))


def test_a_reused_slot_has_fresh_weights_and_optimizer_state(crowded):
    spec, batches = crowded
    reused, _ = helpers.trained(spec, batches)
    fresh, _ = helpers.trained(spec, batches[2:])
    got, want = rows_by_key(spec, reused), rows_by_key(spec, fresh)
    assert got.keys() == want.keys()
    np.testing.assert_array_equal(list(got.values()), list(want.values()))
    assert len(np.unique(list(got.values()), axis=0)) == 128
    other_seed = rows_by_key(spec, helpers.trained(spec, batches[2:], seed=1)[0])
    assert not np.allclose(list(other_seed.values()), list(want.values()))

    state, _ = helpers.trained(spec, batches[:1])
    stale = tuple(arrays | {"squares": arrays["squares"] + 1e6} for arrays in state.tables)
    state, _ = jctr.train_step(spec, dataclasses.replace(state, tables=stale), batches[1])
    assert 0 < np.max(list(rows_by_key(spec, state, array="squares").values())) < 1


def test_lfu_keeps_the_frequent_id_that_lru_would_drop():
    users = [7] * 64 + list(range(1000, 1000 + 64 * 4))
    spec, data = prepared(of_users(users), rows=128, eviction="lfu")
    state, _ = helpers.trained(spec, data.batches("train"))
    arrays = snapshot.take(spec, state)
    keys, scores, steps, _ = snapshot.keys_of(arrays, "user")
    assert (keys[0], scores[0], steps[0], len(keys)) == (7, 64, 1, 128)


def test_growing_keeps_every_row_and_stops_at_the_maximum():
    users = np.arange(4 * 8192)
    spec, data = prepared(of_users(users), batch_size=8192, rows=20_000, initial_rows=1)
    state, sizes = jctr.init(spec, jax.random.key(0)), []
    for batch in data.batches("train"):
        state, info = jctr.train_step(spec, state, batch)
        before = rows_by_key(spec, state, array="squares")
        sizes.append((spec.layout.key_spaces["user"].slots, bool(info.ids.evicted[0])))
        spec, state = jctr.dynamic.grow(spec, state)
        after = rows_by_key(spec, state, array="squares")
        assert after.keys() == before.keys()
        np.testing.assert_array_equal(list(after.values()), list(before.values()))
    assert [slots for slots, _ in sizes] == [9984, 19968, 19968, 19968]
    assert not sizes[0][1]
    assert sizes[-1][1]


def test_a_crowded_sketch_is_thinned():
    spec, data = prepared(of_users(np.arange(64)), min_count=2, sketch_size=16)
    state, _ = helpers.trained(spec, data.batches("train"))
    _, thinned = jctr.dynamic.grow(spec, state)
    assert state.ids.sketch.sum() == 2 * 64
    np.testing.assert_array_equal(thinned.ids.sketch, state.ids.sketch // 2)


def test_scoring_inserts_nothing_and_a_frozen_copy_scores_the_same(tmp_path):
    rows = helpers.clicks(128)
    history = {"name": "history", "column": "tags", "separator": "|", "pooling": "conv"}
    spec, data = prepared(rows, columns=["user", {"name": "item", "ids": "hash"}, TAGS, history])
    state, _ = helpers.trained(spec, data.batches("train"))
    run, new = jctr.Run.from_state(spec, data, state), helpers.clicks(100, seed=1)
    new["user"][:3] = [10**15, -5, 777]
    unseen = sum(user not in set(rows["user"]) for user in new["user"])
    assert run.evaluate(new)["unseen"] == {"user": unseen}
    frozen = jctr.load(run.export(tmp_path))
    assert not frozen._encoding.schema.dynamic
    np.testing.assert_allclose(frozen.predict(new), run.predict(new), atol=1e-6)


def test_a_larger_table_needs_no_more_working_memory():
    def temporary_bytes(rows):
        spec, data = prepared(of_users(np.arange(64)), rows=rows, eviction="never", min_count=2)
        state = jctr.init.eval_shape(spec, jax.random.key(0))
        step = jax.jit(jctr.train_step, static_argnums=0, donate_argnums=1)
        compiled = step.lower(spec, state, next(data.batches("train"))).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert temporary_bytes(1_000_000) == temporary_bytes(100_000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mesh", "placement", "eviction"),
    helpers.sampled(
        USUAL := ((2, 2), "auto", "lru"),
        ((3, 1), "table", "lfu"),
        ((1, 4), "replicated", "lru"),
        usual=[USUAL],
    ),
)
def test_every_mesh_admits_evicts_and_learns_as_one_device_does(mesh, placement, eviction):
    rows = helpers.clicks(72 * 12)
    rows["user"] = np.random.default_rng(0).integers(0, 500, len(rows["click"]))
    columns = [{"name": "user", "rows": 128, "eviction": eviction}, "item", TAGS]
    results = []
    for shape in (1, 1), mesh:
        options = {"min_count": 2, "placement": placement, "batch_size": 72, "mesh": shape}
        spec, data = prepared(rows, columns=columns, **options)
        state, infos = helpers.trained(spec, data.batches("train"))
        results.append((snapshot.take(spec, state), np.array([info.ids for info in infos])))
    assert results[0][1][:, 2].sum() > 0
    np.testing.assert_array_equal(results[1][1], results[0][1])
    helpers.assert_same_arrays(results[1][0], results[0][0], atol=1e-5)
