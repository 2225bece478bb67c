import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jctr
from jctr.routing import HopKind, RouteTable, make_mesh

layouts = st.lists(st.integers(0, 6), min_size=1, max_size=18)


def dealt(nodes, local):
    """Ranks dealt out like cards: rank r is on node r mod `nodes`."""
    return RouteTable([rank % nodes for rank in range(nodes * local)])


def network_links(table):
    ranks = range(len(table.node_of_rank))
    hops = ((rank, table.next_hop(rank, dest)) for rank in ranks for dest in ranks)
    return {(rank, hop.rank) for rank, hop in hops if hop.kind is HopKind.DESTREP}


def test_2x3_has_one_link_which_every_remote_message_takes():
    table = dealt(2, 3)
    assert network_links(table) == {(2, 1), (1, 2)}
    assert [table.next_hop(rank, 5) for rank in (4, 2, 1, 5)] == [
        (HopKind.SRCREP, 2),
        (HopKind.DESTREP, 1),
        (HopKind.ISLOCAL, 5),
        (HopKind.DONE, 5),
    ]
    assert table.route(4, 5) == (4, 2, 1, 5)


@pytest.mark.parametrize("dest", [1, 5, 9, 13])
def test_4x4_crosses_from_node_2_local_1_to_node_1_local_2(dest):
    hop = dealt(4, 4).next_hop(6, dest)
    assert (hop.kind, hop.rank) == (HopKind.DESTREP, 9)


@pytest.mark.parametrize("node", range(8))
def test_8x2_even_nodes_enter_at_the_low_ranks_and_odd_ones_at_the_high(node):
    assert dealt(8, 2).view(node).destrep_of_node == tuple(range(8, 16) if node % 2 else range(8))


def test_each_modulus_is_that_nodes_own_size():
    table = RouteTable(["c", "a", "a", "b", "c", "a", "b", "c", "c", "d"])
    assert table.ranks_of_node == ((0, 4, 7, 8), (1, 2, 5), (3, 6), (9,))
    assert table.route(0, 6) == (0, 7, 3, 6)
    assert table.route(9, 5) == (9, 1, 5)
    assert table.route(9, 3) == (9, 6, 3)
    assert table.route(0, 9) == (0, 8, 9)


@given(layouts)
def test_routes_are_short_cross_once_and_are_retraced_by_replies(labels):
    table = RouteTable(labels)
    for source, dest in itertools.product(range(len(labels)), repeat=2):
        ranks = [source]
        for _ in range(3):
            if (hop := table.next_hop(ranks[-1], dest)).kind is not HopKind.DONE:
                crosses = labels[hop.rank] != labels[ranks[-1]]
                assert crosses == (hop.kind is HopKind.DESTREP)
                ranks.append(hop.rank)
        assert ranks[-1] == dest
        crossings = sum(labels[a] != labels[b] for a, b in itertools.pairwise(ranks))
        assert crossings == (labels[source] != labels[dest])
        assert table.route(source, dest) == tuple(ranks) == table.route(dest, source)[::-1]


@given(layouts)
def test_remote_maps_hold_the_one_link_between_each_pair_of_nodes(labels):
    table, nodes = RouteTable(labels), len(set(labels))
    links = [(r, peer.rank) for r in range(len(labels)) for peer in table.view(r).remote_map]
    assert set(links) == network_links(table)
    assert len({(labels[a], labels[b]) for a, b in links}) == len(links) == nodes * (nodes - 1)


@pytest.mark.parametrize("dest", [-1, 6, 2**70])
def test_a_destination_outside_the_job_is_not_found(dest):
    assert dealt(2, 3).next_hop(0, dest) == (HopKind.NOTFOUND, None)


@pytest.mark.parametrize("labels", [np.array([7, 3, 7]), ["x", "a", "x"], {2: 5, 0: 5, 1: 0}])
def test_nodes_are_numbered_by_their_lowest_rank(labels):
    assert RouteTable(labels).node_of_rank == (0, 1, 0)
    assert {RouteTable(labels)} == {RouteTable([0, 1, 0])}


def test_a_mesh_is_numbered_node_by_node():
    table = RouteTable.of_mesh(make_mesh(3, 2))
    assert table.node_of_rank == (0, 0, 1, 1, 2, 2)
    assert table.view(1).remote_map == ((2, 1, jax.devices()[2]),)
    assert table.view() == table.view(0)


def test_a_job_of_one_process_is_one_node():
    view = RouteTable.of_job().view()
    assert (view.global_rank, view.global_size, view.local_size, view.nodes) == (0, 8, 8, 1)
    assert [peer.device for peer in view.local_map] == jax.devices()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: RouteTable([]), "is empty. List the node of each rank"),
        (lambda: RouteTable(4), "is 4. List the node of each rank"),
        (lambda: RouteTable([[0, 1], [2, 3]]), "List the node of each rank"),
        (lambda: RouteTable([0, 1], devices=[None]), "2 ranks and 1 devices"),
        (lambda: RouteTable.of_mesh(jax.make_mesh((2,), ("data",))), "Use make_mesh"),
        (lambda: dealt(2, 3).next_hop(-1, 0), "no rank -1. Give one from 0 to 5"),
        (lambda: dealt(2, 3).next_hop(0, 1.5), "1.5 can't be a rank"),
        (lambda: dealt(2, 3).route(0, 6), "no rank 6"),
        (lambda: dealt(2, 3).view(6), "no rank 6"),
        (lambda: dealt(2, 3).view(), "Name a rank"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(jctr.Error, match=message):
        mistake()
