"""The cache of encoded training data."""

import os

import jax
import numpy as np
import pandas as pd
import pytest

import jctr
from jctr.data.features.encoding import Encoding
from jctr.data.loader import cache, dataset
from tests import helpers


@pytest.fixture
def batches(tmp_path, monkeypatch):
    """Reads an epoch of three files, and counts the chunks that it had to encode."""
    for module in dataset, jctr.api.prepare:
        monkeypatch.setattr(module, "WINDOW_ROWS", 100)
    for day in range(3):
        pd.DataFrame(helpers.clicks(seed=day)).to_csv(tmp_path / f"{day}.csv.gz", index=False)
    encoded, encode = [], Encoding.encode
    monkeypatch.setattr(Encoding, "encode", lambda *a, **k: encoded.append(1) or encode(*a, **k))
    columns = ["user", {"name": "tags", "separator": "|", "ids": "dynamic"}]
    data = {"train": str(tmp_path / "*.gz"), "cache": str(tmp_path / "cache"), "holdout": 0.1}

    def read(epoch=0, **overrides):
        settings = helpers.config(data=data, features={"categorical": columns})
        _, prepared = jctr.prepare(settings, overrides=overrides)
        encoded.clear()
        return jax.tree.leaves(list(prepared.batches("train", epoch=epoch))), len(encoded)

    return read


def test_later_epochs_and_runs_get_the_same_batches_without_encoding(batches, tmp_path):
    assert batches()[1] == 3
    (got, encoded), (want, _) = batches(1), batches(1, **{"data.cache": False})
    assert encoded == 0
    np.testing.assert_equal(got, want)
    next(tmp_path.glob("cache/encoded/*/1.rows")).unlink()
    got, encoded = batches(1)
    assert encoded == 1
    np.testing.assert_equal(got, want)


def test_a_changed_file_encoding_or_holdout_is_not_served_from_it(batches, tmp_path):
    batches()
    assert batches(**{"embedding.min_count": 9})[1] == 3
    assert batches(**{"data.holdout.by": "last"})[1] == 3
    os.utime(tmp_path / "2.csv.gz", (0, 0))
    assert batches()[1] == 3


def test_it_stays_within_its_room_and_names_a_damaged_file(batches, tmp_path, monkeypatch):
    def leave(room):
        monkeypatch.setattr(cache, "MAX_DISK_SHARE", room / cache.shutil.disk_usage(tmp_path).free)

    batches()
    (first,) = tmp_path.glob("cache/encoded/*")
    size = sum(file.stat().st_size for file in first.iterdir())
    (first / "0.rows").write_bytes((first / "0.rows").read_bytes()[:-9])
    with pytest.raises(jctr.Error, match=r"0\.rows is damaged"):
        batches()
    leave(size / 100)
    assert batches(**{"embedding.min_count": 8})[1] == batches(**{"embedding.min_count": 8})[1] == 3
    assert first.exists()
    leave(1.3 * size)
    (mine := first.with_name("mine")).mkdir()
    os.utime(mine, (0, 0))
    assert [batches(**{"embedding.min_count": 9})[1] for _ in range(2)] == [3, 0]
    assert mine.exists() and not first.exists()
