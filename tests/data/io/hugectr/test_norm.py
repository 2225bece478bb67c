import struct
import tracemalloc

import hypothesis
import numba
import numpy as np
import pytest
from hypothesis import strategies as st

from jctr.data.io.hugectr import norm_index, norm_plain, norm_records, sample_writers
from jctr.data.io.samples import KEY_TYPES as DTYPES
from jctr.data.io.samples import Columns, Samples
from jctr.errors import Error
from tests.data.helpers import (
    assert_same,
    bags,
    dataset,
    encode,
    fitted,
    held_out,
    identity,
    refusal,
    source,
)
from tests.data.io.hugectr.hugectr_bytes import draw, header, norm, parse_norm, read_back

CHECKS, KEY_TYPES = ["Sum", "None"], ["I32", "I64"]
KEYS = {"I32": (0, 2**32), "I64": (-(2**63), 2**63 - 1)}
RECORD = 5 + 4 * 3 + 8 * 3


@pytest.fixture
def small_steps(small_chunks, monkeypatch):
    """Makes the walk through a small file refill its buffer, and outgrow it."""
    monkeypatch.setattr(norm_index, "FIRST_BYTES", 20)
    monkeypatch.setattr(norm_index, "STEP_BYTES", 150)


def as_table(samples, *, lists):
    labels, dense, slots = zip(*samples, strict=True)
    table = {"y": np.array(labels)[:, 0], **dict(zip(["I1", "I2"], np.array(dense).T, strict=True))}
    for at, column in enumerate(zip(*slots, strict=True)):
        table[f"C{at + 1}"] = list(column) if lists else [k[0] if k else None for k in column]
    return table


def written_back(path, folder, columns, **layout):
    chunks = source(path).map(lambda _, block: Samples.read(block, columns), columns.names)
    sample_writers.write_norm(folder / "back.data", chunks, **layout)
    return (folder / "back.data").read_bytes()


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("key_type", KEY_TYPES)
@pytest.mark.parametrize("shape", [{}, {"nnz": (0, 3), "labels": 2}, {"dense": 0, "slots": 1}])
def test_every_layout_is_detected_read_and_written_back(
    small_steps, write, tmp_path, check, key_type, shape
):
    samples = draw(70, keys=KEYS[key_type], **shape)
    path = write("a.data", norm(samples, check, key_type))
    assert read_back(path) == samples
    columns = Columns.numbered(*map(len, samples[0]), "y")
    assert (
        written_back(path, tmp_path, columns, check=check, key_type=key_type) == path.read_bytes()
    )


def test_the_real_file_holds_its_text_and_is_written_back_exactly(real_data, tmp_path):
    folder = real_data / "hugectr-files"
    text = [line.split() for line in (folder / "test.txt").read_text().splitlines()]
    want = [
        ([float(row[0])], np.float32(row[1:14]).tolist(), [[int(key)] for key in row[14:]])
        for row in text
    ]
    assert read_back(folder / "file_list_test.txt") == want
    path, columns = (
        folder / "criteo_test" / "sparse_embedding0.data",
        Columns.numbered(1, 13, 26, "y"),
    )
    assert written_back(path, tmp_path, columns, check="Sum", key_type="I64") == path.read_bytes()


@pytest.mark.parametrize(
    ("nnz", "features"),
    [
        ((1, 1), {"dense": ["I1", "I2"], "categorical": ["C1", "C2", identity("C3")]}),
        ((1, 1), {"dense": ["I2", "I1"], "categorical": ["C3", "c1"], "crosses": [["C1", "I2"]]}),
        ((1, 1), {"dense": ["C2"], "categorical": ["C1", "C3"], "missing": ["2"]}),
        ((0, 3), {"dense": ["I1"], "categorical": ["C3", {"name": "C1", "pooling": "sum"}]}),
    ],
)
def test_batches_match_those_of_a_table(small_chunks, write, nnz, features):
    samples = draw(300, nnz=nnz, keys=(0, 9))
    path, table = write("a.data", norm(samples)), as_table(samples, lists=nnz != (1, 1))

    def batches(data):
        train, _ = held_out(source(data), share=0.1)
        return list(dataset(train, fitted(train, **features), 32, seed=1).batches("train"))

    assert_same(batches(path), batches(table))


def test_a_slot_is_a_list_in_every_file_if_it_is_in_one(write):
    samples = [([1], [], [[4], [5]]), ([0], [], [[6], [7, 8]])]
    paths = [write(f"{at}.data", norm([sample])) for at, sample in enumerate(samples)]
    batch = encode(paths, categorical=[identity("C1"), identity("C2")])
    assert batch.keys.tolist() == [[4], [6]]
    assert bags(batch) == [[[(5, 1)]], [[(7, 0.5), (8, 0.5)]]]


