import jax
import numpy as np
import pytest

import jctr
from jctr.training import interval
from jctr.training.devices import dispatch
from jctr.training.storage import snapshot
from tests import helpers


@pytest.mark.parametrize("compute", ["float32", "float16"])
def test_train_steps_is_train_step_for_each_batch(compute):
    # The tables are too large for a dense gradient, so ids are sorted. Float16 overflows at first.
    settings = helpers.config(
        features={"categorical": ["user", {"name": "tags", "separator": "|"}]},
        embedding={"ids": "hash", "rows": 500},
        precision={"compute": compute} | ({"loss_scale": 2**22} if compute == "float16" else {}),
    )
    spec, data = jctr.prepare(settings, train=helpers.clicks())
    batches, state = list(data.batches("train")), jctr.init(spec, jax.random.key(0))
    want, infos = helpers.trained(spec, batches)
    with pytest.raises(jctr.Error, match="takes stacked batches"):
        jctr.train_steps(spec, state, batches[0])

    got, info = jctr.train_steps(spec, state, jax.tree.map(lambda *a: np.stack(a), *batches))

    helpers.assert_same_arrays(snapshot.take(spec, got), snapshot.take(spec, want), atol=1e-6)
    np.testing.assert_allclose(info.loss, [each.loss for each in infos], rtol=1e-6)
    assert info.skipped.tolist() == [each.skipped for each in infos]
    assert info.skipped.any() == (compute == "float16")
    assert state.tables[0]["weights"].is_deleted()


def test_train_steps_can_be_traced_for_a_gpu_inside_another_jit(monkeypatch):
    spec, data = jctr.prepare(helpers.config(), train=helpers.clicks())
    monkeypatch.setattr(jctr.Spec, "capability", 90)
    state = jctr.init.eval_shape(spec, jax.random.key(0))
    batches = jax.tree.map(lambda *a: np.stack(a), *data.batches("train"))
    traced = jax.jit(jctr.train_steps, static_argnums=0).trace(spec, state, batches)
    assert "stablehlo.while" in traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(
    ("long_run", "sections"),
    [(1, {"mesh": {"local": 2}}), (1000, {"embedding": {"ids": "dynamic"}})],
)
def test_a_run_in_groups_is_the_run_in_single_steps(monkeypatch, long_run, sections):
    settings = helpers.config(train={"batch_size": 10, "eval_every": 17}, **sections)
    want = jctr.fit(settings, train=helpers.clicks(205))
    monkeypatch.setattr(dispatch, "batches_together", lambda *_: 3)
    monkeypatch.setattr(dispatch, "_LONG_RUN", long_run)
    monkeypatch.setattr(interval, "_CLOCK_STEPS", 5)
    sizes, in_place = set(), dispatch.in_place
    monkeypatch.setattr(
        dispatch, "in_place", lambda *a: sizes.add(a[2].weights.size) or in_place(*a)
    )

    got = jctr.fit(settings, train=helpers.clicks(205))

    assert sizes == ({10, 30} if long_run == 1 else {10})
    helpers.assert_same_arrays(*(snapshot.take(r.spec, r.state) for r in (got, want)), atol=1e-5)
    for record, wanted in zip(got.history, want.history, strict=True):
        assert (record["step"], record.get("ids")) == (wanted["step"], wanted.get("ids"))
        assert record["loss"] == pytest.approx(wanted["loss"], rel=1e-5)


SEQUENCE = {"name": "tags", "separator": "|", "pooling": "gru"}


@pytest.mark.gpu
@pytest.mark.parametrize(
    "sections",
    [
        {"model": {"name": "dlrm", "bottom": [], "top": [8], "dropout": 0.1}},
        {"embedding": {"ids": "dynamic", "min_count": 2}},
        {"features": {"categorical": ["user", SEQUENCE]}},
        {
            "features": {
                "label": ["click", {"name": "price", "task": "regression"}],
                "dense": [],
                "categorical": ["item", SEQUENCE | {"pooling": "transformer", "candidate": "item"}],
            }
        },
        {"precision": {"compute": "float16", "loss_scale": 2**22}},
    ],
    ids=["dlrm", "dynamic", "gru", "labels", "float16"],
)
def test_one_graph_for_a_group_gives_the_single_steps(gpu, sections):
    settings = helpers.config(**{"embedding": {"ids": "hash", "rows": 500}} | sections)
    spec, data = jctr.prepare(settings, train=helpers.clicks())
    batches, state = list(data.batches("train")), jctr.init(spec, jax.random.key(0))
    want, _ = helpers.trained(spec, 3 * batches)

    for _ in range(3):  # a graph is recorded once, and then only told of new buffers
        state, _ = jctr.train_steps(spec, state, jax.tree.map(lambda *a: np.stack(a), *batches))

    tolerance = 1e-3 if "precision" in sections else 1e-5
    helpers.assert_same_arrays(*(snapshot.take(spec, s) for s in (state, want)), atol=tolerance)
