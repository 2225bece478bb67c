"""Sparse optimizers. Each changes only the rows that a batch touched, once, from their summed
gradient, unless it is set to `update` all of them. All state starts at zero."""

from typing import Annotated, ClassVar, Literal, NamedTuple, Self

import jax.numpy as jnp
import pydantic
from jaxtyping import Array, Bool, Float, Int32
from pydantic import Field, NonNegativeFloat, PositiveFloat

from jctr._util.settings import Settings
from jctr.kernels.row_update import Fused, Rule
from jctr.precision import rounding

Rows = Float[Array, "rows dim"]
Decay = Annotated[float, Field(ge=0, lt=1)]
Convention = Literal["standard", "hugectr"]

DECAYED_AT = "decayed_at"
"""The last array of a table that decays. It has a step for each weight, and not for each row, as
the kernel's programs share a row's columns among them."""
_SPARED_EPOCHS = 0.02
"""A row that is read again this soon loses nothing. Frequent ids have no need of decay, and their
steps become too short to make up for it."""


class Decaying(NamedTuple):
    speed: Float[Array, ""]
    """In factors of e an epoch."""
    epochs: Float[Array, ""]
    """The share of an epoch that a step is."""


_STATE = {
    "sgd": (),
    "momentum": ("velocity",),
    "nesterov": ("velocity",),
    "adagrad": ("squares",),
    "rowwise_adagrad": ("squares",),
    "adam": ("mean", "squares"),
    "ftrl": ("linear", "squares"),
}


class SparseOptimizer(Settings):
    """A table's optimizer. Each reads only the settings in its formula."""

    shorthand: ClassVar = "name"

    name: Literal["sgd", "momentum", "nesterov", "adagrad", "rowwise_adagrad", "adam", "ftrl"] = (
        "adagrad"
    )
    """The rule by which a row is updated."""
    learning_rate: NonNegativeFloat | None = None
    """None is 0.001 for Adam, 0.1 for Adagrad on embeddings, and otherwise 0.02."""
    clip_norm: PositiveFloat | None = None
    """The longest that one row's summed gradient may be."""
    momentum: Decay = 0.9
    """For `momentum` and `nesterov`."""
    initial_accumulator: NonNegativeFloat | None = None
    """None is 1e-4 for Adagrad on embeddings, and otherwise 1e-6."""
    beta1: Decay = 0.9
    """The decay of Adam's mean."""
    beta2: Decay = 0.999
    """The decay of Adam's squares."""
    epsilon: PositiveFloat = 1e-8
    """It is added to the root of the squares."""
    l1: NonNegativeFloat = 0.0
    """For FTRL."""
    convention: Convention = "standard"
    """`hugectr` adds Adam's epsilon to the second moment's root before its bias is corrected."""
    update: Literal["touched", "all", "lazy"] = "touched"
    """`all` lets momentum move every row at every step, at the cost of a pass over the table.
    With `lazy`, Adam's rows make up for the steps that they missed when they are next touched."""

    @pydantic.model_validator(mode="after")
    def _can_update(self) -> Self:
        able = {"all": ("momentum", "nesterov", "adam"), "lazy": ("adam",)}.get(self.update)
        if able and self.name not in able:
            raise ValueError(f"`update: {self.update}` is for {', '.join(able)}. Remove it.")
        return self

    @property
    def can_decay(self) -> bool:
        """FTRL works its weights out anew, and `update` has steps of its own for unread rows."""
        return self.name != "ftrl" and self.update == "touched"

    @property
    def rate(self) -> float:
        if self.learning_rate is not None:
            return self.learning_rate
        return 0.001 if self.name == "adam" else 0.02

    @property
    def start(self) -> float:
        return 1e-6 if self.initial_accumulator is None else self.initial_accumulator

    def with_defaults(
        self, accumulator_scale: float, step_scale: float, *, for_vectors: bool
    ) -> Self:
        """Adagrad's. Products of vectors start near zero, and need longer steps than a linear term
        does. Their larger accumulator keeps rare ids from taking those.

        `step_scale` shortens the steps of frequent ids, and leaves a rare id's as they are.
        """
        rate, start = (0.1, 1e-4) if for_vectors else (self.rate, self.start)
        if self.learning_rate is None and self.initial_accumulator is None:
            rate, start = rate * step_scale, start * step_scale**2
        defaults = {"learning_rate": rate, "initial_accumulator": start * accumulator_scale}
        unset = {key: value for key, value in defaults.items() if getattr(self, key) is None}
        return self.model_copy(update=unset) if self.name == "adagrad" else self

    def widths(self, dim: int) -> dict[str, int]:
        """The arrays that a table of width `dim` holds, and their widths. Weights come first."""
        width = 1 if self.name == "rowwise_adagrad" else dim
        lazy = {"last_step": 1} if self.update == "lazy" else {}
        return {"weights": dim} | dict.fromkeys(_STATE[self.name], width) | lazy


