"""Holds the route table and the counts against what XLA compiles."""

import functools
import itertools
from collections import Counter

import jax
import numpy as np
import pytest

from benchmarks import collectives
from jctr.routing import RouteTable, all_to_all, costs, make_mesh
from jctr.routing.mesh import ROUTES, SHARDED

MESHES = [(1, 4), (4, 1), (2, 4), (4, 2), (3, 2), (2, 3)]
BLOCK, RELAY_BLOCK = 7, 11  # in float32 values


@functools.cache
def compiled_messages(route, nodes, local):
    """Every message between two devices, when each relay cuts its blocks down to `RELAY_BLOCK`."""

    def send(blocks):
        held = all_to_all.to_relay(blocks, route)
        if route != "flat":
            held = held.reshape(len(held), -1)[:, np.arange(RELAY_BLOCK) % (local * BLOCK)]
        return all_to_all.to_owner(held, route)

    program = jax.shard_map(send, mesh=make_mesh(nodes, local), in_specs=SHARDED, out_specs=SHARDED)
    blocks = jax.ShapeDtypeStruct(((nodes * local) ** 2, BLOCK), np.float32)
    program = jax.jit(program).lower(blocks).compile().as_text()
    return list(collectives.messages(program, nodes, local))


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
