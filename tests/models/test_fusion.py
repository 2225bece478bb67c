"""Models whose ReLU layers go by the kernels' twins, against the same models layer by layer."""

import jax
import pytest

import jctr
from jctr.kernels import dense
from jctr.training.storage import snapshot
from tests import helpers


def fused(bottom, top, width):
    layer = {"type": "FusedInnerProduct", "bottom": bottom, "top": top}
    return layer | {"fc_param": {"num_output": width}}


GRAPH = {
    "name": "graph",
    "label": {"top": "label", "label_dim": 1},
    "dense": {"top": "dense", "dense_dim": 1},
    "embeddings": [],
    "loss": {"type": "BinaryCrossEntropyLoss", "bottom": ["logit", "label"], "top": "loss"},
    "layers": [
        fused("dense", "a", 9),
        fused("a", "b", 5),
        fused("b", "c", 6),
        {"type": "Concat", "bottom": ["b", "c"], "top": "both"},
        fused("both", "logit", 1) | {"type": "InnerProduct"},
    ],
}


@pytest.mark.parametrize(
    ("model", "runs"),
    [
        ({"name": "dlrm", "bottom": [9], "top": [7, 5]}, {(9, 4), (7, 5)}),
        ({"name": "deepfm", "hidden": [9], "dropout": 0.5}, set()),
        (GRAPH, {(9, 5), (6,)}),
    ],
)
def test_fused_layers_train_the_same_model(monkeypatch, model, runs):
    settings = helpers.config(model=model, mesh={"local": 2}, optimizer={"name": "sgd"})
    spec, data = jctr.prepare(settings, train=helpers.clicks())
    want, _ = helpers.trained(spec, data.batches("train"))
    seen = set()
    monkeypatch.setattr(
        dense, "worth_fusing", lambda _, layers, *__: not seen.add(tuple(len(b) for _, b in layers))
    )
    jctr.train_step.clear_cache()
    got, _ = helpers.trained(spec, data.batches("train"))
    jax.clear_caches()
    assert seen == runs
    helpers.assert_same_arrays(snapshot.take(spec, got), snapshot.take(spec, want), atol=1e-6)