def rule(
    config: SparseOptimizer,
    l2: float,
    step: Int32[Array, ""],
    scale: Float[Array, ""],
    decay: Decaying | None = None,
) -> Rule:
    """The update of step `step`, counted from 1, with the learning rate multiplied by `scale`."""
    rate, epsilon = _rate_and_epsilon(config, step, scale)

    def formula(gradient: Rows, weights: Rows, *state: Rows) -> tuple[Rows, ...]:
        if config.clip_norm is not None:
            norm = jnp.linalg.norm(gradient, axis=1, keepdims=True)
            gradient *= config.clip_norm / jnp.maximum(norm, config.clip_norm)
        if config.name == "ftrl":
            return _ftrl(config, l2, rate, gradient, weights, *state)
        gradient += l2 * weights
        if config.update == "lazy":
            change, *new_state = _lazy_adam(config, step, scale, gradient, *state)
        elif config.update == "all":
            change, *new_state = _before_sweep(config, rate, gradient, *state)
        else:
            change, *new_state = _descent(config, rate, epsilon, gradient, *state)
        return weights - change, *new_state

    own = {
        "sgd": [],
        "adagrad": [config.start, epsilon],
        "adam": [1 - config.beta1, 1 - config.beta2, epsilon],
    }.get(config.name)
    fusable = own is not None and config.clip_norm is None and config.update == "touched"
    fused = Fused(config.name, [l2, rate, *own]) if fusable else None  # type: ignore[misc]
    if decay is None:
        return Rule(formula, fused, step)
    now, speed = step.astype(jnp.float32), decay.speed * decay.epochs
    spared = now - jnp.maximum(_SPARED_EPOCHS / decay.epochs, 1)

    def decaying(gradient: Rows, weights: Rows, *state: Rows) -> tuple[Rows, ...]:
        """A row pays for the steps since it was last read, so no other row need be touched
        (as in AdamAR, arXiv:2511.06374)."""
        missed = jnp.where(state[-1] > 0, jnp.maximum(spared - state[-1], 0), 0)
        new = formula(gradient, weights * jnp.exp(-speed * missed), *state[:-1])
        return *new, jnp.full_like(weights, now)

    return Rule(decaying, fused and fused._replace(decay=(speed, spared, now)), step)


def sweep(
    config: SparseOptimizer,
    step: Int32[Array, ""],
    scale: Float[Array, ""],
    skipped: Bool[Array, ""],
    weights: Rows,
    *state: Rows,
) -> tuple[Rows, ...]:
    """The second half of `update: all`, in which every row moves and its moments decay.

    Moments are stored already decayed for the next step, so that one pass is enough.
    """
    if config.name == "adam":
        rate, epsilon = _rate_and_epsilon(config, step, scale)
        change, decays = (
            rate * state[0] / (jnp.sqrt(state[1]) + epsilon),
            [config.beta1, config.beta2],
        )
    else:
        change = state[0] * (config.momentum if config.name == "nesterov" else 1)
        decays = [config.momentum]
    decayed = (x * jnp.where(skipped, 1, decay) for x, decay in zip(state, decays, strict=True))
    return rounding.stored(weights - jnp.where(skipped, 0, change), weights.dtype, step), *decayed


