"""The reference of every config key, made from the schema and its docstrings."""

import dataclasses
import functools
import inspect
import json
import re
import types
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import griffe
import pydantic
from markdown.extensions.toc import slugify

from jctr.config import TABLE_KEYS, Config, Overriding
from jctr.models.config import BUILT_IN

ROOT = Path(__file__).parents[1]

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "text", type(None): "`null`"}
_BOUNDS = {"gt": "> {}", "ge": "≥ {}", "lt": "< {}", "le": "≤ {}"}

Sections = dict[type[pydantic.BaseModel], str]
"""Each class of settings, and the first place where a config has one."""


def reference() -> str:
    """A table of keys for each section of the config, and for each built-in model."""
    sections: Sections = {}
    _collect(Config, "", sections)
    parts = [_section(settings, sections) for settings in sections]
    for name, model in BUILT_IN.items():
        known = len(sections)
        for option in _options(model):
            _collect(option.type, f"model.{option.name}", sections)
        parts.append(_model(name, model, sections))
        parts += [_section(settings, sections) for settings in list(sections)[known:]]
    return "\n\n".join(parts)


def _collect(annotation: Any, path: str, sections: Sections) -> None:
    if _is_settings(annotation) and annotation not in sections:
        sections[annotation] = path
        for key, field in _own_fields(annotation).items():
            _collect(field.annotation, f"{path}.{key}".lstrip("."), sections)
    choices = list(filter(_is_settings, typing.get_args(annotation)))
    for inner in typing.get_args(annotation):
        one_of_several = len(choices) > 1 and inner in choices
        _collect(inner, f"{path}: {inner.__name__}" if one_of_several else path, sections)


def _is_settings(annotation: Any) -> bool:
    return inspect.isclass(annotation) and issubclass(annotation, pydantic.BaseModel)


def _own_fields(settings: type[pydantic.BaseModel]) -> dict[str, pydantic.fields.FieldInfo]:
    """Its keys, without those for which a column falls back on `embedding`."""
    inherited = TABLE_KEYS if issubclass(settings, Overriding) else ()
    return {key: field for key, field in settings.model_fields.items() if key not in inherited}


def _section(settings: type[pydantic.BaseModel], sections: Sections) -> str:
    path, own = sections[settings], _own_fields(settings)
    notes = [_summary(settings)] if path else []
    if shorthand := getattr(settings, "shorthand", None):
        notes.append(f"A bare value stands for `{shorthand}`.")
    if inherited := [f"`{key}`" for key in settings.model_fields if key not in own]:
        notes.append(f"It can also override these keys of `embedding`: {', '.join(inherited)}.")
    rows = (
        (key, _type(field.annotation, field.metadata, sections), _default(field))
        for key, field in own.items()
    )
    heading = f"`{path}`" if path else "Top level"
    return f"## {heading}\n\n{' '.join(notes)}\n\n{_table(settings, rows)}"


def _options(model: type) -> list[dataclasses.Field]:
    return [field for field in dataclasses.fields(model) if field.name not in ("name", "parent")]


def _model(name: str, model: type, sections: Sections) -> str:
    rows = (
        (field.name, _type(field.type, (), sections), _value(field.default))
        for field in _options(model)
    )
    return f"## `model: {name}`\n\n{_summary(model)}\n\n{_table(model, rows)}"


def _table(owner: type, rows: Iterable[tuple[str, str, str]]) -> str:
    lines = (
        f"| `{key}` | {kind} | {default} | {_meaning(owner, key)} |" for key, kind, default in rows
    )
    return "\n".join(["| Key | Type | Default | Meaning |", "|---|---|---|---|", *lines])


def _type(annotation: Any, metadata: Sequence[Any], sections: Sections) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        nested = (inner for item in arguments[1:] for inner in getattr(item, "metadata", [item]))
        return _type(arguments[0], [*metadata, *nested], sections)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(_type(option, metadata, sections) for option in arguments)
    if origin is Literal:
        return ", ".join(map(_value, arguments))
    if origin in (tuple, list):
        return f"list of {_type(arguments[0], (), sections)}"
    if origin in (dict, Mapping):
        return f"map from {' to '.join(_type(side, (), sections) for side in arguments)}"
    if annotation in sections:
        path = sections[annotation]
        return f"[`{path.rpartition(' ')[2]}`](#{slugify(path, '-')})"
    bounds = [
        text.format(f"{getattr(item, bound):,}")
        for item in metadata
        for bound, text in _BOUNDS.items()
        if annotation in (int, float) and hasattr(item, bound)
    ]
    name = _TYPES.get(annotation) or f"`{getattr(annotation, '__name__', annotation)}`"
    return f"{name} {' and '.join(bounds)}".rstrip()


def _default(field: pydantic.fields.FieldInfo) -> str:
    default = (
        dataclasses.MISSING if field.is_required() else field.get_default(call_default_factory=True)
    )
    if isinstance(default, pydantic.BaseModel):
        default = default.model_dump(mode="json", exclude_defaults=True)
    return _value(default)


def _value(value: Any) -> str:
    if value is dataclasses.MISSING:
        return "required"
    return f"`{value if isinstance(value, str) else json.dumps(value, default=str)}`"


def _summary(owner: type) -> str:
    """The first paragraph of the class's docstring, or of the nearest base's."""
    texts = (source.docstring.value for source in _sources(owner) if source.docstring)
    return _inline(next(texts, "").partition("\n\n")[0])


def _meaning(owner: type, key: str) -> str:
    """The docstring under the key, or else its entry among the class's `Attributes`."""
    for source in _sources(owner):
        if key in source.members and (docstring := source.members[key].docstring):
            return _inline(docstring.value)
        for part in source.docstring.parse("google") if source.docstring else ():
            for attribute in part.value if part.kind == "attributes" else ():
                if attribute.name == key:
                    return _inline(attribute.description)
    return ""


def _sources(owner: type) -> Iterator[griffe.Class]:
    for base in owner.__mro__:
        package, _, module = base.__module__.partition(".")
        if package == "jctr" and module != "_util.settings":
            yield _package()[f"{module}.{base.__qualname__}"]


@functools.cache
def _package() -> griffe.Module:
    return griffe.load("jctr", search_paths=[ROOT])


def _inline(text: str) -> str:
    """A docstring as a table's cell, in a config's words."""
    words = {"None": "`null`", "True": "`true`", "False": "`false`"}
    text = re.sub(r"(?<![`\w])(None|True|False)\b", lambda found: words[found[0]], text)
    return " ".join(text.split()).replace("|", "\\|")
