"""Reads the messages between devices out of a compiled program."""

import itertools
import json
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_COLLECTIVE = re.compile(r" = (.*?) (all-[a-z-]+|collective-[a-z-]+|reduce-scatter)\((.*)")


class Message(NamedTuple):
    collective: str
    source: int
    dest: int
    size: int


def messages(program: str, nodes: int, local: int) -> Iterator[Message]:
    """Each loop counts once. An all-reduce or all-gather counts as a ring through its devices."""
    for result, name, rest in _COLLECTIVE.findall(program):
        shapes = re.findall(r"[a-z](\d+)\[([\d,]*)\]", result)
        size = sum(int(bits) // 8 * math.prod(json.loads(f"[{dims}]")) for bits, dims in shapes)
        if name == "collective-permute":
            pairs = _attribute(rest, "source_target_pairs")
        else:
            groups = _replica_groups(rest, nodes, local)
            members = len(groups[0])
            if name == "all-to-all":
                pairs = [pair for group in groups for pair in itertools.permutations(group, 2)]
                size //= members
            else:
                pairs = [pair for g in groups for pair in itertools.pairwise([*g, g[0]])]
                size = {"all-reduce": 2, "all-gather": 1}[name] * size * (members - 1) // members
        yield from (Message(name, source, dest, size) for source, dest in pairs if source != dest)


def _attribute(text: str, name: str) -> list[list[int]]:
    braces = re.search(name + r"=(\{\{.*?\}\})", text)[1]
    return json.loads(braces.replace("{", "[").replace("}", "]"))


def _replica_groups(text: str, nodes: int, local: int) -> list[list[int]]:
    """jax 0.10 lists the groups; jax 0.11 names the axes along which they run."""
    named = re.search(rf"replica_groups=mesh\['node'={nodes},'local'={local}\] \{{(.*?)\}},", text)
    if named is None:
        return _attribute(text, "replica_groups")
    grid = np.arange(nodes * local).reshape(nodes, local)
    along = {"'local'": grid, "'node'": grid.T, "'node','local'": grid.reshape(1, -1)}
    return along[named[1]].tolist()