def _before_sweep(
    config: SparseOptimizer, rate: Array, gradient: Rows, *state: Rows
) -> tuple[Rows, ...]:
    if config.name == "adam":
        mean, squares = state
        fresh = (1 - config.beta1) * gradient, (1 - config.beta2) * gradient**2
        return jnp.zeros_like(gradient), mean + fresh[0], squares + fresh[1]
    return rate * gradient * (config.name == "nesterov"), state[0] + rate * gradient


def _lazy_adam(
    config: SparseOptimizer, step: Array, scale: Array, gradient: Rows, *state: Rows
) -> tuple[Rows, ...]:
    """HugeCTR's LazyGlobal: the move that the old moments owe, and then the new moments."""
    mean, squares, last = *state[:2], jnp.maximum(state[2], 1)
    rate, epsilon = _rate_and_epsilon(config, last, scale)
    missed = step - last
    owed = (1 - config.beta1**missed) / (1 - config.beta1)
    return (
        rate * owed * mean / (jnp.sqrt(squares) + epsilon),
        config.beta1**missed * mean + (1 - config.beta1) * gradient,
        config.beta2**missed * squares + (1 - config.beta2) * gradient**2,
        jnp.full_like(last, step),
    )


def _rate_and_epsilon(config: SparseOptimizer, step: Array, scale: Array) -> tuple[Array, Array]:
    """For Adam, both bias corrections are folded into these."""
    rate, epsilon = config.rate * scale, jnp.float32(config.epsilon)
    if config.name != "adam":
        return rate, epsilon
    root = jnp.sqrt(one_minus_power(config.beta2, step))
    corrected = epsilon if config.convention == "hugectr" else epsilon * root
    return rate * root / one_minus_power(config.beta1, step), corrected


def one_minus_power(beta: float, step: Int32[Array, ""]) -> Float[Array, ""]:
    """1 - beta ** step, without the cancellation that float32 would suffer at beta = 0.999."""
    return -jnp.expm1(step * jnp.log1p(jnp.float32(beta - 1)))


def _descent(
    config: SparseOptimizer, rate: Array, epsilon: Array, gradient: Rows, *state: Rows
) -> tuple[Rows, ...]:
    """What to subtract from the weights, and the new state."""
    match config.name:
        case "momentum":
            velocity = config.momentum * state[0] + rate * gradient
            return velocity, velocity
        case "nesterov":
            velocity = config.momentum * state[0] + rate * gradient
            return config.momentum * velocity + rate * gradient, velocity
        case "adagrad" | "rowwise_adagrad":
            fresh = gradient**2
            squares = state[0] + (
                fresh if config.name == "adagrad" else fresh.mean(1, keepdims=True)
            )
            root = jnp.sqrt(squares + config.start)
            return rate * gradient / (root + epsilon), squares
        case "adam":
            mean = state[0] + (1 - config.beta1) * (gradient - state[0])
            squares = state[1] + (1 - config.beta2) * (gradient**2 - state[1])
            return rate * mean / (jnp.sqrt(squares) + epsilon), mean, squares
        case _:
            return (rate * gradient,)


def _ftrl(
    config: SparseOptimizer, l2: float, rate: Array, gradient: Rows, weights: Rows, *state: Rows
) -> tuple[Rows, ...]:
    """FTRL-Proximal (McMahan et al., 2013).

    `linear` is the paper's z times the rate. That is the same at a constant rate, and it keeps a
    schedule from rescaling the weights. A row's first value counts as its starting point.
    """
    linear, squares = state
    old, new = (jnp.sqrt(n + config.start) for n in (squares, squares + gradient**2))
    linear = jnp.where(squares == 0, -old * weights, linear)
    linear += rate * gradient - (new - old) * weights
    shrunk = jnp.sign(linear) * jnp.maximum(jnp.abs(linear) - rate * config.l1, 0)
    curvature = new + rate * l2
    return jnp.where(curvature > 0, -shrunk / curvature, weights), linear, squares + gradient**2
