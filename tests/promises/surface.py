"""Lists what programs may rely on, a line each. As a script, it rewrites surface.txt."""

import dataclasses
import enum
import inspect
import typing
from pathlib import Path

import pydantic
import typer.main

import jctr
from jctr import cli
from jctr.models.config import BUILT_IN

PINNED = Path(__file__).with_name("surface.txt")


def lines():
    models = (key for name, model in BUILT_IN.items() for key in _options(name, model))
    commands = _commands("jctr", typer.main.get_command(cli._app))
    return sorted({*_names(jctr), *commands, *_keys(jctr.Config, "config "), *models})


def _names(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            yield from _names(value)
        elif inspect.isclass(value):
            yield path
            yield from _members(path, value)
        else:
            yield path + _signature(value)


def _members(path, cls):
    if issubclass(cls, enum.Enum):
        yield from (f"{path}.{member.name} = {member.value!r}" for member in cls)
        return
    for base in (base for base in cls.__mro__ if base.__module__.startswith("jctr")):
        for name in {*vars(base), *inspect.get_annotations(base)} - _INHERITED:
            value = inspect.getattr_static(cls, name, None)
            if name == "__init__" and not dataclasses.is_dataclass(cls):
                yield path + _signature(value)
            elif not name.startswith(("_", "model_")):
                yield f"{path}.{name}{_signature(getattr(value, '__func__', value))}"


_INHERITED = {"name", "parent", "scope", "replace", "shorthand"}  # what Flax and Settings add


def _signature(value):
    if not callable(value) or inspect.isclass(value):
        return ""
    parameters = inspect.signature(value).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def _commands(path, command):
    arguments = [p.name.upper() for p in command.params if p.param_type_name == "argument"]
    yield " ".join(["command", path, *arguments])
    for option in (p for p in command.params if p.param_type_name == "option"):
        yield from (f"command {path} {flag}" for flag in (*option.opts, *option.secondary_opts))
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {name}", inner)


def _keys(annotation, path):
    """Each key under a setting, and each word that one may be."""
    if typing.get_origin(annotation) is typing.Literal:
        yield from (f"{path.rstrip('.')}: {word}" for word in typing.get_args(annotation))
    elif typing.get_origin(annotation):
        for inner in typing.get_args(annotation):
            yield from _keys(inner, path)
    elif inspect.isclass(annotation) and issubclass(annotation, pydantic.BaseModel):
        for key, field in annotation.model_fields.items():
            yield path + key
            yield from _keys(field.annotation, f"{path}{key}.")


def _options(name, model):
    for field in (f for f in dataclasses.fields(model) if f.name not in _INHERITED):
        yield f"model {name}.{field.name}"
        yield from _keys(field.type, f"model {name}.{field.name}.")


if __name__ == "__main__":
    PINNED.write_text("\n".join(lines()) + "\n", encoding="utf-8")
