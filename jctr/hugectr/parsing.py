"""Reads a HugeCTR config's JSON, and words what is wrong with it."""

import copy
import os
import typing
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pydantic

from jctr._util.overrides import Path, apply
from jctr._util.settings import Settings
from jctr.api.config_files import check_size, dotted, read_json, wrong_value
from jctr.data.features.config import MAX_COLUMNS
from jctr.errors import Error, show, suggest
from jctr.hugectr import spellings
from jctr.hugectr.config import Config, Data, Embedding, Optimizer, Solver
from jctr.models.graph.layers import AnyLayer, Layer
from jctr.models.graph.loss import Loss

_SECTIONS = "solver", "optimizer", "layers"


class Parsed(NamedTuple):
    config: Config
    warnings: tuple[str, ...]
    """A line for each key that was ignored."""


def load(
    source: str | os.PathLike[str] | Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> Parsed:
    """A config from a file or a dict. `Config.graph` checks that its layers fit together."""
    if isinstance(source, Mapping):
        where, tree = "The config", dict(source)
    else:
        where, tree = os.fspath(source), read_json(os.fspath(source))
    if not isinstance(tree, dict):
        raise Error(f"{where} must hold one JSON object, with solver, optimizer and layers.")
    check_size(where, tree, overrides)
    tree, changes = copy.deepcopy(tree), copy.deepcopy(dict(overrides or {}))
    changed = [apply(tree, key, value) for key, value in changes.items()]
    unknown: dict[Path, str] = {}
    try:
        config = _parse(tree, unknown)
    except Error as error:
        # A key that is missing is often there, misspelled.
        near = [f" Also, {_shown(p)} is unknown. {hint}" for p, hint in unknown.items() if hint]
        raise Error(f"{where}: {error}{near[-1] if near else ''}") from None
    for path, hint in unknown.items():
        if any(path == change[: len(path)] for change in changed):
            raise Error(f"The override {_shown(path)} is unknown. {hint or 'Remove it.'}")
    lines = (f"{where}: {_shown(p)} is unknown, and ignored. {hint}" for p, hint in unknown.items())
    return Parsed(config, tuple(line.rstrip() for line in lines))


def _parse(tree: dict[str, Any], unknown: dict[Path, str]) -> Config:
    unknown |= {(key,): _hint(key, _SECTIONS) for key in tree if key not in _SECTIONS}
    if sign := spellings.sign_of_python_api(tree):
        raise Error(
            f"{sign}, so this was written by HugeCTR 3.1 or later, whose JSON describes a model "
            "and not its training. jctr runs the configs of 2.1 to 3.0: write it as one of those, "
            "or as a config of jctr's own."
        )
    for key in _SECTIONS:
        if key not in tree:
            raise Error(f"{key} is required. A HugeCTR config has solver, optimizer and layers.")
    if not isinstance(tree["layers"], list) or len(tree["layers"]) < 2:
        raise Error("layers must be a list that starts with Data and ends with a loss.")
    spellings.respell(tree, version := spellings.version(tree))
    solver = _section(Solver, tree["solver"], ("solver",), unknown)
    optimizer = _section(Optimizer, tree["optimizer"], ("optimizer",), unknown)
    data, *middle, loss = (
        _section(_kind(layer, at, len(tree["layers"])), layer, ("layers", at), unknown)
        for at, layer in enumerate(tree["layers"])
    )
    config = Config(
        version=version,
        solver=solver,
        optimizer=optimizer,
        data=data,
        embeddings=tuple(layer for layer in middle if isinstance(layer, Embedding)),
        layers=tuple(layer for layer in middle if isinstance(layer, Layer)),  # type: ignore[misc]
        loss=loss,
    )
    _check_references(config)
    return config


def _kind(layer: Any, at: int, count: int) -> type[Settings]:
    """The class of a layer, by its type, if it may stand where it does."""
    classes: list[type[Settings]] = [Data, Embedding, *_classes(AnyLayer), Loss]
    kinds = {
        name: kind
        for kind in classes
        for name in typing.get_args(kind.model_fields["type"].annotation)
    }
    if not isinstance(layer, dict) or "type" not in layer:
        raise Error(f"layers[{at}].type is required. Add it.")
    if (name := str(layer["type"])) not in kinds:
        raise Error(f"layers[{at}].type: there is no layer {show(name)}. {suggest(name, kinds)}")
    if (kinds[name] is Data) != (at == 0) or (kinds[name] is Loss) != (at == count - 1):
        raise Error(f"layers[{at}] is {name}, but Data must come first and one loss last.")
    return kinds[name]


def _section(kind: type[Settings], tree: Any, path: Path, unknown: dict[Path, str]) -> Any:
    try:
        return kind.model_validate(_known(kind, tree, path, unknown))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = _shown((*path, *first["loc"]))
        if isinstance(tree, dict) and "name" in tree:
            key += f" (in {show(tree['name'])})"
        if first["type"] == "missing":
            raise Error(f"{key} is required. Add it.") from None
        raise Error(wrong_value(key, first)) from None


def _known(kind: type[Settings], tree: Any, path: Path, unknown: dict[Path, str]) -> Any:
    """`tree` without the keys that `kind` doesn't have, which are noted in `unknown`."""
    if isinstance(tree, list):
        return [_known(kind, item, (*path, at), unknown) for at, item in enumerate(tree)]
    if not isinstance(tree, dict):
        return tree
    fields, kept = kind.model_fields, {}
    for key, value in tree.items():
        if key not in fields:
            unknown[*path, key] = _hint(key, tuple(fields))
        elif inner := next(_classes(fields[key].annotation), None):
            kept[key] = _known(inner, value, (*path, key), unknown)
        else:
            kept[key] = value
    return kept


def _classes(annotation: Any) -> Iterator[type[Settings]]:
    """The settings classes within a type."""
    arguments = typing.get_args(annotation)
    if not arguments and isinstance(annotation, type) and issubclass(annotation, Settings):
        yield annotation
    for argument in arguments:
        yield from _classes(argument)


def _hint(key: str, known: tuple[str, ...]) -> str:
    hint = suggest(str(key), known)
    return hint if hint.endswith("?") else ""


def _shown(path: Path) -> str:
    return dotted(path).replace(".strength", ".lambda")


def _check_references(config: Config) -> None:
    data = config.data
    columns = data.label.label_dim + data.dense.dense_dim + data.slot_num
    if columns > MAX_COLUMNS:
        raise Error(
            f"layers[0] describes {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Check "
            "label_dim, dense_dim and slot_num."
        )
    solver, inputs = config.solver, data.slots
    for embedding in config.embeddings:
        title, bottom = f"embedding {embedding.name or embedding.top!r}", embedding.bottom
        if bottom not in inputs:
            raise Error(f"{title} reads {bottom!r}, no sparse input. {suggest(bottom, inputs)}")
        if (sizes := embedding.stated_sizes) and len(sizes) != len(inputs[bottom]):
            raise Error(
                f"{title} has {len(sizes)} sizes in slot_size_array for the {len(inputs[bottom])} "
                f"slots of {bottom!r}. Give one for each."
            )
    if len(solver.sparse_model_file) > len(config.embeddings):
        raise Error(
            f"solver.sparse_model_file names {len(solver.sparse_model_file)} files for "
            f"{len(config.embeddings)} embeddings. Give at most one for each."
        )
    if solver.eval_interval and not config.data.eval_source:
        raise Error("layers[0].eval_source is required. Add it, or set solver.eval_interval to 0.")