def test_where_training_had_single_ids_an_empty_slot_is_missing_and_a_list_an_error(write):
    encoding = fitted(source(write("a.data", norm(draw(40, keys=(0, 3))))))
    samples = [*draw(20, nnz=(0, 1), keys=(0, 3)), *draw(1, nnz=(0, 0))]
    got = encode(write("b.data", norm(samples)), encoding)
    assert_same(got, encode(as_table(samples, lists=False), encoding))
    path = write("c.data", norm([*samples, ([1], [0, 0], [[1], [1, 2], [1]])]))
    assert f"{path}, record 22, column 'C2': [1, 2] is not" in refusal(encode, path, encoding)


def test_lists_that_add_up_to_one_key_a_slot_are_still_lists(small_steps, write):
    samples = [*draw(9), ([1], [0, 0], [[], [1, 2], [3]])]
    assert read_back(write("a.data", norm(samples))) == samples


def test_a_file_with_no_records_adds_none(write):
    samples = draw(3)
    paths = [write("a.data", norm(samples)), write("b.data", header("Sum", 0, 1, 2, 3))]
    assert read_back(paths) == samples


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("key_type", KEY_TYPES)
def test_a_file_unlike_its_config_gives_field_found_and_expected(write, check, key_type):
    path = write("a.data", norm(draw(5), check, key_type))
    (other_check,), (other_type,) = {*CHECKS} - {check}, {*KEY_TYPES} - {key_type}
    for layout, problem in [
        ({"check": other_check}, f"error_check is {check}, but {other_check} was expected"),
        ({"key_type": other_type}, f"key type is {key_type}, but {other_type} was expected"),
        ({"slots": 26}, "slot_num is 3, but 26 was expected"),
        ({"labels": 1, "dense": 13}, "dense_dim is 2, but 13 was expected"),
    ]:
        message = refusal(source, path, norm=layout)
        assert message.startswith(f"{path}, offset ") and problem in message


def test_files_of_one_split_must_agree(write):
    paths = [write("a.data", norm(draw(2))), write("b.data", norm(draw(2, slots=4)))]
    assert f"{paths[1]}, offset 36: slot_num is 4, but 3" in refusal(source, paths)


def test_a_split_has_its_first_files_key_type_unless_that_has_no_keys(write):
    narrow, wide = (write(f"{name}.data", norm(draw(2), "Sum", name)) for name in KEY_TYPES)
    assert f"{wide}, offset 69: the key type is I64, but I32" in refusal(source, [narrow, wide])
    keyless = write("a.data", norm([([1], [0, 0], [[], [], []])]))
    assert source([keyless, narrow]).rows == source([keyless, wide]).rows == 3


def test_the_config_may_divide_the_floats_another_way(write):
    path = write("a.data", norm([([1], [0, 0.5], [[7]])]))
    assert read_back(path, norm={"labels": 2, "dense": 1}) == [([1, 0], [0.5], [[7]])]


def test_a_file_that_fits_both_key_types_needs_to_be_told(write):
    both = header("None", 1, 1, 0, 2) + struct.pack("<f6i", 1, 1, 5, 3, 1, 7, 0)
    assert parse_norm(both, "I32") and parse_norm(both, "I64")
    path = write("a.data", both)
    assert "Set data.norm.key_type" in refusal(source, path)
    assert read_back(path, norm={"key_type": "I64"}) == parse_norm(both, "I64")


