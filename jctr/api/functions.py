"""Tells whether a loss, an optimizer or a model of the user's is the one that a run was given.

A function is known by the program that it traces to, so its name and its comments don't count, and
every number that it closes over does.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import flax
import jax
import jax.numpy as jnp
import optax

from jctr._util.console import warn
from jctr.models import config as models
from jctr.models.features import Features, Vectors
from jctr.training import forward, optimizer
from jctr.training.state import Spec

Digests = dict[str, dict[str, str]]

_LIBRARIES = ", ".join(f"{each.__name__} {each.__version__}" for each in (jax, flax, optax))


def digests(spec: Spec, own: Mapping[str, Any]) -> Digests:
    """`own` may hold a loss or an optimizer."""

    def loss(values: jax.Array) -> Any:
        return spec.loss(values, values + 1)

    def model(key: jax.Array) -> Any:
        return spec.network.init_with_output(key, _features(spec), train=True)

    def update(key: jax.Array) -> Any:
        params = jax.eval_shape(lambda: forward.first_variables(spec, key).get("params", {}))
        params = optax.tree.zeros_like(params)
        built = optimizer.build(optimizer.OptimizerConfig(), spec.transformation)
        return built.update(params, built.init(params), params, value=jnp.float32(0))

    key, found = jax.eval_shape(jax.random.key, 0), {}
    if own.get("loss") is not None:
        shape = (2, len(spec.heads)) if len(spec.heads) > 1 else (2,)
        found["loss"] = _digest(loss, jax.ShapeDtypeStruct(shape, jnp.float32))
    if own.get("transformation") is not None:
        found["optimizer"] = _digest(update, key)
    if type(spec.model) not in models.BUILT_IN.values():
        found["model"] = _digest(model, key)
    return {name: {_LIBRARIES: digest} for name, digest in found.items()}


def differences(stored: Digests | None, given: Digests) -> Iterator[str]:
    if stored is None:
        return
    for name in sorted(stored.keys() | given.keys()):
        if name not in stored or name not in given:
            yield f"the {name} was {'your own' if name in stored else 'built in'}, and now isn't"
        elif _LIBRARIES not in stored[name]:
            warn(f"your {name} was traced by {min(stored[name])}, so it can't be compared.")
        elif stored[name] != given[name]:
            yield f"your {name} computes something else"


def _digest(function: Callable[[Any], Any], argument: Any) -> str:
    program = jax.jit(function).trace(argument).lower(lowering_platforms=("cpu",))
    return hashlib.sha256(program.as_text().encode()).hexdigest()


def _features(spec: Spec) -> Features:
    """With each field in a group of its own, since the usual groups depend on the mesh."""

    lengths = {sequence.name: sequence.length for sequence in spec.sequences}

    def apart(vectors: Vectors) -> Vectors:
        groups = tuple(
            jnp.ones((2, lengths.get(name, 1), vectors.groups[at].shape[2]))
            for name, (at, _) in zip(vectors.names, vectors.places, strict=True)
        )
        return Vectors(groups, vectors.names, tuple((at, 0) for at in range(len(groups))))

    like = jax.eval_shape(lambda: forward.blank_features(spec))
    return Features(
        jnp.ones(like.dense.shape),
        jnp.ones(2, bool),
        apart(like._vectors),
        like._first_order and apart(like._first_order),
        {name: jnp.ones((2, length), bool) for name, length in lengths.items()},
        labels=like.labels,
    )
