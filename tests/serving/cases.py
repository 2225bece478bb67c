"""The models and rows that exports are tested with."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pydantic

import jctr
from jctr.models.graph.layers import AnyLayer
from jctr.models.graph.loss import Loss
from jctr.models.graph.model import DenseInput, EmbeddingInput, Graph, LabelInput
from tests import helpers

OPTIONS = {"dcn": {"batch_norm": True}, "dcnv2": {"rank": 2, "dropout": 0.2}}
TAGS = {"name": "tags", "separator": "|", "pooling": "mean"}


def config(model="deepfm", **sections):
    features = {"categorical": ["user", "item", TAGS]} | sections.pop("features", {})
    model = helpers.small_model(model) | OPTIONS.get(model, {})
    settings = {"model": model, "optimizer": {"learning_rate": 0.05}}
    return helpers.config(features=features, **settings | sections)


def untrained(settings, *, train=None, **options):
    """A run whose weights are all random, which tests as much as training and compiles less."""
    spec, data = jctr.prepare(settings, train=train or helpers.clicks(), **options)
    state, rng = jctr.init(spec, jax.random.key(0)), np.random.default_rng(0)

    def scattered(array):
        values = rng.uniform(-0.5, 0.5, array.shape).astype(array.dtype)
        return jax.device_put(values, array.sharding)

    changed = {name: getattr(state, name) for name in ("params", "average", "tables")}
    state = dataclasses.replace(state, **jax.tree.map(scattered, changed))
    return jctr.Run.from_state(spec, data, state)


def new_rows(count):
    """Rows with unseen ids, missing values and empty lists among them. Every id is below 100."""
    rng = np.random.default_rng(5)
    offsets = np.append(0, np.cumsum(rng.integers(0, 7, count)))
    columns = {
        "user": rng.integers(0, 100, count),
        "item": rng.integers(0, 13, count),
        "price": rng.gamma(2, 5, count),
    }
    table = {name: pa.array(c, mask=rng.random(count) < 0.05) for name, c in columns.items()}
    tags = pa.LargeListArray.from_arrays(offsets, rng.integers(0, 30, offsets[-1]))
    return pa.table(table | {"tags": tags})


class Own(nn.Module):
    """Takes the batch's size as a Python integer, which a symbolic size can't be."""

    @nn.compact
    def __call__(self, features, *, train):
        ones = jnp.ones((len(features.dense), 1))
        x = jnp.concatenate([features["user"] * features["tags"], features.dense, ones], axis=1)
        return nn.Dense(1)(nn.tanh(nn.Dense(8)(x)))


def graph():
    """A HugeCTR network over `helpers.clicks`, with a layer that gives a sample several rows."""

    def layer(kind, bottom, top, **settings):
        described = {"type": kind, "bottom": bottom, "top": top, **settings}
        return pydantic.TypeAdapter(AnyLayer).validate_python(described)

    layers = (
        layer("InnerProduct", "x", "bottom", fc_param={"num_output": 4}),
        layer("Interaction", ["bottom", "e"], "pairs"),
        layer("Reshape", "e", "by_slot", leading_dim=4),
        layer("BatchNorm", "by_slot", "normal", bn_param={"factor": 0.5, "eps": 0.01}),
        layer("Reshape", "normal", "flat", leading_dim=12),
        layer("MultiCross", "flat", "cross", mc_param={"num_layers": 1}),
        layer("FmOrder2", "flat", "fm", out_dim=4),
        layer("Concat", ["pairs", "cross", "fm"], "all"),
        layer("Dropout", "all", "dropped", rate=0.2),
        layer("InnerProduct", "dropped", "logit", fc_param={"num_output": 1}),
    )
    return Graph(
        LabelInput(top="label", label_dim=1),
        DenseInput(top="x", dense_dim=1),
        (EmbeddingInput(top="e", fields=("user", "item", "tags"), dim=4),),
        layers,
        Loss(type="BinaryCrossEntropyLoss", bottom=["logit", "label"], top="loss"),
    )
