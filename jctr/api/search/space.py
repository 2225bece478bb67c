"""The settings that a search tries."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jctr.config import Config
from jctr.errors import Error, show
from jctr.models import BY_NAME

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

Space = Mapping[str, Any]
"""By key of the config: a list of values, or a pair of the lowest and the highest."""

_FIXED = (
    *("data", "features", "mesh", "output", "overwrite", "ensemble", "train.monitor"),
    *("train.warm_start", "embedding.ids", "embedding.min_count", "embedding.rows"),
    "embedding.first_id",
)


def usual(config: Config, *, own_optimizer: bool, own_model: bool) -> Space:
    """Around what the config says."""
    rate, scale = config.optimizer.learning_rate, float(config.embedding.rate_scale)
    found: dict[str, Any] = {
        "embedding.rate_scale": (scale / 4, scale * 3),
        "embedding.decay": (0.0, max(2 * float(config.embedding.decay), 1)),
    }
    if rate and not own_optimizer:
        found["optimizer.learning_rate"] = rate / 3, rate * 5
    if config.model.name in BY_NAME and not own_model:
        found["model.dropout"] = [0.0, 0.2]
    return found


def distributions(space: Space) -> "dict[str, BaseDistribution]":
    """A list is tried by its places, since its values may be lists too."""
    from optuna import distributions as kinds

    found: dict[str, BaseDistribution] = {}
    for key, given in space.items():
        for fixed in _FIXED:
            if f"{key}.".startswith(f"{fixed}.") or fixed.startswith(f"{key}."):
                raise Error(
                    f"All trials share `{fixed}`, so `{key}` can't be searched. Put it in "
                    "overrides=, or search other keys."
                )
        if isinstance(given, list) and given:
            found[key] = kinds.CategoricalDistribution(range(len(given)))
        elif _is_range(given):
            low, high = given
            whole = type(low) is type(high) is int
            kind: Any = kinds.IntDistribution if whole else kinds.FloatDistribution
            found[key] = kind(low, high, log=low > 0)
        else:
            raise Error(
                f"The space of {key} is {show(given)}. Give a list of values, or a tuple of the "
                "lowest and the highest."
            )
    return found


def settings(space: Space, drawn: Mapping[str, Any]) -> dict[str, Any]:
    return {key: space[key][x] if isinstance(space[key], list) else x for key, x in drawn.items()}


def start(space: Space, config: Config) -> dict[str, Any]:
    """What to draw for the config's own values, as far as the space has them."""
    found: dict[str, Any] = {}
    for key, given in space.items():
        value: Any = config.model_dump(mode="json")
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if isinstance(given, list):
            if value in given:
                found[key] = given.index(value)
        elif isinstance(value, int | float) and given[0] <= value <= given[1]:
            found[key] = value
    return found


def _is_range(given: Any) -> bool:
    numbers = isinstance(given, tuple) and all(isinstance(each, int | float) for each in given)
    return numbers and len(given) == 2 and given[0] <= given[1]
