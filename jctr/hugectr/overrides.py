"""Applies `key=value` overrides to the JSON of a HugeCTR config."""

import re
from typing import Any

from jctr.errors import Error, show, suggest

Path = tuple[str | int, ...]


def apply(tree: dict[str, Any], key: str, value: Any) -> Path:
    """Sets a key in place, or removes it if `value` is None, and returns where it lies.

    An item of a list goes by its index, its name or its top: `layers.0.source`,
    `layers[-1].lambda` and `layers.fc1.fc_param.num_output` are all keys.
    """
    *parents, last = re.sub(r"\[([^\]]*)\]", r".\1", key).split(".")
    node: Any = tree
    path: list[str | int] = []
    for part in parents:
        path.append(place := _place(node, part, key))
        node = node.setdefault(place, {}) if isinstance(node, dict) else node[place]
    place = _place(node, last, key)
    if value is not None:
        node[place] = value
    elif isinstance(node, list) or place in node:
        del node[place]
    return (*path, place)


def _place(node: Any, part: str, key: str) -> Any:
    if isinstance(node, dict):
        return part
    if not isinstance(node, list):
        raise Error(f"{key} can't be set, since {show(node)} has no {part!r}. Give it whole.")
    if re.fullmatch(r"-?\d{1,9}", part, re.ASCII):
        if not -len(node) <= int(part) < len(node):
            raise Error(f"{key}: the list has no item {part}. Count from 0 to {len(node) - 1}.")
        return int(part) % len(node)
    items = {at: item for at, item in enumerate(node) if isinstance(item, dict)}
    for label in "name", "top":
        found = [at for at, item in items.items() if item.get(label) == part]
        if len(found) > 1:
            raise Error(f"{key}: items {found} are all named {part!r}. Use the index of one.")
        if found:
            return found[0]
    names = [str(item.get("name", item.get("top"))) for item in items.values()]
    choices = names or map(str, range(len(node)))
    raise Error(f"{key}: nothing in the list is named {part!r}. {suggest(part, choices)}")
