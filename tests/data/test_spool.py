import shutil
from unittest import mock

import numpy as np

from jctr.data.spool import Spool, Spooled


def test_memory_is_bounded_and_comes_free_with_its_arrays():
    room = Spool(100)
    first = room.keep([np.ones(10)], None)
    assert room.keep([np.ones(1), np.ones(2)], None) is None
    del first
    assert room.keep([np.ones(12)], None)


def test_a_file_gives_back_any_slice_and_takes_only_its_share_of_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: mock.Mock(free=1000))
    room = Spool(0, tmp_path / "new")
    file = room.file(0.2)
    arrays = np.arange(24, dtype=np.int32).reshape(3, 8).T, np.ones((8, 0)), np.arange(8) > 2
    for kept, array in zip(room.keep(arrays, file), arrays, strict=True):
        assert isinstance(kept, Spooled)
        for rows in slice(None), slice(2, 5), slice(8, 8):
            np.testing.assert_array_equal(kept[rows], array[rows], strict=True)
    assert room.keep(arrays, file) is None


def test_a_folder_that_cannot_be_made_has_no_room(tmp_path):
    (tmp_path / "file").touch()
    room = Spool(0, tmp_path / "file")
    assert room.keep([np.ones(1)], room.file(1)) is None
