"""The base class of every config section."""

from typing import Annotated, Any, ClassVar, TypeVar

import pydantic

from jctr.errors import suggest

T = TypeVar("T")


class Settings(pydantic.BaseModel):
    """Frozen, hashable settings that refuse a key they don't know."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    shorthand: ClassVar[str | None] = None
    """The key that a bare value stands for, as `price` does for `{name: price}`."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _expand_and_check_keys(cls, given: Any) -> Any:
        if cls.shorthand and not isinstance(given, dict | Settings):
            return {cls.shorthand: given}
        if isinstance(given, dict) and cls.model_config["extra"] == "forbid":
            for key in given:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key {key!r}. {suggest(str(key), cls.model_fields)}")
        return given

    def __hash__(self) -> int:
        return hash(frozen(dict(self)))


def frozen(value: Any) -> Any:
    """`value` with its lists and dicts turned into tuples, so that it can be hashed."""
    if isinstance(value, dict):
        return tuple(sorted((key, frozen(item)) for key, item in value.items()))
    if isinstance(value, list | tuple):
        return tuple(map(frozen, value))
    return value


def _listed(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


Several = Annotated[tuple[T, ...], pydantic.BeforeValidator(_listed)]
"""A list, of which a single item may be given bare."""
