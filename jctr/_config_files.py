"""Reads a config from a file, a name or a dict, applies overrides, and words its mistakes."""

import importlib.resources
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import pydantic
import yaml

from jctr.config import Config
from jctr.errors import Error, show, suggest

ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str]

_BUILT_IN = importlib.resources.files("jctr.configs")


class _Loader(yaml.SafeLoader):
    """YAML with JSON's scalars: `1e-3` is a number, while `no` and `007` are text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for at, (key, _) in enumerate(node.value):
            if key.value in keys[:at]:
                raise yaml.MarkedYAMLError(
                    None, None, f"{key.value} is given twice", key.start_mark
                )
        return super().construct_mapping(node, deep)


for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(f"({_pattern})$"), None)


def load_config(config: ConfigLike, overrides: Mapping[str, Any] | None = None) -> Config:
    """A checked config. Each override has a dotted key, such as `optimizer.learning_rate`."""
    where, tree = "The config", config
    if isinstance(config, Config):
        tree = config.model_dump()
    elif isinstance(config, str | os.PathLike):
        where, tree = os.fspath(config), _read(os.fspath(config))
    if not isinstance(tree, Mapping):
        raise Error(f"{where} must map keys such as `data` and `features` to their settings.")
    # A section with nothing under it is an empty section.
    tree = {key: {} if v is None and key != "output" else v for key, v in tree.items()}
    for key, value in (overrides or {}).items():
        tree = _with(tree, key.split("."), value)
    try:
        return Config.model_validate({"features": {}} | tree)
    except pydantic.ValidationError as error:
        raise Error(f"{where}: {_describe(error)}") from None


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    """Command-line `key=value` pairs. A value is YAML, or else plain text such as `*.csv`."""
    overrides = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not key or not equals:
            raise Error(
                f"{show(argument)} is not an override. Write key=value, as in train.epochs=3."
            )
        try:
            structured = text.startswith(("[", "{", "'", '"')) or re.fullmatch(r"[\w.+~-]*", text)
            overrides[key] = yaml.load(text, _Loader) if structured and text != "-" else text
        except yaml.YAMLError:
            overrides[key] = text
    return overrides


def to_yaml(tree: Any) -> str:
    """YAML that `load_config` reads back as it was."""
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=96)


class _Dumper(yaml.SafeDumper):
    """Quotes text that either `_Loader` or another YAML reader would take for something else."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        **yaml.SafeDumper.yaml_implicit_resolvers,
        **_Loader.yaml_implicit_resolvers,
    }


def _read(name: str) -> Any:
    built_in = {
        file.name.removesuffix(".yaml"): file
        for file in _BUILT_IN.iterdir()
        if file.name.endswith(".yaml")
    }
    if not Path(name).is_file() and name not in built_in:
        raise Error(
            f"No config file at {name}, and none built in. {suggest(name, sorted(built_in))}"
        )
    try:
        data = (Path(name) if Path(name).is_file() else built_in[name]).read_bytes()
        return json.loads(data) if name.endswith(".json") else yaml.load(data, _Loader)
    except (OSError, ValueError, yaml.YAMLError, RecursionError) as error:
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            raise Error(
                f"{name}, line {error.problem_mark.line + 1}: {error.problem}. Mend it."
            ) from None
        raise Error(f"{name} can't be read as a config: {str(error).splitlines()[0]}.") from None


def _with(tree: Mapping[str, Any], path: list[str], value: Any) -> dict[str, Any]:
    key, *rest = path
    if rest:
        inner = tree.get(key)
        if isinstance(inner, pydantic.BaseModel):
            inner = inner.model_dump()
        if isinstance(inner, list | tuple):
            raise Error(f"{key} is a list, so an override must give it whole: {key}=[...].")
        if not isinstance(inner, Mapping):  # absent, or a shorthand
            inner = {} if inner is None else {"share" if key == "holdout" else "name": inner}
        value = _with(inner, rest, value)
    return {**tree, key: value}


def _describe(error: pydantic.ValidationError) -> str:
    first = error.errors()[0]
    # Pydantic also puts the members of a union in the path; they aren't identifiers.
    path = "".join(
        f"[{part}]" if isinstance(part, int) else f".{part}"
        for part in first["loc"]
        if isinstance(part, int) or part.isidentifier()
    ).lstrip(".")
    if first["type"] == "missing":
        return f"{path} is required. Add it, or pass {path}=... on the command line."
    if first["type"] == "value_error":
        return f"{path}{': ' if path else ''}{first['msg'].removeprefix('Value error, ')}"
    wanted = first["msg"].replace("Input should", "should").replace("a valid tuple", "a list")
    return f"{path} is {show(first['input'])}, but {wanted[0].lower()}{wanted[1:]}."
