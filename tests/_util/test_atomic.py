import os
import signal

import pytest

from jctr._util import atomic
from tests import helpers

KILLED = """
import os, signal, sys, pathlib
from jctr._util import atomic
with atomic.atomic_file(pathlib.Path(sys.argv[1])) as draft:
    draft.write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def write_folder(path, text):
    with atomic.atomic_file(path) as draft:
        draft.mkdir()
        (draft / "file").write_text(text)


def test_what_a_killed_write_left_is_cleared_but_not_what_a_live_one_has(tmp_path):
    assert helpers.python("-c", KILLED, tmp_path / "a").wait() == -signal.SIGKILL
    assert len(list(tmp_path.iterdir())) == 1
    with atomic.atomic_file(tmp_path / "live") as draft:
        draft.write_text("whole")
        atomic.write_text(tmp_path / "b", "other")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b", "live"]


@pytest.mark.parametrize("exchanges", [True, False])
def test_a_folder_that_is_replaced_can_be_read_at_every_moment(tmp_path, monkeypatch, exchanges):
    write_folder(folder := tmp_path / "model", "old")
    seen, rename = [], os.rename

    def watched(*paths):
        rename(*paths)
        seen.append((atomic.current(folder) / "file").read_text())

    monkeypatch.setattr(os, "rename", watched)
    if not exchanges:
        monkeypatch.setattr(atomic, "_exchanged", lambda *_: False)
    write_folder(folder, "new")
    assert seen == ([] if exchanges else ["old", "new"])
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert (folder / "file").read_text() == "new"
