import json
import signal
from pathlib import Path
from unittest import mock

import jax
import pytest

import jctr
from jctr import routing
from jctr.routing import launchers
from tests import helpers


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for name in "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS":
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


def test_a_command_is_in_a_job_by_its_overrides_or_by_its_launcher(monkeypatch):
    assert not launchers.in_a_job(["run", "mesh.rank.csv", "mesh.local=1"])
    assert launchers.in_a_job(["run", "mesh.rank=0"])
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setenv("PMI_RANK", "0")
    assert launchers.in_a_job([])


def named(prefix, **variables):
    return {f"{prefix}_{name}": value for name, value in variables.items()}


def seeing(gpus):
    return {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(gpus)))}


OPEN_MPI = named("OMPI_COMM_WORLD", SIZE=4, RANK=3, LOCAL_SIZE=2, LOCAL_RANK=1)
PMI = named("PMI", SIZE=4, RANK=3)
HYDRA = PMI | named("MPI", LOCALNRANKS=2, LOCALRANKID=1)
SLURM = named("SLURM", STEP_NUM_TASKS=4, STEP_NUM_NODES=2, PROCID=3, LOCALID=1)
DAEMONS = named("SLURM", STEP_NUM_TASKS=2, STEP_NUM_NODES=2, PROCID=1, LOCALID=0)


def launched(monkeypatch, variables):
    for name, value in (seeing(0) | variables).items():
        monkeypatch.setenv(name, str(value))


@pytest.mark.parametrize(
    ("variables", "gpus"),
    [
        (OPEN_MPI, [1]),
        (OPEN_MPI | seeing(2), [1]),
        (OPEN_MPI | seeing(1), [0]),
        (OPEN_MPI | DAEMONS | seeing(8), [4, 5, 6, 7]),
        (OPEN_MPI | seeing(8) | {"JAX_LOCAL_DEVICE_IDS": "2,3"}, None),
        (HYDRA | DAEMONS | seeing(4), [2, 3]),
        (PMI | seeing(2), [0, 1]),
        (SLURM | PMI | seeing(2), [1]),
        (SLURM | seeing(8), [4, 5, 6, 7]),
        (SLURM | seeing(4) | {"SLURM_GPUS_PER_TASK": 4}, [0, 1, 2, 3]),
        (SLURM | seeing(4) | {"SLURM_GPUS_PER_TASK": "a100:4"}, [0, 1, 2, 3]),
        (SLURM | seeing(8) | {"SLURM_GPUS_PER_TASK": 4}, [4, 5, 6, 7]),  # with --gpu-bind=none
        (SLURM | seeing(3) | {"SLURM_STEP_NUM_NODES": 4, "SLURM_LOCALID": 0}, [0, 1, 2]),
    ],
)
def test_a_launched_process_knows_its_rank_and_its_gpus(initialize, monkeypatch, variables, gpus):
    launched(monkeypatch, variables)
    routing.bootstrap(coordinator="127.0.0.1:1234")
    arguments, options = initialize.call_args
    assert arguments == ("127.0.0.1:1234", 4, 3)
    assert options["local_device_ids"] == gpus
    assert options["cluster_detection_method"] == "deactivate"


@pytest.mark.parametrize(
    ("method", "variables"), [("ompi", OPEN_MPI | {"OMPI_MCA_orte_hnp_uri": ""}), ("slurm", SLURM)]
)
def test_a_launcher_that_knows_the_address_is_named(initialize, monkeypatch, method, variables):
    launched(monkeypatch, variables)
    routing.bootstrap()
    arguments, options = initialize.call_args
    assert (arguments, options["cluster_detection_method"]) == ((None, 4, 3), method)


@pytest.mark.parametrize("variables", [OPEN_MPI, HYDRA, PMI])
def test_any_other_must_be_told_the_address(initialize, monkeypatch, variables):
    launched(monkeypatch, variables)
    with pytest.raises(jctr.Error, match=r"Set mesh\.coordinator"):
        routing.bootstrap()
    initialize.assert_not_called()


@pytest.mark.slow
def test_sigterm_still_stops_a_process_that_has_joined():
    script = (
        "import signal, sys; from jctr import routing; "
        "routing.bootstrap(coordinator=sys.argv[1], processes=1, rank=0); "
        "signal.raise_signal(signal.SIGTERM)"
    )
    assert helpers.python("-c", script, helpers.free_address()).wait(60) == -signal.SIGTERM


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
