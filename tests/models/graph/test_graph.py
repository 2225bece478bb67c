import jax
import jax.numpy as jnp
import numpy as np
import pydantic
import pytest
from flax.traverse_util import flatten_dict

from jctr.models.features import Features
from jctr.models.graph.layers import AnyLayer
from jctr.models.graph.loss import Loss
from jctr.models.graph.model import DenseInput, EmbeddingInput, Graph, LabelInput
from tests.data.helpers import refusal
from tests.models.graph.reference import bce, features_of, forward

BATCH = 6
KEY = jax.random.key(0)
LAYER = pydantic.TypeAdapter(AnyLayer)
NORM = {"factor": 0.25, "eps": 0.01}


def layer(kind, bottom, top="y", **settings):
    return {"type": kind, "bottom": bottom, "top": top, **settings}


def graph_of(*layers, dense=4, embeddings=((3, 4), (2, 5)), labels=1, logits=None, **loss):
    """A graph over `x`, `e0`, `e1`, ... Without `logits`, the loss reads the sum of `x`."""
    inputs = tuple(
        EmbeddingInput(top=f"e{at}", fields=tuple(f"{at}.{n}" for n in range(slots)), dim=dim)
        for at, (slots, dim) in enumerate(embeddings)
    )
    layers += () if logits else (layer("ReduceSum", "x", "total", axis=1),)
    ends = {"type": "BinaryCrossEntropyLoss", "bottom": [logits or "total", "label"], "top": "loss"}
    return Graph(
        LabelInput(top="label", label_dim=labels),
        DenseInput(top="x", dense_dim=dense),
        inputs,
        tuple(map(LAYER.validate_python, layers)),
        Loss(**ends | loss),
    )


def inputs_of(graph, batch=BATCH):
    rng = np.random.default_rng(0)
    embedded = {e.top: rng.normal(size=(batch, len(e.fields), e.dim)) for e in graph.embeddings}
    return {"x": rng.normal(size=(batch, graph.dense.dense_dim)), **embedded}


def random_variables(graph):
    rng = np.random.default_rng(1)
    return jax.tree.map(lambda like: rng.random(like.shape, np.float32) - 0.3, graph.check(BATCH))


def run(graph, variables, features, *, train=True):
    """Every tensor by name, and the batch statistics afterwards."""

    @jax.jit
    def apply(variables, features):
        kinds = ["intermediates", "batch_stats"]
        return graph.apply(variables, features, train=train, mutable=kinds, rngs={"dropout": KEY})

    _, changed = apply(variables, features)
    made = changed["intermediates"]["tensors"]
    return {name: y for each in made for name, y in each.items()}, changed.get("batch_stats")


