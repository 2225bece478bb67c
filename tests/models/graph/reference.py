"""HugeCTR's layers in float64 NumPy, and the way to feed a graph without tables."""

import jax.numpy as jnp
import numpy as np

from jctr.models.features import Features, Vectors


def features_of(graph, dense, *embeddings, mask=None, dtype=jnp.float32):
    names = tuple(name for embedding in graph.embeddings for name in embedding.fields)
    places = tuple((group, at) for group, x in enumerate(embeddings) for at in range(x.shape[1]))
    vectors = Vectors(tuple(jnp.asarray(x, dtype) for x in embeddings), names, places)
    mask = np.ones(len(dense), bool) if mask is None else mask
    return Features(jnp.asarray(dense, dtype), jnp.asarray(mask), vectors)


def forward(layer, inputs, weights):
    """The outputs of a layer in training. `weights` are in the order of the model file."""
    x = inputs[0]
    match layer["type"]:
        case "InnerProduct":
            return [x @ weights[0] + weights[1]]
        case "FusedInnerProduct":
            return [np.maximum(x @ weights[0] + weights[1], 0)]
        case "MultiCross":
            y = x
            for w, c in zip(weights[::2], weights[1::2], strict=True):
                y = np.array([x[r] * np.dot(y[r], w) + c + y[r] for r in range(len(x))])
            return [y]
        case "Multiply":
            s, d = layer["weight_dims"]
            return [np.array([x[:, i] * weights[0][i, j] for i in range(s) for j in range(d)]).T]
        case "BatchNorm":
            spread = np.sqrt(x.var(axis=0) + layer["bn_param"]["eps"])
            return [weights[0] * (x - x.mean(axis=0)) / spread + weights[1]]
        case "Interaction":
            z = [x, *inputs[1].transpose(1, 0, 2)]
            pairs = [(z[i] * z[j]).sum(axis=1) for i in range(1, len(z)) for j in range(i)]
            return [np.column_stack([x, *pairs, np.zeros(len(x))])]
        case "FmOrder2":
            z = np.split(x, x.shape[1] // layer["out_dim"], axis=1)
            return [sum(z[i] * z[j] for i in range(len(z)) for j in range(i))]
        case "Reshape" if "selected" in layer:
            return [np.hstack([x[:, slot] for slot in layer["selected"] or range(x.shape[1])])]
        case "Reshape":
            return [x.reshape(-1, layer.get("leading_dim", x[0].size))]
        case "Concat":
            return [np.hstack(inputs)]
        case "Slice":
            return [x[:, low:high] for low, high in layer["ranges"]]
        case "Add":
            return [np.sum(inputs, axis=0)]
        case "DotProduct":
            return [np.prod(inputs, axis=0)]
        case "ReduceSum":
            return [np.expand_dims(x.sum(axis=layer["axis"]), layer["axis"])]
        case "ReLU":
            return [np.maximum(x, 0)]
        case "ELU":
            return [np.where(x < 0, layer["elu_param"]["alpha"] * (np.exp(x) - 1), x)]
        case "Cast":
            return [x]


def bce(x, y):
    return np.maximum(x, 0) - x * y + np.log(1 + np.exp(-np.abs(x)))
