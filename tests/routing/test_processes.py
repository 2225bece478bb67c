import json
from pathlib import Path
from unittest import mock

import jax
import pytest

import jctr
from jctr import routing
from tests import helpers


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for name in "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def initialize(monkeypatch):
    """Stands in for JAX's call, so that nothing is connected to."""
    monkeypatch.setattr(jax.distributed, "initialize", stand_in := mock.Mock())
    return stand_in


def test_a_lone_process_joins_nothing_and_waits_for_nobody(initialize):
    routing.bootstrap()
    routing.barrier()
    routing.local_barrier()
    routing.shutdown()
    initialize.assert_not_called()


def test_a_job_started_by_hand_looks_for_no_cluster_and_keeps_to_loopback(initialize):
    routing.bootstrap(coordinator="127.0.0.1:1234", processes=2, rank=1)
    arguments, options = initialize.call_args
    assert arguments == ("127.0.0.1:1234", 2, 1)
    assert options["cluster_detection_method"] == "deactivate"
    assert options["coordinator_bind_address"] == "127.0.0.1:1234"


@pytest.mark.parametrize(
    ("method", "variables"),
    [
        (
            "ompi",
            {"OMPI_COMM_WORLD_SIZE": 4, "OMPI_COMM_WORLD_LOCAL_SIZE": 2, "OMPI_COMM_WORLD_RANK": 3},
        ),
        ("slurm", {"SLURM_STEP_NUM_TASKS": 4, "SLURM_STEP_NUM_NODES": 2, "SLURM_PROCID": 3}),
    ],
)
def test_a_launcher_is_named_to_jax(initialize, monkeypatch, method, variables):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    routing.bootstrap()
    arguments, options = initialize.call_args
    assert (arguments, options["cluster_detection_method"]) == ((None, 4, 3), method)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coordinator": "127.0.0.1:1234"}, "give all of"),
        ({"processes": 2, "rank": 0}, "give all of"),
        ({"coordinator": "127.0.0.1:1234", "processes": 2, "rank": 2}, "from 0 to 1"),
        ({"coordinator": "127.0.0.1", "processes": 2, "rank": 0}, "Give host:port"),
    ],
)
def test_mistakes_are_refused_before_connecting(initialize, options, message):
    with pytest.raises(jctr.Error, match=message):
        routing.bootstrap(**options)
    initialize.assert_not_called()


@pytest.mark.slow
def test_four_processes_scattered_over_two_nodes(tmp_path):
    coordinator = helpers.free_address()
    script = Path(__file__).with_name("job_member.py")
    members = [helpers.python(script, coordinator, rank, tmp_path) for rank in range(4)]
    try:
        assert [member.wait(timeout=180) for member in members] == [0] * 4
    finally:
        for member in members:
            member.kill()
            member.wait()

    for rank, mesh_rank in enumerate([0, 2, 1, 3]):
        assert json.loads((tmp_path / f"seen.{rank}").read_text()) == {
            "local": [rank % 2, rank % 2 + 2],
            "local again": [rank % 2, rank % 2 + 2],
            "global": [0, 1, 2, 3],
            "place": [rank, 4, rank // 2, 2, rank % 2],
            "remote": {1: [[2, 2]], 2: [[1, 1]]}.get(rank, []),
            "mesh rank": mesh_rank,
            "received": [list(range(mesh_rank, 16, 4))] * 3,
            "joined": False,
        }