EVERY_LAYER = [
    layer("InnerProduct", "x", "fc", fc_param={"num_output": 3}),
    layer("FusedInnerProduct", "x", "fused", fc_param={"num_output": 5}),
    layer("MultiCross", "x", "cross", mc_param={"num_layers": 3}),
    layer("Multiply", "x", "multiply", weight_dims=[4, 3]),
    layer("BatchNorm", "x", "norm", bn_param=NORM),
    layer("Interaction", ["x", "e0"], "interaction"),
    layer("FmOrder2", "multiply", "fm", out_dim=3),
    layer("Reshape", "e1", "flat"),
    layer("Reshape", "e0", "tall", leading_dim=4),
    layer("Reshape", "e0", "picked", selected=[2, 0, 2], leading_dim=4),
    layer("Reshape", "e0", "all", selected=[]),
    layer("Slice", "tall", ["left", "right"], ranges=[[0, 3], [2, 4]]),
    layer("BatchNorm", "left", "tall_norm", bn_param=NORM),
    layer("Reshape", "right", "back", leading_dim=6),
    layer("Concat", ["back", "x", "fc"], "concat"),
    layer("Add", ["x", "cross", "x"], "add"),
    layer("DotProduct", ["x", "norm", "cross"], "product"),
    *(layer("ReduceSum", "e1", f"sum{axis}", axis=axis) for axis in range(3)),
    layer("ReLU", "e0", "relu"),
    layer("ELU", "x", "elu", elu_param={"alpha": 0.3}),
    layer("Cast", "x", "cast"),
]


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-5), (jnp.bfloat16, 0.05)])
def test_every_layer_matches_numpy_in_the_type_of_its_inputs(dtype, tolerance):
    graph = graph_of(*EVERY_LAYER)
    variables, want = random_variables(graph), inputs_of(graph)
    got, _ = run(graph, variables, features_of(graph, *want.values(), dtype=dtype))
    weights = flatten_dict(variables["params"])
    for given, (name, parsed) in zip(EVERY_LAYER, graph.named_layers().items(), strict=False):
        own = [weights.pop((name, *path)).astype(float) for path in parsed.weights]
        made = forward(given, [want[bottom] for bottom in parsed.bottom], own)
        for top, y in zip(parsed.top, made, strict=True):
            want[top] = y
            assert (got[top].shape, got[top].dtype) == (y.shape, dtype), top
            np.testing.assert_allclose(
                np.asarray(got[top], float), y, atol=tolerance * np.abs(y).max(), err_msg=top
            )
    assert not weights


def test_weights_and_logits_stay_float32_under_bfloat16():
    last = layer("InnerProduct", "x", "fc", fc_param={"num_output": 1})
    graph = graph_of(last, layer("Add", ["fc", "fc"]), logits="y")
    features = features_of(graph, *inputs_of(graph).values(), dtype=jnp.bfloat16)
    logits, variables = graph.init_with_output(KEY, features, train=False)
    assert {x.dtype.name for x in jax.tree.leaves(variables)} == {"float32"}
    assert logits.shape == (BATCH,) and (logits != logits.astype(jnp.bfloat16)).any()


@pytest.mark.parametrize(("slots", "dim"), [(1, 7), (2, 4), (3, 4)])
def test_an_interaction_with_the_whole_embedding_is_fused_and_adds_one_zero(
    monkeypatch, slots, dim
):
    """The fused result, padded to a multiple of 8, is shorter, as long, and longer."""
    calls, fused = [], Features.interact
    monkeypatch.setattr(Features, "interact", lambda *given: calls.append(1) or fused(*given))
    graph = graph_of(
        given := layer("Interaction", ["x", "e0"]), dense=dim, embeddings=[(slots, dim)]
    )
    inputs = list(inputs_of(graph).values())
    got, _ = run(graph, {}, features_of(graph, *inputs))
    np.testing.assert_allclose(got["y"], forward(given, inputs, [])[0], atol=1e-5)
    assert calls


def test_batch_norm_leaves_out_padding_and_evaluates_with_its_running_statistics():
    tall = layer("Reshape", "e0", "tall", leading_dim=4)
    graph = graph_of(tall, layer("BatchNorm", "tall", bn_param=NORM))
    inputs = inputs_of(graph)
    features = features_of(graph, *inputs.values(), mask=np.arange(BATCH) < 4)
    variables, rows = graph.init(KEY, features, train=True), inputs["e0"].reshape(-1, 4)
    for _ in range(2):
        got, variables["batch_stats"] = run(graph, variables, features)
    real = rows[:12]
    want = (real - real.mean(axis=0)) / np.sqrt(real.var(axis=0) + 0.01)
    np.testing.assert_allclose(got["y"][:12], want, atol=1e-5)
    share = 1 - 0.75**2
    want = (rows - share * real.mean(axis=0)) / np.sqrt(share * real.var(axis=0, ddof=1) + 0.01)
    np.testing.assert_allclose(
        run(graph, variables, features, train=False)[0]["y"], want, atol=1e-5
    )


