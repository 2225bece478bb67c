"""Reads a config from a file, a name or a dict, applies overrides, and words its mistakes."""

import importlib.resources
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import pydantic
import yaml

from jctr._util.overrides import apply
from jctr._util.paths import user_path
from jctr.config import Config
from jctr.errors import Error, show, suggest

ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str]

MAX_BYTES = 4 << 20
MAX_DEPTH = 32
MAX_ITEMS = 500_000
"""Keys and values, with each YAML alias counted as all that it stands for."""

_BUILT_IN = importlib.resources.files("jctr.configs")
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_TOO_MANY = f"more than {MAX_ITEMS:,} keys and values, with any aliases written out"
_PATH_KEYS = "output", "train.warm_start", "data.train", "data.valid", "data.test", "data.cache"
_TAGS = None, "tag:yaml.org,2002:str", "tag:yaml.org,2002:float"


class _Loader(yaml.CSafeLoader):
    """YAML with JSON's scalars: `1e-3` is a number, while `no`, `007` and `2026_12` aren't."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise _mistake(f"{key.value} is given twice", key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*|[1-9][0-9]{0,2}(_[0-9]{3})+)",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(f"({_pattern})$"), None)


def load_config(config: ConfigLike, overrides: Mapping[str, Any] | None = None) -> Config:
    """A checked config. Each override has a dotted key, such as `optimizer.learning_rate`."""
    return checked(*stated(config, overrides))


def stated(
    config: ConfigLike, overrides: Mapping[str, Any] | None = None, where: str = "The config"
) -> tuple[dict[str, Any], str]:
    """What a config and its overrides say, unchecked and with no defaults, and what to call it."""
    tree: Any = config
    if isinstance(config, Config):
        tree = config.model_dump(exclude_unset=True)
    elif isinstance(config, str | os.PathLike):
        where, tree = os.fspath(config), _read(os.fspath(config))
    if not isinstance(tree, Mapping):
        raise Error(f"{where} must map keys such as `data` and `features` to their settings.")
    check_size(where, tree, overrides)
    # A section with nothing under it is an empty section.
    tree = {key: {} if v is None and key != "output" else v for key, v in tree.items()}
    for key, value in (overrides or {}).items():
        apply(tree, key, value, native=True)
    return tree, where


def checked(tree: Mapping[str, Any], where: str) -> Config:
    try:
        return Config.model_validate({"features": {}, **tree})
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
            value = _parse_yaml(text) if structured and text != "-" else text
        except (yaml.YAMLError, ValueError):
            value = text
        overrides[key] = text if key in _PATH_KEYS and isinstance(value, float) else value
    return overrides


def read_json(path: str) -> Any:
    """The contents of a JSON config, whether jctr's or HugeCTR's."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise Error(f"{path}: {show(key)} is given twice. Keep one.")
        return found

    try:
        return json.loads(_read_bytes(path), object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        near = error.doc[error.pos :][:30].partition("\n")[0]
        raise Error(
            f"{path}, line {error.lineno}: {error.msg.removesuffix(' at')} at {show(near)}. Mend "
            "the JSON, which allows no comments and no comma after a last item."
        ) from None
    except RecursionError:
        raise Error(f"{path}: {_TOO_DEEP}. Simplify it.") from None
    except ValueError as error:
        raise Error(f"{path} can't be read: {error}. Save it as JSON in UTF-8.") from None


def check_size(where: str, tree: Any, overrides: Mapping[str, Any] | None = None) -> None:
    """Refuses what is too deep or too large to walk, such as a list that holds itself."""
    pending = [(tree, 1), *((v, key.count(".") + 2) for key, v in (overrides or {}).items())]
    count = 0
    while pending:
        value, depth = pending.pop()
        nested = isinstance(value, Mapping | list | tuple)
        if depth > MAX_DEPTH + (not nested):
            raise Error(f"{where}: {_TOO_DEEP}. Simplify it.")
        if nested:
            items = [*value, *value.values()] if isinstance(value, Mapping) else value
            if (count := count + len(items)) > MAX_ITEMS:
                raise Error(f"{where}: {_TOO_MANY}. Simplify it.")
            pending += ((item, depth + 1) for item in items)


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
    if not user_path(name).is_file():
        if name in built_in:
            return _parse_yaml(built_in[name].read_bytes())
        raise Error(
            f"No config file at {name}, and none built in. {suggest(name, sorted(built_in))}"
        )
    if name.lower().endswith(".json"):
        return read_json(name)
    data = _read_bytes(name)
    try:
        return _parse_yaml(data)
    except (ValueError, yaml.YAMLError) as error:
        if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark):
            # Quoting the line shows up a tab or a no-break space, which an editor hides.
            text = b"".join(data.splitlines()[mark.line :][:1]).decode(errors="replace")
            raise Error(
                f"{name}, line {mark.line + 1}: {error.problem}, in {show(text)}. Mend it."
            ) from None
        reason = str(error).splitlines()[0]
        raise Error(f"{name} can't be read: {reason}. Save it as YAML in UTF-8.") from None


def _read_bytes(path: str) -> bytes:
    try:
        with user_path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Error(f"{path} can't be read: {error.strerror}. Give the path of a config.") from None
    if len(data) > MAX_BYTES:
        raise Error(
            f"{path} is larger than {MAX_BYTES >> 20} MiB, the limit for a config. If it holds "
            "data, name it in a config instead."
        )
    return data


def _parse_yaml(text: str | bytes) -> Any:
    """Measures a document before building it, since a few lines of aliases can fill any memory."""
    count, unclosed = 0, list[tuple[str | None, int]]()
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            count += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = count - before
        elif isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent):
            if event.tag not in _TAGS or (event.tag and getattr(event, "value", None) == ""):
                raise _mistake(f"the tag {show(event.tag)} can't be used", event.start_mark)
            if isinstance(event, yaml.CollectionStartEvent):
                unclosed.append((event.anchor, count))
                sizes[event.anchor] = MAX_ITEMS  # an alias within its own anchor has no end
            count += 1
        if count > MAX_ITEMS or len(unclosed) > MAX_DEPTH:
            raise _mistake(_TOO_MANY if count > MAX_ITEMS else _TOO_DEEP, event.start_mark)
    return yaml.load(text, _Loader)


def _mistake(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(None, None, problem, mark)


def _describe(error: pydantic.ValidationError) -> str:
    first = error.errors()[0]
    # Pydantic also puts the members of a union in the path; they aren't identifiers.
    path = dotted(part for part in first["loc"] if isinstance(part, int) or part.isidentifier())
    if first["type"] == "missing":
        return f"{path} is required. Add it, or pass {path}=... on the command line."
    return wrong_value(path, first)


def dotted(path: Iterable[str | int]) -> str:
    """A place in a config as its key, such as `features.dense[2].name`."""
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    return "".join(parts).lstrip(".")


def wrong_value(key: str, found: Mapping[str, Any]) -> str:
    """One of Pydantic's errors as a sentence about `key`, which is empty for a whole config."""
    if found["type"] == "value_error":
        return f"{key}{': ' if key else ''}{found['msg'].removeprefix('Value error, ')}"
    wanted = found["msg"].replace("Input should", "it should").replace("a valid tuple", "a list")
    return f"{key} is {show(found['input'])}, but {wanted[0].lower()}{wanted[1:]}."
