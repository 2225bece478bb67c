"""Which files a name stands for, and which split each goes to."""

import shutil
from pathlib import Path

import pandas as pd
import pyarrow.fs
import pytest

import jctr
from jctr.data.io import base, listing
from tests import helpers
from tests.data.helpers import refusal

NAMES = ["d2/day_9.csv", "d2/day_10.csv", "d10/day_1.csv"]


@pytest.fixture
def folder(tmp_path):
    for seed, name in enumerate(NAMES):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pd.DataFrame(helpers.clicks(10 ** (seed + 1), seed=seed)).to_csv(
            tmp_path / name, index=False
        )
    return tmp_path


@pytest.mark.parametrize("pattern", ["", "/*", "/d*/day_*.csv", "/**/*.csv", "/d[0-9]*"])
@pytest.mark.parametrize("kind", ["path", "file", "mock"])
def test_numbers_in_names_sort_as_numbers(folder, monkeypatch, pattern, kind):
    if kind == "mock":
        system = pyarrow.fs.SubTreeFileSystem(str(folder.parent), pyarrow.fs.LocalFileSystem())
        monkeypatch.setattr(base, "filesystem", lambda path: (system, path.removeprefix("mock://")))
    root = {"path": str(folder), "file": folder.as_uri(), "mock": f"mock://{folder.name}"}[kind]
    found = listing.expand(root + pattern)
    assert ["/".join(Path(path).parts[-2:]) for path in found] == NAMES
    assert listing.expand(root + pattern, "text") == found[::-1]


def rows(**splits):
    data = jctr.prepare(helpers.config(), **splits)[1]
    return {split: data.rows(split) for split in splits}


def test_a_file_is_in_one_split_once(folder, tmp_path_factory):
    small, middle, large = (folder / name for name in NAMES)
    copy = shutil.copy(middle, tmp_path_factory.mktemp("elsewhere"))
    (link := Path(copy).with_name("link.csv")).symlink_to(large)
    assert rows(train=[folder, link], test=copy) == {"train": 1010, "test": 100}
    want = {"train": 1000, "valid": 100, "test": 10}
    assert rows(train=folder, valid=small.parent, test=small) == want


def test_training_data_that_is_all_scored_is_refused(folder):
    frame = pd.DataFrame(helpers.clicks())
    assert "is valid data too" in refusal(rows, train=frame, valid=frame.copy())
    assert "is test data too" in refusal(rows, train=folder / "d2", test=folder)
