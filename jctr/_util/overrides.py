"""Applies an override, a dotted key and a value, to a config of jctr's or of HugeCTR's."""

import re
from collections.abc import Mapping
from typing import Any

import pydantic

from jctr.errors import Error, show, suggest

Path = tuple[str | int, ...]


def apply(tree: dict[str, Any], key: str, value: Any, *, native: bool = False) -> Path:
    """Sets a key of `tree`, copying what lies on the way to it, and returns where it lies.

    An item of a list goes by its index, its name or its top: `layers.0.source`,
    `layers[-1].lambda` and `features.categorical.user.dim` are all keys. In a `native` config a
    bare value is a shorthand, and None is a value. In HugeCTR's, None removes the key.
    """
    *parents, last = re.sub(r"\[([^\]]*)\]", r".\1", key).split(".")
    node: Any = tree
    path: list[str | int] = []
    for part in parents:
        path.append(place := _place(node, part, key))
        inner = node.get(place, {}) if isinstance(node, dict) else node[place]
        node[place] = inner = spelt_out(inner, place) if native else _copied(inner)
        node = inner
    place = _place(node, last, key)
    if native or value is not None:
        node[place] = value
    elif isinstance(node, list) or place in node:
        del node[place]
    return (*path, place)


def spelt_out(section: Any, key: str | int) -> Any:
    """A copy of a section of jctr's config as a dict or a list, though it was a bare value."""
    if isinstance(section := _copied(section), dict | list):
        return section
    return {} if section is None else {"share" if key == "holdout" else "name": section}


def _copied(node: Any) -> Any:
    if isinstance(node, pydantic.BaseModel):
        return node.model_dump(exclude_unset=True)
    if isinstance(node, Mapping):
        return dict(node)
    return list(node) if isinstance(node, list | tuple) else node


def _place(node: Any, part: str, key: str) -> Any:
    if isinstance(node, dict):
        return part
    if not isinstance(node, list):
        raise Error(f"{key} can't be set, since {show(node)} has no {part!r}. Give it whole.")
    if re.fullmatch(r"-?\d{1,9}", part, re.ASCII):
        if not -len(node) <= int(part) < len(node):
            raise Error(f"{key}: the list has no item {part}. Count from 0 to {len(node) - 1}.")
        return int(part) % len(node)
    named = ({"name": item} if isinstance(item, str) else _copied(item) for item in node)
    items = {at: item for at, item in enumerate(named) if isinstance(item, dict)}
    for label in "name", "top":
        found = [at for at, item in items.items() if item.get(label) == part]
        if len(found) > 1:
            raise Error(f"{key}: items {found} are all named {part!r}. Use the index of one.")
        if found:
            return found[0]
    names = [str(item.get("name", item.get("top"))) for item in items.values()]
    choices = names or map(str, range(len(node)))
    raise Error(f"{key}: nothing in the list is named {part!r}. {suggest(part, choices)}")
