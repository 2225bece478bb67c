"""The optimizer of the dense weights: any of Optax's, by name."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import optax
import pydantic
from pydantic import Field, NonNegativeFloat, PositiveFloat

from jctr._util.settings import Settings
from jctr.embedding.optimizers import Convention, one_minus_power
from jctr.errors import Error, suggest
from jctr.training.schedule import Schedule


class OptimizerConfig(Settings):
    """An Optax optimizer. A key that isn't listed here is an argument of that optimizer."""

    model_config = pydantic.ConfigDict(extra="allow")
    shorthand: ClassVar = "name"

    name: str = "adam"
    """Such as `adam`, `adamw`, `adagrad` or `sgd`."""
    learning_rate: NonNegativeFloat = 0.001
    """That of the dense weights."""
    schedule: Schedule | None = None
    """A factor on this rate, and on every table's."""
    weight_decay: NonNegativeFloat | None = None
    """Passed on if the optimizer has that argument. If not, matrices decay as under AdamW."""
    clip_norm: PositiveFloat | None = None
    """The longest that the gradient of all dense weights together may be."""
    average: float = Field(default=0.99, ge=0, lt=1)
    """The decay of the moving average of the weights, which is what scores. 0 turns it off."""
    convention: Convention = "standard"
    """`hugectr` adds Adam's epsilon before the bias correction, and lets a schedule scale the
    gradients that enter momentum, not the steps that leave it."""

    @property
    def schedules_gradients(self) -> bool:
        return self.convention == "hugectr" and self.name in ("momentum", "nesterov")

    @pydantic.model_validator(mode="after")
    def _exists(self) -> Self:
        if self.name not in _factories():
            raise ValueError(
                f"there is no optimizer {self.name!r}. {suggest(self.name, _factories())}"
            )
        known = [*type(self).model_fields, *_arguments(self.name)]
        for key in self.model_extra or {}:
            if key not in known:
                raise ValueError(f"unknown key {key!r} for {self.name}. {suggest(key, known)}")
        return self


def build(config: OptimizerConfig, given: optax.GradientTransformation | None = None) -> Any:
    """The transformation that `config` describes, around `given` if the user brought their own."""
    decay = config.weight_decay
    if given is None:
        options = dict(config.model_extra or {})
        if decay is not None and "weight_decay" in _arguments(config.name):
            options["weight_decay"], decay = decay, None
        uncorrected = config.convention == "hugectr" and config.name == "adam"
        factory = _uncorrected_adam if uncorrected else _factories()[config.name]
        given = factory(learning_rate=config.learning_rate, **options)
    clip = optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity()
    shrink = optax.identity()
    if decay:
        shrink = optax.add_decayed_weights(-config.learning_rate * decay, mask=_matrices)
    return optax.chain(clip, _with_plain_keys(given), shrink)


def check(config: OptimizerConfig, given: optax.GradientTransformation | None, params: Any) -> None:
    """Refuses an optimizer that needs more than a batch's gradient and its loss."""
    name = "the optimizer that you passed" if given else f"the optimizer {config.name}"
    try:
        state = jax.eval_shape((built := build(config, given)).init, params)
        if _part(state, optax.contrib.DifferentiallyPrivateAggregateState):
            raise TypeError("it needs the gradient of each row")
        jax.eval_shape(functools.partial(built.update, value=0.0), params, state, params)
    except (TypeError, ValueError) as error:
        raise Error(
            f"jctr can't use {name}: {str(error).rstrip('.')}. An optimizer is given the weights, "
            "a batch's gradient and its loss, and no more. Mend its options, or choose another."
        ) from None
    if _part(state, optax.contrib.ScheduleFreeState) and not config.average:
        raise Error(f"With {name}, it is an average that scores. Leave out optimizer.average=0.")


def own_average(state: Any, params: Any) -> Any:
    """The weights to score with, if the optimizer keeps them itself, or else None."""
    found = _part(state, optax.contrib.ScheduleFreeState)
    return found and optax.contrib.schedule_free_eval_params(found, params)


def _part(state: Any, kind: type) -> Any:
    parts = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, kind))
    return next((part for part in parts if isinstance(part, kind)), None)


def _with_plain_keys(inner: optax.GradientTransformation) -> Any:
    """Holds any random keys of a state as their bits, which a checkpoint can store."""
    inner = optax.with_extra_args_support(inner)

    def is_key(array: Any) -> bool:
        return hasattr(array, "dtype") and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)

    def plain(state: Any) -> Any:
        return jax.tree.map(lambda a: jax.random.key_data(a) if is_key(a) else a, state)

    def update(gradient: Any, state: Any, params: Any = None, **extra: Any) -> Any:
        like = jax.eval_shape(inner.init, params)
        state = jax.tree.map(
            lambda a, b: jax.random.wrap_key_data(a) if is_key(b) else a, state, like
        )
        changes, state = inner.update(gradient, state, params, **extra)
        return changes, plain(state)

    return optax.GradientTransformationExtraArgs(lambda params: plain(inner.init(params)), update)


def _uncorrected_adam(b2: float = 0.999, eps: float = 1e-8, **options: Any) -> Any:
    def epsilon(count: jax.Array) -> jax.Array:
        return eps * one_minus_power(b2, count + 1) ** -0.5

    adam = functools.partial(optax.adam, b2=b2, **options)
    return optax.inject_hyperparams(lambda eps: adam(eps=eps))(eps=epsilon)


def _matrices(params: Any) -> Any:
    return jax.tree.map(lambda weights: weights.ndim > 1, params)


def _arguments(name: str) -> list[str]:
    return list(inspect.signature(_factories()[name]).parameters)


@functools.cache
def _factories() -> dict[str, Callable[..., optax.GradientTransformation]]:
    found = {
        name: function
        for module in (optax.contrib, optax)
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if "learning_rate" in inspect.signature(function).parameters
        and not name.startswith(("scale_by", "_"))
    }
    return found | {
        "momentum": functools.partial(optax.sgd, momentum=0.9),
        "nesterov": functools.partial(optax.sgd, momentum=0.9, nesterov=True),
    }
