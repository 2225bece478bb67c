"""What each layer of a model really runs as."""

import functools

import jax

from jctr.errors import Error, show
from jctr.precision import rewrite
from jctr.precision.rewrite import Arithmetic
from jctr.training import forward
from jctr.training.state import Spec


def by_layer(spec: Spec) -> list[Arithmetic]:
    """Each layer that multiplies, in order, with its arithmetic on the devices of `spec`."""

    found: list[Arithmetic] = []

    def describe() -> None:
        features = forward.blank_features(spec)
        variables = spec.network.init(jax.random.key(0), features, train=False)
        run = functools.partial(spec.network.apply, variables, features, train=False)
        found.extend(rewrite.describe(spec.precision, spec.capability, run))

    jax.eval_shape(describe)  # so that no weights are made
    return found


def check_layers(spec: Spec) -> None:
    """Refuses a policy that names a layer the model lacks."""
    if not spec.precision.layers:
        return
    paths = [found.path.split("/") for found in by_layer(spec) if found.path]
    known = dict.fromkeys("/".join(path[: n + 1]) for path in paths for n in range(len(path)))
    for name in spec.precision.layers:
        if name not in known:
            raise Error(
                f"precision.layers: {type(spec.model).__name__} has no layer {show(name)} that "
                f"multiplies. Choose from {', '.join(known) or 'none: set a level by kind'}."
            )
