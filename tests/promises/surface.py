"""Lists what the user docs show, a line each. As a script, it rewrites surface.txt."""

import dataclasses
import enum
import inspect
import json
import re
import typing
from pathlib import Path

import pydantic
import typer.main

import jctr
from jctr.cli import app
from jctr.models.config import BUILT_IN

ROOT = Path(__file__).parents[2]
PINNED = Path(__file__).with_name("surface.txt")
# Their members share names with much else, so only `spec.layout` shows `Spec.layout`.
_HELD_AS = {jctr.Spec: "spec", jctr.Batch: "batch", jctr.Data: "data", jctr.kv.Table: "table"}


def lines(*, shown):
    """All that exists, or only what the docs show. They show every command and key."""
    models = (key for name, model in BUILT_IN.items() for key in _options(name, model))
    commands = _commands("jctr", typer.main.get_command(app.app))
    python = (path + _signature(value) for path, value in everything(shown=shown).items())
    return sorted({*python, *commands, *_keys(jctr.Config, "config "), *models})


def documented_code():
    """The code, inline and in blocks, of the README, the guides and the notebooks."""
    pages = {ROOT / "README.md", *ROOT.glob("docs/*.md")} - {ROOT / "docs" / "architecture.md"}
    texts = [page.read_text(encoding="utf-8") for page in pages]
    for notebook in ROOT.glob("notebooks/*.ipynb"):
        for cell in json.loads(notebook.read_bytes())["cells"]:
            fence = "```" if cell["cell_type"] == "code" else ""
            texts.append(fence + "".join(cell["source"]) + fence)
    return "\n".join(code for text in texts for code in re.findall(r"(?s)```.*?```|`.*?`", text))


def names(module=jctr):
    """By path, what the public modules export."""
    found = {}
    for name in module.__all__:
        value = getattr(module, name)
        found |= names(value) if inspect.ismodule(value) else {f"{module.__name__}.{name}": value}
    return found


def everything(*, shown=False):
    """`names`, and the members of their classes."""
    found, code = names(), documented_code()
    for path, cls in names().items():
        for name, value in _members(cls) if inspect.isclass(cls) else ():
            written = f"{_HELD_AS[cls]}\\.{name}" if cls in _HELD_AS else name
            if cls is jctr.Data and not callable(value):  # `data.cache` is a config's key
                continue
            if not shown or name == "__init__" or re.search(rf"\b{written}\b", code):
                found[f"{path}.{name}"] = value
    return found


def docstring(value):
    return inspect.cleandoc(value.__doc__ or "") if callable(value) else ""


def _members(cls):
    if issubclass(cls, enum.Enum):
        yield from cls.__members__.items()
        return
    for base in (base for base in cls.__mro__ if base.__module__.startswith("jctr")):
        for name in {*vars(base), *inspect.get_annotations(base)} - _INHERITED:
            value = inspect.getattr_static(cls, name, None)
            constructs = name == "__init__" and not dataclasses.is_dataclass(cls)
            if constructs or not name.startswith(("_", "model_")):
                yield name, getattr(value, "__func__", value)


_INHERITED = {"name", "parent", "scope", "replace", "shorthand"}  # what Flax and Settings add


def _signature(value):
    if isinstance(value, enum.Enum):
        return f" = {value.value!r}"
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
    PINNED.write_text("\n".join(lines(shown=True)) + "\n", encoding="utf-8")
