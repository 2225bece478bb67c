import pytest


@pytest.fixture
def routes(command):
    """The command's exit status, its lines with single spaces, and stderr."""

    def run(options):
        status, out, err = command("routes", *options.split())
        return status, [" ".join(line.split()) for line in out.splitlines()], err

    return run


def test_it_shows_the_route_asked_for(routes):
    status, lines, _ = routes("--nodes 2 --local 3 --source 2 --dest 4")
    assert status == 0
    assert lines[:6] == [
        "Three-hop route: 2 -> 1 -> 3 -> 4",
        "hop rank node local",
        "SRC 2 0 2",
        "SRCREP 1 0 1",
        "DESTREP 3 1 0",
        "ISLOCAL 4 1 1",
    ]


def test_it_counts_each_scheme_and_each_hop(routes):
    _, lines, _ = routes("--nodes 2 --local 8 --block 1000")
    assert lines[0] == "Three-hop route: 0 -> 1 -> 8 -> 15"
    assert {
        "flat 7 8 128 128,000 61.6",
        "rail 7 1 16 128,000 12.4",
        "three_hop 7 1 2 128,000 26.5",
        "flat network 8 128 1 1,000 128,000",
        "rail to relay 7 112 2 2,000 224,000",
        "three_hop network 1 2 64 64,000 128,000",
        "three_hop to owner 7 112 8 8,000 896,000",
    } <= set(lines)


def test_it_tells_what_auto_picks_apart_from_what_suits_the_block(routes):
    _, lines, _ = routes("--nodes 128 --local 8 --block 1000000")
    want = "auto picks three_hop for this mesh. At this block size the model favours rail."
    assert want in lines


def test_one_device_sends_nothing(routes):
    status, lines, _ = routes("--nodes 1 --local 1")
    assert (status, lines[0]) == (0, "Three-hop route: 0")
    assert "three_hop 0 0 0 0 0.0" in lines


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--nodes 2 --local 2 --dest 4", "no rank 4. Give one from 0 to 3"),
        ("--nodes 2 --local 2 --source -1", "no rank -1"),
        ("--nodes 0 --local 2", "--nodes"),
        ("--nodes 1000000 --local 1000000", "Lower --nodes or --local"),
    ],
)
def test_a_mistake_exits_with_2_and_prints_no_result(routes, options, message):
    status, lines, err = routes(options)
    assert (status, lines) == (2, [])
    assert message in err