@pytest.mark.parametrize("rows", [10, 3000, 70_000])
def test_a_bad_check_byte_gives_its_offset(write, rows):
    """The sizes put it in the first glance, beyond that, and in a second chunk."""
    record = norm(draw(1))[69:]
    data = bytearray(header("Sum", rows, 1, 2, 3) + record * rows)
    data[at := len(data) - RECORD - 1] ^= 1
    path = write("a.data", bytes(data))
    assert refusal(encode, path).startswith(
        f"{path}, offset {at}, record {rows - 1}: the check byte is {record[-1] ^ 1}, but the "
        f"record sums to {record[-1]}."
    )


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (norm(draw(9))[:30], "offset 30: the file ends within its header"),
        (norm(draw(9))[:-3], f"offset {69 + 8 * RECORD}, record 9: the file ends before"),
        (norm(draw(9), "None", "I64")[:-3], f"offset {64 + 8 * 48}, record 9: the file ends"),
        (norm(draw(9)) + b"..", f"offset {69 + 9 * RECORD}, record 10: there are bytes after"),
        (header("Sum", 1, 1, 2, 3)[:-1] + b"\0", "offset 68: the header's check byte is 0"),
        (norm(draw(1), "Sum", "I64")[:-1] + b"?", "offset 121, record 1: the check byte is 63"),
        (header("Sum", 2**60, 1, 2, 3), f"offset 12: number_of_records is {2**60:,}"),
        (header("None", -1, 1, 2, 3), "offset 8: number_of_records is -1"),
        (header("None", 0, 1, 2**40, 3), f"offset 24: dense_dim is {2**40:,}"),
        (header("None", 0, 1, 2, -3), "offset 32: slot_num is -3"),
        (
            header("None", 1, 1, 0, 1) + struct.pack("<fi", 0, 2**31 - 1),
            "offset 68, record 1: slot",
        ),
        (header("None", 1, 1, 0, 1) + struct.pack("<fi", 0, -1), "slot 1 claims -1 keys"),
        (header("Sum", 1, 1, 0, 0) + struct.pack("<ifB", 9, 0, 0), "length is given as 9, but"),
        (b"label,price\n" * 9, "offset 0: error_check is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_placed_before_anything_large_is_allocated(write, data, problem):
    path = write("a.data", data)
    refusal(source, path, format="norm")  # compiles
    tracemalloc.start()
    message = refusal(source, path, format="norm")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert message.startswith(f"{path}, offset") and problem in message
    assert peak < 1 << 20


def test_a_compressed_file_is_refused(write):
    assert "Decompress" in refusal(source, write("a.data.gz", norm(draw(1))), format="norm")


@pytest.fixture(scope="module")
def bounds_checked():
    """The decoder's loops compiled again, to raise on any index out of bounds."""
    checked = numba.njit(boundscheck=True)
    with pytest.MonkeyPatch.context() as patch:
        for name in "word_at", "_key", "_sum", "_decode":
            patch.setattr(norm_records, name, checked(getattr(norm_records, name).py_func))
        patch.setattr(norm_index, "FIRST_BYTES", 50)
        yield


@hypothesis.settings(max_examples=400)
@hypothesis.given(
    check=st.sampled_from(CHECKS),
    key_type=st.sampled_from(KEY_TYPES),
    nnz=st.sampled_from([(1, 1), (0, 2)]),
    edits=st.lists(st.tuples(st.integers(0, 400), st.sampled_from([0, 1, 2, 9, 255])), max_size=3),
    cut=st.just(0) | st.integers(0, 90),
)
def test_any_damage_gives_the_reference_samples_or_an_error(
    bounds_checked, tmp_path_factory, check, key_type, nnz, edits, cut
):
    data = bytearray(norm(draw(6, nnz=nnz), check, key_type))
    for at, byte in edits:
        data[-1 - at % len(data)] = byte
    data = bytes(data[: len(data) - cut])
    (path := tmp_path_factory.getbasetemp() / "damaged.data").write_bytes(data)
    try:
        got = read_back(path, format="norm", norm={"key_type": key_type})
    except Error as error:
        assert str(error).startswith(f"{path}, offset")
        got = None
    np.testing.assert_equal(got, parse_norm(data, key_type))


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize(("key_type", "dense"), [("I32", 2), ("I64", 0)])
def test_the_loop_for_plain_records_agrees_with_the_general_one(
    write, monkeypatch, check, key_type, dense
):
    samples = draw(5, keys=KEYS[key_type], dense=dense)
    start, whole = len(header(check, 0, 0, 0, 0)), norm(samples, check, key_type)
    layout = norm_records.Header(check == "Sum", 5, 1, dense, 3)
    span = norm_index.Span(start, len(whole) - start, 0, 5)
    monkeypatch.setattr(norm_plain, "_MANY", 1)
    monkeypatch.setattr(norm_plain, "_PIECE_BYTES", span.size // 2)  # 2 records, 2 and then 1

    for damaged in range(start, len(whole) + 1):
        data = np.frombuffer(whole, np.uint8) ^ (np.arange(len(whole)) == damaged)
        plain = norm_plain.read(str(write("a", data.tobytes())), span, layout, DTYPES[key_type])
        general = norm_records.decode(data[start:], layout, DTYPES[key_type], 5)
        if general.stop == norm_records.Stop.DONE and not general.lists.any():
            assert_same(vars(plain), vars(general.samples))
        else:
            assert plain is None
    assert plain
