"""Learning-rate schedules, as a factor on the rate of the dense weights and of every table."""

from typing import Literal, Self

import jax.numpy as jnp
import pydantic
from jaxtyping import Array, Float, Int32
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from jctr._util.settings import Settings


class Plateau(Settings):
    """Multiplies the rate by `factor` after every `patience` evaluations without a better score."""

    factor: float = Field(default=0.3, gt=0, lt=1)
    """By which the rate falls each time."""
    patience: PositiveInt = 1
    """How many evaluations it waits."""


class Schedule(Settings):
    """A linear warm-up, a constant rate, then a decay to `end_factor` times the rate."""

    warmup_steps: NonNegativeInt = 0
    """Those over which the rate rises from 0."""
    decay: Literal["linear", "cosine", "polynomial", "exponential"] | None = None
    """Its shape. It needs `decay_steps`."""
    decay_start: NonNegativeInt | None = None
    """None starts where the warm-up ends."""
    decay_steps: PositiveInt | None = None
    """How many it takes."""
    power: PositiveFloat = 2.0
    """That of a `polynomial` decay."""
    end_factor: float = Field(default=0.0, ge=0, le=1)
    """The factor once the decay is over."""
    floor: NonNegativeFloat = 0.0
    """The factor below which a decay doesn't go."""
    plateau: Plateau | None = None

    @pydantic.model_validator(mode="after")
    def _decay_is_whole(self) -> Self:
        if (self.decay is None) != (self.decay_steps is None):
            raise ValueError("give both `decay` and `decay_steps`, or neither.")
        if self.decay == "exponential" and self.end_factor == 0:
            raise ValueError("an exponential decay never reaches 0. Give an `end_factor`.")
        return self


def factor(schedule: Schedule | None, step: Int32[Array, ""]) -> Float[Array, ""]:
    """The factor at `step`, counted from 1."""
    if schedule is None:
        return jnp.float32(1)
    warmed = jnp.minimum(step.astype(jnp.float32) / max(schedule.warmup_steps, 1), 1)
    if schedule.decay_steps is None:
        return warmed
    start = schedule.warmup_steps if schedule.decay_start is None else schedule.decay_start
    done = jnp.clip((step - start).astype(jnp.float32) / schedule.decay_steps, 0, 1)
    decayed = jnp.maximum(_decayed(schedule, done), schedule.floor)
    return jnp.where(step > max(start, schedule.warmup_steps), decayed, warmed)


def _decayed(schedule: Schedule, done: Float[Array, ""]) -> Float[Array, ""]:
    match schedule.decay:
        case "exponential":
            return schedule.end_factor**done
        case "cosine":
            left = (1 + jnp.cos(jnp.pi * done)) / 2
        case _:
            left = (1 - done) ** (schedule.power if schedule.decay == "polynomial" else 1)
    return schedule.end_factor + (1 - schedule.end_factor) * left
