import pytest

import jctr
from jctr.routing import RouteTable, costs
from jctr.routing.all_to_all import choose_route
from jctr.routing.mesh import ROUTES


@pytest.mark.parametrize(("nodes", "local"), [(2, 8), (9, 8), (16, 8), (128, 8), (7, 3), (5, 1)])
def test_three_hop_counts_are_the_route_tables(nodes, local):
    table = RouteTable([rank // local for rank in range(nodes * local)])
    peers = [len(table.view(rank).remote_map) for rank in range(nodes * local)]
    sent = costs.traffic("three_hop", nodes, local, 1)
    assert (sent.remote_peers, sent.network_messages) == (max(peers), sum(peers))


def test_peers_on_10000_nodes_of_32():
    sent = [costs.traffic(route, 10_000, 32, 1) for route in ROUTES]
    peers = [(counts.local_peers, counts.remote_peers) for counts in sent]
    assert peers == [(31, 319_968), (31, 9_999), (31, 313)]


@pytest.mark.parametrize("route", ROUTES)
def test_unless_relays_merge_every_route_puts_the_same_bytes_on_the_network(route):
    sent = costs.traffic(route, 5, 3, 100)
    assert sent.network_bytes == 15 * 12 * 100
    assert [hop.message_bytes for hop in sent.hops] == [100 * hop.blocks for hop in sent.hops]


@pytest.mark.parametrize(
    ("route", "want"),
    [
        ("flat", (1 + 80 / 8) + 2 * (10 + 80 / 4) + 2 * (100 + 80 / 2)),
        ("rail", (1 + 240 / 8) + 2 * (10 + 120 / 4)),
        ("three_hop", (1 + 320 / 8) + 2 * (100 + 240 / 2) + (1 + 240 / 8)),
    ],
)
def test_time_is_the_sum_of_the_busiest_devices_messages(route, want):
    links = costs.Links(costs.Link(1, 8), costs.Link(10, 4), costs.Link(100, 2))
    assert costs.seconds(costs.traffic(route, 3, 2, 80, 120), links) == want


@pytest.mark.parametrize(
    ("nodes", "block", "want"),
    [(2, 64, "rail"), (2, 1 << 20, "rail"), (16, 1 << 20, "rail"), (128, 64, "three_hop")],
)
def test_three_hop_pays_only_with_many_nodes_and_small_blocks(nodes, block, want):
    assert costs.fastest_route(nodes, 8, block) == want


def test_if_crossing_rails_is_free_huge_blocks_repay_a_relay_only_by_merging():
    links = costs.ASSUMED_LINKS._replace(cross_rail=costs.ASSUMED_LINKS.rail)
    for relayed, want in (None, "flat"), (96 << 20, "rail"):
        sent = {route: costs.traffic(route, 16, 8, 16 << 20, relayed) for route in ROUTES}
        assert min(ROUTES, key=lambda route: costs.seconds(sent[route], links)) == want


def test_auto_is_flat_where_there_is_nothing_to_relay():
    shapes = [shape for size in range(1, 200) for shape in ((1, size), (size, 1))]
    assert {choose_route("auto", *shape) for shape in shapes} == {"flat"}


@pytest.mark.parametrize(
    ("nodes", "local", "want"),
    [(2, 2, "rail"), (4, 2, "rail"), (2, 8, "rail"), (16, 8, "rail"), (128, 8, "three_hop")],
)
def test_auto_goes_by_the_mesh(nodes, local, want):
    assert choose_route("auto", nodes, local) == want


@pytest.mark.parametrize("route", ROUTES)
def test_a_named_route_is_kept(route):
    assert choose_route(route, 2, 8) == route


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("rails", 2, 2, 1), "Did you mean 'rail'"),
        (("rail", 2, 0, 1), "local=0"),
        (("rail", 2, 2, 1, -4), "-4 bytes"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises(jctr.Error, match=message):
        costs.traffic(*arguments)
