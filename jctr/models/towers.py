"""Gives any model an output for each label."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from jctr.models.features import Features
from jctr.models.layers import layer_name


def for_each_label(parent: nn.Module, model: nn.Module, features: Features, *, train: bool) -> Any:
    """A model with one output serves the first label, and has a copy, `tower_NAME`, for each other.

    All read the same embeddings. A model with an output for each label is left as it is.
    """
    rows, outputs = len(features.mask), [model(features, train=train)]
    if len(features.labels) == 1 or getattr(outputs[0], "shape", None) not in ((rows,), (rows, 1)):
        return outputs[0]
    for label in features.labels[1:]:
        tower = model.copy(name=layer_name("tower", label), parent=parent)
        outputs.append(tower(features.for_label(label), train=train))
    return jnp.stack([own.reshape(rows).astype(jnp.float32) for own in outputs], axis=1)
