import pytest

import jctr
from jctr.routing import Peer, RouteTable, make_mesh

UNEVEN = RouteTable([0, 1, 2, 3, 0, 3, 3, 4], devices="abcdefgh")


def test_a_view_gives_a_ranks_place():
    view = UNEVEN.view(5)
    assert (view.global_rank, view.global_size) == (5, 8)
    assert (view.local_rank, view.local_size) == (1, 3)
    assert (view.node, view.nodes) == (3, 5)


def test_maps_are_in_key_order():
    view = UNEVEN.view(5)
    assert view.local_map == (Peer(3, 0, "d"), Peer(5, 0, "f"), Peer(6, 0, "g"))
    assert view.remote_map == (Peer(rank=1, subrank=1, device="b"), Peer(7, 4, "h"))


def test_the_remote_map_leaves_out_the_ranks_own_node():
    assert UNEVEN.view(3).remote_map == (Peer(4, 0, "e"),)


@pytest.mark.parametrize("tilde", [False, True])
def test_a_dump_is_three_files_for_each_rank(tmp_path, monkeypatch, tilde):
    monkeypatch.setenv("HOME", str(tmp_path))
    RouteTable.of_mesh(make_mesh(4, 2)).view(5).dump("~/job.v1" if tilde else tmp_path / "job.v1")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "job.v1.5.id": "NX-5: 5 8 1 2 2 4\n"
        "NX-5: local cpu:5\n"
        "NX-5: remote cpu:5\n"
        "NX-5: grank2node 0 0 1 1 2 2 3 3\n"
        "NX-5: local2global 4 5\n"
        "NX-5: node2rep 0 2 4 6\n",
        "job.v1.5.lmap": "NX-5: lmap 4 cpu:4\nNX-5: lmap 5 cpu:5\n",
        "job.v1.5.rmap": "NX-5: rmap 1 cpu:2\nNX-5: rmap 3 cpu:6\n",
    }


def test_without_a_prefix_a_dump_goes_to_stderr(capsys):
    RouteTable([0, 0]).view(1).dump()
    out, err = capsys.readouterr()
    assert out == ""
    assert err.splitlines() == [
        "NX-1: 1 2 1 2 0 1",
        "NX-1: local rank:1",
        "NX-1: remote rank:1",
        "NX-1: grank2node 0 0",
        "NX-1: local2global 0 1",
        "NX-1: node2rep",
        "NX-1: lmap 0 rank:0",
        "NX-1: lmap 1 rank:1",
    ]


def test_a_dump_that_cannot_be_written_names_the_file(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(jctr.Error, match=r"job\.0\.id can't be written"):
        RouteTable([0]).view(0).dump(tmp_path / "file" / "job")