def test_dropout_scales_what_it_keeps_and_only_in_training():
    graph = graph_of(layer("Dropout", "x", rate=0.2), dense=2000, embeddings=())
    features = features_of(graph, np.ones((BATCH, 2000)))
    y = np.asarray(run(graph, {}, features)[0]["y"])
    assert set(np.unique(y)) == {0, 1.25} and abs((y == 0).mean() - 0.2) < 0.015
    assert (run(graph, {}, features, train=False)[0]["y"] == 1).all()


def test_a_tensor_read_twice_gets_both_gradients():
    graph = graph_of(layer("DotProduct", ["x", "x"]), dense=1, embeddings=(), logits="y")
    x = jnp.arange(3.0)[:, None]
    slope = jax.grad(lambda x: graph.apply({}, features_of(graph, x), train=True).sum())(x)
    np.testing.assert_array_equal(slope, 2 * x)


def test_a_graph_can_be_traced_for_any_batch_size():
    graph = graph_of(*EVERY_LAYER)
    (batch,) = jax.export.symbolic_shape("batch")
    features = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((batch, *x.shape[1:]), x.dtype),
        features_of(graph, *inputs_of(graph).values()),
    )
    variables = random_variables(graph)
    assert jax.eval_shape(lambda f: graph.apply(variables, f, train=False), features).shape == (
        batch,
    )


def uniform(limit):
    return limit, limit / 3**0.5


def normal(sigma):
    return 2 * sigma, 0.87962566 * sigma


def constant(value):
    return value, 0


K, N = 20, 3000


