import json
import zipfile

import numpy as np
import pytest

import jctr
from jctr import kv
from jctr.kv import files
from tests.kv.model import contents, listed

KEYS = np.arange(100) * 2**33 + 7
ROWS = np.arange(200, dtype=np.float32).reshape(100, 2)
NANOSECONDS = np.arange(100, dtype=np.uint64) + 1_700_000_000 * 10**9
ENTRIES = {int(KEYS[n]): ((2 * n, 2 * n + 1), int(NANOSECONDS[n])) for n in range(100)}


@pytest.fixture
def prefix(tmp_path):
    """Three files as HierarchicalKV writes them."""
    for name, array in {"keys": KEYS, "values": ROWS, "scores": NANOSECONDS}.items():
        array.tofile(tmp_path / f"hkv.{name}")
    return tmp_path / "hkv"


@pytest.fixture
def table(prefix):
    return kv.load_hkv(kv.create(128, 2), prefix)


def test_the_three_files_round_trip(table, tmp_path, capsys):
    assert contents(table) == ENTRIES
    assert kv.save_hkv(table, tmp_path / "out") == 100
    keys = np.fromfile(tmp_path / "out.keys", np.int64)
    order = np.argsort(keys)
    np.testing.assert_array_equal(keys[order], KEYS)
    np.testing.assert_array_equal(np.fromfile(tmp_path / "out.values", "2f4")[order], ROWS)
    np.testing.assert_array_equal(np.fromfile(tmp_path / "out.scores", "u8")[order], NANOSECONDS)
    assert not capsys.readouterr().err


def test_a_tilde_is_the_home_folder(table, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    kv.save(table, "~/table")
    kv.save_hkv(table, "~/out")
    assert (tmp_path / "table").exists() and (tmp_path / "out.keys").exists()
    assert contents(kv.load("~/table")) == ENTRIES
    assert contents(kv.load_hkv(kv.create(128, 2), "~/out")) == ENTRIES


def test_loaded_entries_age_and_reserved_keys_are_pointed_out(table, tmp_path, capsys):
    table, status, evicted = kv.insert_and_evict(table, -np.arange(100), ROWS)
    assert (status != kv.Status.REFUSED).all()
    assert sorted(listed(evicted)) == KEYS[:72].tolist()
    kv.save_hkv(table, tmp_path / "out")
    assert "holds 4 of the keys -4 to -1" in capsys.readouterr().err


@pytest.mark.slow
def test_loading_merges_in_chunks_and_leaves_the_given_table_valid(prefix, monkeypatch):
    monkeypatch.setattr(files, "_CHUNK_BYTES", 40 * 24)
    before, _ = kv.insert_or_assign(kv.create(128, 2), np.arange(40) % 8, np.ones((40, 2)))
    merged = kv.load_hkv(before, prefix)
    assert contents(merged) == contents(before) | ENTRIES
    kv.save(merged, prefix)
    assert contents(kv.load(prefix)) == contents(merged)


@pytest.mark.parametrize("strategy", ["lru", pytest.param("epoch_lfu", marks=pytest.mark.slow)])
def test_save_load_and_go_on_evicts_as_an_unbroken_run(strategy, tmp_path):
    rng = np.random.default_rng(0)

    def advance(table, keys):
        scores = None if strategy == "lru" else keys % 3
        table, status, evicted = kv.insert_and_evict(table, keys, ROWS, scores)
        return table, (status.tolist(), listed(evicted), contents(table))

    unbroken = kv.set_global_epoch(kv.create(128, 2, strategy=strategy), 7)
    for keys in rng.integers(0, 400, (3, 100)):
        unbroken, _ = advance(unbroken, keys)
    unbroken, _ = kv.erase(unbroken, np.unique(keys)[:28])
    kv.save(unbroken, tmp_path / "table")
    resumed = kv.load(tmp_path / "table")
    assert not np.array_equal(resumed.index.keys, unbroken.index.keys)  # places don't matter

    for keys in rng.integers(0, 400, (5, 100)):
        (unbroken, want), (resumed, got) = advance(unbroken, keys), advance(resumed, keys)
        assert got == want
        assert got[1]


def test_an_empty_table_keeps_its_settings(tmp_path):
    table = kv.create(100, 3, strategy="epoch_lru", dtype="bfloat16", key_dtype="uint64")
    assert kv.save(kv.set_global_epoch(table, 9), tmp_path / "table") == 0
    loaded = kv.load(tmp_path / "table")
    assert (loaded.capacity, loaded.dim, loaded.strategy, loaded.epoch) == (100, 3, "epoch_lru", 9)
    assert (loaded.values.dtype.name, loaded.key_dtype.name) == ("bfloat16", "uint64")


def test_too_little_room_is_an_error_and_not_an_eviction(table, tmp_path):
    kv.save(table, tmp_path / "table")
    with pytest.raises(jctr.Error, match=r"100 entries .* don't all fit in 99 slots"):
        kv.load(tmp_path / "table", capacity=99)


@pytest.mark.parametrize("name", ["keys", "values", "scores"])
@pytest.mark.parametrize("cut", [3, 8])
def test_files_of_disagreeing_length_are_an_error(prefix, name, cut):
    path = prefix.with_suffix(f".{name}")
    path.write_bytes(path.read_bytes()[:-cut])
    with pytest.raises(jctr.Error, match=f"disagree.*{name} has {800 - cut} bytes"):
        kv.load_hkv(kv.create(128, 2), prefix)


def test_wrong_damaged_and_newer_files_are_explained(table, prefix, tmp_path):
    path = tmp_path / "table"
    with pytest.raises(jctr.Error, match="With dim 4 and float32"):
        kv.load_hkv(kv.create(128, 4), prefix)
    with pytest.raises(jctr.Error, match=r"table\.keys can't be read"):
        kv.load_hkv(table, path)
    with pytest.raises(jctr.Error, match=r"use kv\.load_hkv"):
        kv.load(prefix.with_suffix(".keys"))
    with pytest.raises(jctr.Error, match="can't be written"):
        kv.save(table, prefix.with_suffix(".keys") / "table")

    kv.save(table, path)
    path.write_bytes(path.read_bytes().replace(ROWS[50].tobytes(), ROWS[51].tobytes()))
    with pytest.raises(jctr.Error, match=r"damaged.*CRC"):
        kv.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("table.json", json.dumps({"format": 2}))
    with pytest.raises(jctr.Error, match="format 2"):
        kv.load(path)
