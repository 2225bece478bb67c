import struct

import numpy as np
import pytest

from tests.data.helpers import (
    assert_same,
    dataset,
    encode,
    fitted,
    held_out,
    identity,
    refusal,
    source,
)
from tests.data.io.hugectr.hugectr_bytes import read_back

LAYOUT = {"raw": {"dense": 2, "slots": 3}}
RECORDS = np.random.default_rng(0).integers(0, [2, 9000, 3, 4, 50, 2**31], (70, 6))
COLUMNS = dict(zip(["y", "I1", "I2", "C1", "C2", "C3"], RECORDS.T, strict=True))


@pytest.fixture
def path(small_chunks, write):
    return write("a.bin", b"".join(struct.pack("<6i", *record) for record in RECORDS))


def test_integer_records_have_their_logarithms_taken(path):
    batch = encode(path, config=LAYOUT, dense=None, categorical=None)
    np.testing.assert_array_equal(batch.labels, RECORDS[:, 0])
    np.testing.assert_allclose(batch.dense, np.log(RECORDS[:, 1:3] + 1), rtol=1e-6)
    assert batch.keys.shape == (70, 3)


def test_float_records_are_taken_as_they_are(write):
    path = write("a.bin", struct.pack("<3f3i", 1, 0.5, -2, 1, 2, 3))
    config = {"raw": {"dense": 2, "slots": 3, "floats": True}}
    batch = encode(path, config=config)
    assert (batch.labels.tolist(), batch.dense.tolist()) == ([1], [[0.5, -2]])
    keys = encode(path, config=config, categorical=[identity(f"C{n}") for n in (1, 2, 3)]).keys
    assert keys.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    "features",
    [
        {
            "dense": ["I1", "I2"],
            "categorical": ["C1", identity("C2"), {"name": "C3", "ids": "hash"}],
        },
        {"dense": ["I2", "I1"], "categorical": ["C3", "c1"], "crosses": [["C1", "I2"]]},
        {"dense": ["I1", "I2"], "categorical": ["C1", "C2"], "missing": ["2"]},
    ],
)
def test_raw_matches_a_table(path, features):
    assert_same(encode(path, config=LAYOUT, **features), encode(COLUMNS, **features))


def test_an_id_out_of_range_names_its_record_even_when_held_out(path):
    _, valid = held_out(source(path, **LAYOUT), share=0.5, by="last")
    encoding = fitted(valid, categorical=[identity("C1"), identity("C2", rows=45)])
    row = 35 + np.argmax(RECORDS[35:, 4] >= 45)
    message = refusal(dataset(valid, encoding, 8).fullest_batch, "train")
    assert message.startswith(f"{path}, record {row + 1}, column 'C2': {RECORDS[row, 4]} is not")


def labelled(write, labels):
    return write("a.bin", b"".join(struct.pack("<6i", label, 1, 2, 3, 4, 5) for label in labels))


def test_labels_of_minus_one_are_read_as_a_table_reads_them(write):
    got = encode(labelled(write, [1, -1, 1]), config=LAYOUT)
    assert got.labels.tolist() == [1, 0, 1]


@pytest.mark.parametrize("label", [2, -2])
def test_a_bad_label_names_its_record(write, label):
    path = labelled(write, [0, 1, label, 1])
    assert f"{path}, record 3" in refusal(lambda: encode(path, config=LAYOUT))


def test_a_size_that_does_not_fit_the_layout(path):
    assert "1,680 bytes, which is not a whole number of 160-byte records" in refusal(source, path)


def test_a_file_that_shrinks_after_it_is_opened(path):
    rows = source(path, **LAYOUT)
    path.write_bytes(path.read_bytes()[:240])
    assert "it has shrunk" in refusal(fitted, rows)


def test_a_file_longer_than_its_samples_gives_the_first(path):
    path.write_bytes(path.read_bytes() + b"part")
    config = {"raw": LAYOUT["raw"] | {"samples": {"train": 33, "valid": 5}}}
    batch = encode(path, config=config, categorical=[identity("C2")])
    np.testing.assert_array_equal(batch.keys[:, 0], RECORDS[:33, 4])


def test_a_file_shorter_than_its_samples_gives_both_sizes(path):
    message = refusal(source, path, raw=LAYOUT["raw"] | {"samples": {"train": 71}})
    assert "1,680 bytes (70 records), but 71 samples need 1,704" in message


def test_several_labels_and_slots_that_share_a_key_space(path):
    config = {"raw": {"labels": 2, "dense": 1, "slots": 3}, "slot_sizes": [4, 50, 2**31]}
    shifted = RECORDS + np.array([0, 0, 0, 0, 4, 54])
    want = [(r[:2], r[2:3], [[key] for key in r[3:]]) for r in shifted.tolist()]
    assert read_back(path, **config) == want
    batch = encode(path, config=config, categorical=[identity("C1"), identity("C2")])
    np.testing.assert_array_equal(batch.keys, shifted[:, 3:5])
