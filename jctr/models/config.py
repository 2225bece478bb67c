"""Names a model and its options, and builds it."""

import dataclasses
import importlib
import sys
from typing import Any, ClassVar

import flax.linen as nn
import pydantic

from jctr._util.settings import Settings, frozen
from jctr.errors import Error, show, suggest
from jctr.models import BY_NAME
from jctr.models.graph.model import Graph

BUILT_IN: dict[str, type[nn.Module]] = {**BY_NAME, "graph": Graph}
_AS_POOLING = {
    **dict.fromkeys(("din", "dsin", "sim", "dmr"), "attention"),
    **dict.fromkeys(("bst", "sasrec", "bert4rec"), "transformer"),
    **dict.fromkeys(("dien", "gru4rec"), "gru"),
    "caser": "conv",
}
"""Models that are known for how they read a history, and the pooling that is nearest to each."""


class ModelConfig(Settings):
    """A built-in name or `package.module:Class`. Every other key is a field of that class."""

    model_config = pydantic.ConfigDict(extra="allow")
    shorthand: ClassVar = "name"

    name: str = "deepfm"
    """The architecture."""

    @pydantic.field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        if pooling := _AS_POOLING.get(name.lower()):
            candidate = ", candidate: item" if pooling in ("attention", "transformer") else ""
            raise ValueError(
                f"there is no model {name!r}: in jctr, a history is read by its column's pooling, "
                f"under any model. The nearest to it is `pooling: {pooling}`, as in "
                f"features.categorical: [item, {{name: history, pooling: {pooling}{candidate}}}]."
            )
        if name not in BUILT_IN and ":" not in name:
            raise ValueError(
                f"there is no model {name!r}. {suggest(name, BUILT_IN)} "
                "Name your own as package.module:Class."
            )
        return name


def build(config: ModelConfig) -> nn.Module:
    """The module that `config` describes."""
    model_class = BUILT_IN.get(config.name) or _import(config.name)
    known, options = _options(model_class), {}
    for key, value in (config.model_extra or {}).items():
        if key not in known:
            raise Error(f"model: {config.name} has no option {key!r}. {suggest(key, known)}")
        options[key] = (
            _checked(model_class, key, value) if config.name in BUILT_IN else frozen(value)
        )
    try:
        return model_class(**options)
    except TypeError as error:
        raise Error(
            f"model: {config.name} can't be built: {error}. Give that under `model`."
        ) from None


def describe(model: nn.Module) -> ModelConfig:
    """The config of a module, with each of its options that a YAML file can hold."""
    model_class = type(model)
    names = {built_in: name for name, built_in in BUILT_IN.items()}
    name = names.get(model_class, f"{model_class.__module__}:{model_class.__qualname__}")
    options = {key: _dumped(getattr(model, key)) for key in _options(model_class)}
    return ModelConfig(name=name, **{key: value for key, value in options.items() if _plain(value)})


def _options(model_class: type[nn.Module]) -> list[str]:
    fields = dataclasses.fields(model_class)
    return [field.name for field in fields if field.name not in ("name", "parent")]


def _dumped(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_dumped, value))
    return value.model_dump(mode="json") if isinstance(value, Settings) else value


def _plain(value: Any) -> bool:
    if type(value) is dict:
        return all(isinstance(key, str) and _plain(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_plain, value))
    return value is None or isinstance(value, bool | int | float | str)


def _checked(model_class: type[nn.Module], key: str, value: Any) -> Any:
    owner = next(base for base in model_class.__mro__ if key in base.__annotations__)
    try:
        return pydantic.TypeAdapter(owner.__annotations__[key]).validate_python(value)
    except pydantic.ValidationError as error:
        raise Error(f"model.{key}: {error.errors()[0]['msg']}, not {show(value)}.") from None


def _import(path: str) -> type[nn.Module]:
    module, _, name = path.partition(":")
    if "" not in sys.path:
        sys.path.append("")  # `python -m` looks in the working directory, and so should `jctr`
    try:
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise Error(
            f"model.name: {path} can't be imported ({error}). Put its module on Python's path, "
            "or in Python pass the module itself as model=."
        ) from None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise Error(f"model.name: {path} is not a flax.linen.Module class. Name one that is.")
    return found
