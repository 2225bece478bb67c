import pytest

from jctr._util import host


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": 4096}),
        ("0::/job/step/task", {"job/memory.max": 4096, "job/step/memory.max": "max"}),
        ("0::/job/step", {"job/memory.max": 8192, "job/step/memory.max": 4096}),
        ("3:cpu:/\n4:memory:/job/step", {"memory/job/memory.limit_in_bytes": 4096}),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 4096}),
    ],
)
def test_the_lowest_limit_at_or_above_the_process_counts(tmp_path, monkeypatch, membership, limits):
    monkeypatch.setattr(host, "_CGROUPS", tmp_path)
    monkeypatch.setattr(host, "_MEMBERSHIPS", tmp_path / "cgroup")
    assert host.host_memory() > 2**30
    (tmp_path / "cgroup").write_text(membership + "\n")
    for name, limit in (limits | {"other/memory.max": 1}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    assert host.host_memory() == 4096