@pytest.mark.parametrize(
    ("given", "width", "want"),
    [
        (
            layer("InnerProduct", "x", fc_param={"num_output": N}),
            K,
            [normal((2 / (K + N)) ** 0.5 / 0.87962566), normal(N**-0.5)],
        ),
        (
            layer(
                "InnerProduct",
                "x",
                fc_param={"num_output": N, "weight_init": "Uniform", "bias_init": "XavierUniform"},
            ),
            N // 3,
            [uniform(1 / (N // 3 + N)), uniform((6 / N) ** 0.5)],
        ),
        (layer("Multiply", "x", weight_dims=[N, 1]), N, [uniform((6 / (2 * N)) ** 0.5)]),
        (layer("Multiply", "x", weight_dims=[K, 2], weight_init="Zero"), K, [constant(0)]),
        (
            layer("MultiCross", "x", mc_param={"num_layers": 1, "weight_init": "Uniform"}),
            N,
            [uniform((3 / N) ** 0.5), constant(0)],
        ),
        (layer("BatchNorm", "x", bn_param=NORM), K, [constant(1), constant(0)]),
        (layer("BatchNorm", "x", bn_param=NORM | {"gamma_init": "Zero"}), K, [constant(0)] * 2),
    ],
)
def test_initial_weights_have_their_limit_and_spread(given, width, want):
    graph = graph_of(given, dense=width, embeddings=())
    start = jax.jit(lambda x: graph.init(KEY, features_of(graph, x), train=False))
    (params,) = start(np.zeros((2, width)))["params"].values()
    weights = [np.asarray(flatten_dict(params)[path]) for path in graph.layers[0].weights]
    np.testing.assert_allclose([(np.abs(w).max(), w.std()) for w in weights], want, rtol=0.03)


def mean_loss(graph, scores, labels):
    logits = graph.apply({}, features_of(graph, scores), train=True)
    return graph.loss.per_row(logits, jnp.asarray(labels, jnp.float32)).mean()


def test_the_losses_match_numpy():
    scores = np.array([[0.3, -1, 2], [-90, 4, 0], [90, 0.5, -2], [1, 1, -7]])
    labels = np.array([[0.25, 1, -1], [1, -1, 0], [0, 0, 1], [0.5, 1, 0.75]])
    common = {"embeddings": (), "logits": "x"}

    got = mean_loss(graph_of(dense=1, **common), scores[:, :1], labels[:, 0])
    np.testing.assert_allclose(got, bce(scores[:, 0], labels[:, 0]).mean(), rtol=1e-6)

    got = mean_loss(
        graph_of(dense=2, type="CrossEntropyLoss", **common), scores[:, :2], labels[:, 0]
    )
    softmax = np.exp(scores[:, :2]) / np.exp(scores[:, :2]).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(got, -np.log(softmax[range(4), [0, 1, 0, 1]]).mean(), rtol=1e-6)

    weights = [0.5, 2, 3]
    graph = graph_of(
        dense=3, labels=3, type="MultiCrossEntropyLoss", target_weight=weights, **common
    )
    want = (bce(scores, labels) * weights)[labels >= -0.5].sum() / 12
    np.testing.assert_allclose(mean_loss(graph, scores, labels), want, rtol=1e-6)


@pytest.mark.parametrize(
    ("regularizer", "total", "slopes"),
    [("L1", 5, [1, -1, -1]), ("L2", 6.5, [2, 0, -3]), (None, 0, [0, 0, 0])],
)
def test_regularizers(regularizer, total, slopes):
    loss = graph_of(regularizer=regularizer, strength=0.5).loss
    params = {"kernel": jnp.array([2.0, 0.0]), "norm": {"beta": jnp.array([-3.0])}}
    got, gradient = jax.value_and_grad(loss.penalty)(params, 4)
    assert got == total / 8
    assert np.concatenate(jax.tree.leaves(gradient)).tolist() == [slope / 8 for slope in slopes]


def test_26_logits_a_label_are_refused_before_training():
    graph = graph_of(
        layer("Reshape", "e0", "tall", leading_dim=4),
        layer("InnerProduct", "tall", fc_param={"num_output": 1}),
        embeddings=[(26, 4)],
        logits="y",
    )
    assert refusal(graph.check, 10).startswith(
        "BinaryCrossEntropyLoss layer 'loss' reads y [260, 1] and label [10, 1], but it needs"
    )


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        (layer("InnerProduct", "e0", fc_param={"num_output": 1}), "e0 [6, 3, 4], but it takes mat"),
        (layer("Multiply", "x", weight_dims=[3, 2]), "x [6, 4], but weight_dims needs 3 columns"),
        (layer("Interaction", ["x", "e1"]), "x [6, 4] and e1 [6, 2, 5], but it takes"),
        (layer("FmOrder2", "x", out_dim=3), "multiple of out_dim"),
        (layer("Reshape", "e0", leading_dim=6), "leading_dim, 6, must be"),
        (layer("Reshape", "e0", leading_dim=16), "leading_dim, 16, must be"),
        (layer("Reshape", "e0", selected=[3]), "no slot 3"),
        (layer("Concat", ["x", "e0"]), "equally many rows"),
        (layer("Slice", "x", ranges=[[2, 5]]), "[2, 5] is not a range"),
        (layer("Slice", "x", ranges=[[0, 1], [1, 2]]), "top must name 2"),
        (layer("Add", ["e0", "e1"]), "of one shape"),
        (layer("ReduceSum", "x", axis=2), "no axis 2"),
        (layer("ReLU", ["x", "x"]), "bottom must name 1"),
        (layer("ReLU", "x", "e1"), "'e1', is taken"),
        (layer("ReLU", "e00"), "Did you mean 'e0'?"),
    ],
)
def test_a_layer_that_does_not_fit_is_named(given, problem):
    message = refusal(graph_of(given | {"name": "mine"}).check, BATCH)
    assert message.startswith(f"{given['type']} layer 'mine' reads") and problem in message


def test_features_of_another_width_are_refused():
    graph = graph_of(embeddings=[(3, 4)])
    features = features_of(graph, np.zeros((2, 4)), np.zeros((2, 3, 8)))
    assert "'e0' as [2, 3, 4], but the features" in refusal(graph.apply, {}, features, train=False)
