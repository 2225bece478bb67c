"""Each of these fails when Orbax changes a file name or an error text that jctr leans on."""

import subprocess

import numpy as np
import pytest

from jctr.checkpoint import storage
from tests import helpers

ARRAYS = {("a", "b.c"): np.arange(3), ("nothing",): np.zeros((0, 2), np.float32)}


def test_what_is_saved_is_read_back_and_does_not_tell_where_it_was_written(tmp_path):
    storage.save(folder := tmp_path / "7", ARRAYS, {"note": "é"})
    helpers.assert_same_arrays(storage.read_arrays(folder, lambda _: True), ARRAYS)
    assert storage.read_document(folder)["note"] == "é"
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert not [path for path in files if bytes(tmp_path) in path.read_bytes()]


def test_a_save_that_is_cut_short_leaves_nothing(tmp_path, monkeypatch):
    import orbax.checkpoint as ocp

    seen = []

    def cut_short(*_, **__):
        seen.extend(tmp_path.iterdir())
        raise TimeoutError

    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "finalize", cut_short)
    with pytest.raises(Exception, match="7 can't be written"):
        storage.save(tmp_path / "7", ARRAYS, {})
    assert seen
    assert not any(tmp_path.iterdir())


def test_a_failed_write_is_one_line_with_the_systems_reason(tmp_path):
    script = f"""
import pathlib, sys, numpy, jctr.checkpoint.storage as storage
storage.quieten()
try:
    storage.save(pathlib.Path({str(tmp_path)!r}, "7"), {{("a",): numpy.ones(9999)}}, {{}})
except Exception as error:
    sys.exit(str(error))
"""
    small_files = "sh", "-c", 'ulimit -f 8 && exec "$@"', "sh"
    with helpers.python("-c", script, launcher=small_files, stderr=subprocess.PIPE) as process:
        said = process.stderr.read()
    assert said == f"{tmp_path}/7 can't be written: File too large. Check the path and the disk.\n"
