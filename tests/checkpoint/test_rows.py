import ml_dtypes
import numpy as np
import pytest

import jctr
from jctr.checkpoint import rows, storage
from jctr.checkpoint.rows import Rows

TABLE = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32)


@pytest.fixture(autouse=True)
def chunks_of_16_rows(monkeypatch):
    monkeypatch.setattr(rows, "CHUNK_BYTES", 16 * 64)


def saved(folder, **arrays):
    storage.save(folder / "0", {("small",): np.ones(2)} | {(n,): a for n, a in arrays.items()}, {})
    return storage.read_arrays(folder / "0", lambda _: True)


def test_rows_come_back_from_chunks_in_any_order(tmp_path):
    order, blank = np.random.default_rng(1).permutation(100), Rows(TABLE.shape, TABLE.dtype)
    strided = blank.with_rows(range(1, 100, 2), TABLE[1::2].__getitem__)
    found = saved(
        tmp_path,
        shuffled=blank.with_rows(order, TABLE[order].__getitem__),
        strided=strided.with_rows(range(0, 100, 2), TABLE[::2].__getitem__),
        narrow=Rows.of(narrow := TABLE[:7, :3].astype(ml_dtypes.bfloat16)),
    )
    for name, want in {"shuffled": TABLE, "strided": TABLE, "narrow": narrow}.items():
        assert found[name,].dtype == want.dtype
        np.testing.assert_array_equal(np.asarray(found[name,]), want)
    with pytest.raises(ValueError, match="lie elsewhere"):
        np.asarray(strided)


def test_rows_saved_in_order_can_be_mapped(tmp_path):
    saved(tmp_path, odd=Rows.of(odd := np.int8([[1], [2], [3]])), table=Rows.of(TABLE))
    mapped = storage.map_rows(tmp_path / "0")
    np.testing.assert_array_equal(mapped["odd",], odd)
    np.testing.assert_array_equal(mapped["table",], TABLE)


def test_choosing_rows_reads_only_their_chunks():
    read = []
    table = Rows(TABLE.shape, TABLE.dtype).with_rows(
        range(100), lambda cut: read.append(cut.start) or TABLE[cut]
    )
    chosen = np.isin(np.arange(100), [3, 5, 99])
    np.testing.assert_array_equal(np.asarray(table.only(chosen)), TABLE[[3, 5, 99]])
    assert read == [0, 96]


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_chunk_is_named(tmp_path, damage):
    table, file = saved(tmp_path, table=Rows.of(TABLE))["table",], tmp_path / "0" / "rows.0"
    data = bytearray(file.read_bytes())
    data[600] ^= 1
    file.write_bytes(data if damage == "flip" else data[:600])
    if damage == "remove":
        file.unlink()
    else:
        np.testing.assert_array_equal(table.chunks[1].read(), TABLE[16:32])
    with pytest.raises(jctr.Error, match=r"damaged: the chunk of table at byte 512 of rows\.0"):
        table.chunks[2].read()
