"""Holds the route table and the counts against what XLA compiles."""

import functools
import itertools
import json
import math
import re
from collections import Counter
from typing import NamedTuple

import jax
import numpy as np
import pytest

from jctr.routing import RouteTable, costs, legs, make_mesh
from jctr.routing.mesh import ROUTES, SPLIT

MESHES = [(1, 4), (4, 1), (2, 4), (4, 2), (3, 2), (2, 3)]
BLOCK, RELAY_BLOCK = 7, 11  # in float32 values
COLLECTIVE = re.compile(r" = (.*?) (all-[a-z-]+|collective-[a-z-]+|reduce-scatter)\((.*)")


class Message(NamedTuple):
    collective: str
    source: int
    dest: int
    size: int


@functools.cache
def compiled_messages(route, nodes, local):
    """Every message between two devices, when each relay cuts its blocks down to `RELAY_BLOCK`."""

    def send(blocks):
        held = legs.to_relay(blocks, route)
        if route != "flat":
            held = held.reshape(len(held), -1)[:, np.arange(RELAY_BLOCK) % (local * BLOCK)]
        return legs.to_owner(held, route)

    program = jax.shard_map(send, mesh=make_mesh(nodes, local), in_specs=SPLIT, out_specs=SPLIT)
    blocks = jax.ShapeDtypeStruct(((nodes * local) ** 2, BLOCK), np.float32)
    messages = []
    for result, name, rest in COLLECTIVE.findall(
        jax.jit(program).lower(blocks).compile().as_text()
    ):
        shapes = re.findall(r"f32\[([\d,]*)\]", result)
        size = 4 * sum(math.prod(json.loads(f"[{shape}]")) for shape in shapes)
        if name == "collective-permute":
            pairs = attribute(rest, "source_target_pairs")
        else:
            assert name == "all-to-all"
            groups = replica_groups(rest, nodes, local)
            pairs = [pair for group in groups for pair in itertools.permutations(group, 2)]
            size //= len(groups[0])
        messages += [Message(name, source, dest, size) for source, dest in pairs if source != dest]
    return messages


def attribute(text, name):
    braces = re.search(name + r"=(\{\{.*?\}\})", text)[1]
    return json.loads(braces.replace("{", "[").replace("}", "]"))


def replica_groups(text, nodes, local):
    """jax 0.10 lists the groups; jax 0.11 names the axes along which they run."""
    named = re.search(rf"replica_groups=mesh\['node'={nodes},'local'={local}\] \{{(.*?)\}},", text)
    if named is None:
        return attribute(text, "replica_groups")
    grid = np.arange(nodes * local).reshape(nodes, local)
    along = {"'local'": grid, "'node'": grid.T, "'node','local'": grid.reshape(1, -1)}
    return along[named[1]].tolist()


def most_peers(messages):
    pairs = {(message.source, message.dest) for message in messages}
    return max(Counter(source for source, _ in pairs).values(), default=0)


@pytest.mark.parametrize(("nodes", "local"), MESHES)
def test_three_hop_crosses_the_network_on_the_route_tables_links_alone(nodes, local):
    table = RouteTable.of_mesh(make_mesh(nodes, local))
    routes = itertools.starmap(table.route, itertools.product(range(nodes * local), repeat=2))
    steps = {step for route in routes for step in itertools.pairwise(route)}
    links = [("collective-permute", a, b) for a, b in steps if a // local != b // local]

    messages = compiled_messages("three_hop", nodes, local)

    crossing = [m[:3] for m in messages if m.source // local != m.dest // local]
    assert sorted(crossing) == sorted(links)
    assert len(messages) - len(crossing) == 2 * nodes * local * (local - 1)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("nodes", "local"), MESHES)
def test_counts_are_those_of_the_compiled_program(nodes, local, route):
    messages = compiled_messages(route, nodes, local)
    remote = [m for m in messages if m.source // local != m.dest // local]
    nearby = [m for m in messages if m.source // local == m.dest // local]

    sent = costs.traffic(route, nodes, local, 4 * BLOCK, 4 * RELAY_BLOCK)

    for network, seen in (True, remote), (False, nearby):
        hops = [hop for hop in sent.hops if hop.network == network]
        sizes = [hop.message_bytes for hop in hops for _ in range(hop.messages)]
        assert sorted(sizes) == sorted(message.size for message in seen)
    assert (sent.local_peers, sent.remote_peers) == (most_peers(nearby), most_peers(remote))
    assert sent.network_messages == len(remote)
    assert sent.network_bytes == sum(message.size for message in remote)
    cross_rail = [m for m in remote if m.source % local != m.dest % local]
    assert sum(hop.cross_rail_peers for hop in sent.hops) == most_peers(cross_rail)
