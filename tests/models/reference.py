"""The models in float64 NumPy, written from their papers one field and one pair at a time."""

import itertools

import numpy as np


def affine(layer, x):
    return x @ layer["kernel"] + layer.get("bias", 0)


def mlp(layers, x):
    for n in range(len(layers)):
        x = np.maximum(affine(layers[f"Dense_{n}"], x), 0)
    return x


def stacked(dense, vectors):
    return np.hstack([*vectors.transpose(1, 0, 2), dense])


def dlrm(params, dense, vectors, first_order):
    inputs = [mlp(params["bottom"], dense), *vectors.transpose(1, 0, 2)]
    products = [(inputs[i] * inputs[j]).sum(1) for i in range(len(inputs)) for j in range(i)]
    x = np.column_stack([inputs[0], *products])
    x = np.pad(x, [(0, 0), (0, -x.shape[1] % 8)])
    return affine(params["logit"], mlp(params["top"], x))[:, 0]


def dcn(params, dense, vectors, first_order):
    x = x0 = stacked(dense, vectors)
    for layer in (params[name] for name in sorted(params) if name.startswith("cross")):
        outer = x0[:, :, None] * x[:, None, :]
        x = outer @ layer["Dense_0"]["kernel"][:, 0] + layer["bias"] + x
    return affine(params["logit"], np.hstack([x, mlp(params["deep"], x0)]))[:, 0]


def dcnv2(params, dense, vectors, first_order, *, parallel=True):
    x = x0 = stacked(mlp(params.get("bottom", {}), dense), vectors)
    for layer in (params[name] for name in sorted(params) if name.startswith("cross")):
        matrix = layer["up"]["kernel"]
        matrix = layer["down"]["kernel"] @ matrix if "down" in layer else matrix
        x = x0 * (x @ matrix + layer["up"]["bias"]) + x
    last = np.hstack([x, mlp(params["deep"], x0)]) if parallel else mlp(params["deep"], x)
    return affine(params["logit"], last)[:, 0]


def wide_deep(params, dense, vectors, first_order, *, wide="wide"):
    deep = affine(params["logit"], mlp(params["deep"], stacked(dense, vectors)))[:, 0]
    return first_order.sum(1) + dense @ params[wide]["dense"] + deep


def deepfm(params, dense, vectors, first_order):
    pairs = sum((a * b).sum(1) for a, b in itertools.combinations(vectors.transpose(1, 0, 2), 2))
    return pairs + wide_deep(params, dense, vectors, first_order, wide="linear")


def finalmlp(params, dense, vectors, first_order):
    def stream(name, context):
        hidden = np.maximum(affine(params[f"{name}_gate_0"], context), 0)
        gates = 2 / (1 + np.exp(-affine(params[f"{name}_gate"], hidden)))
        return mlp(params[name], gates * stacked(dense, vectors))

    a, b = stream("first", params["first_context"]), stream("second", vectors[:, 1])
    heads = zip(*(np.split(x, 2, axis=1) for x in (a, b)), params["bilinear"], strict=True)
    products = sum(np.diag(left @ form @ right.T) for left, right, form in heads)
    return affine(params["logit"], np.hstack([a, b]))[:, 0] + products


def gated(layer, x, experts):
    odds = np.exp(affine(layer, x))
    return sum(odds[:, [at]] * own for at, own in enumerate(experts)) / odds.sum(1, keepdims=True)


def towers(params, inputs):
    tops = {label: mlp(params[f"tower_{label}"], x) for label, x in inputs.items()}
    return np.hstack([affine(params[f"logit_{n}"], x) for n, x in tops.items()]).squeeze()


def mmoe(params, dense, vectors, first_order, *, labels=("label",)):
    x = stacked(dense, vectors)
    experts = [mlp(params[name], x) for name in sorted(params) if name.startswith("expert")]
    return towers(params, {label: gated(params[f"gate_{label}"], x, experts) for label in labels})


def ple(params, dense, vectors, first_order, *, labels=("label",)):
    """Two levels, each with two shared experts and one for each label."""
    x = stacked(dense, vectors)
    shared = [mlp(params[f"shared_0_{at}"], x) for at in range(2)]
    own = {label: mlp(params[f"own_0_{label}_0"], x) for label in labels}
    common, last = gated(params["gate_0"], x, [*own.values(), *shared]), {}
    for label in labels:
        mine = gated(params[f"gate_0_{label}"], x, [own[label], *shared])
        experts = [mlp(params[f"own_1_{label}_0"], mine)]
        experts += [mlp(params[f"shared_1_{at}"], common) for at in range(2)]
        last[label] = gated(params[f"gate_1_{label}"], mine, experts)
    return towers(params, last)


def deepfm_towers(params, dense, vectors, first_order, *, labels):
    def tower(own, terms):
        fields = itertools.combinations(vectors.transpose(1, 0, 2), 2)
        pairs = sum((a * b) @ own["pairs"] for a, b in fields)
        return pairs + wide_deep(own, dense, vectors, terms, wide="linear")

    each = [params, *(params[f"tower_{label}"] for label in labels[1:])]
    return np.column_stack([tower(own, first_order[..., at]) for at, own in enumerate(each)])


def finalnet(params, dense, vectors, first_order):
    def block(name, layers):
        x = stacked(dense, vectors)
        for at in range(layers):
            a, b = np.split(affine(params[f"{name}_{at}"], x), 2, axis=1)
            x = np.hstack([b, a * b])
        return affine(params[f"{name}_logit"], x)[:, 0]

    return (block("first", 2) + block("second", 1)) / 2
