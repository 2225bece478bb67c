import pytest

from tests.data.helpers import assert_same, bags, encode, fitted, identity, refusal, source


def fields(count):
    return [identity(f"field_{n}", rows=20) for n in range(count)]


def test_rows_of_any_length_are_one_weighted_list(write):
    path = write("a.libsvm", "+1 3:1 10:.5 # seen\r\n\r\n-1\r\n 1\t7:-2e1  3:1 4:0")
    assert [field.name for field in fitted(source(path)).schema.fields] == ["features"]
    batch = encode(path, categorical=[identity("Features")])
    assert batch.labels.tolist() == [1, 0, 1]
    assert bags(batch) == [[[(3, 1), (10, 0.5)]], [[]], [[(7, -20), (3, 1), (4, 0)]]]


def test_libsvm_libffm_and_a_table_agree(small_chunks, write):
    rows = {"y": [1, 0] * 30, "field_0": [3, 2**64 - 1] * 30, "field_1": [10, 11] * 30}
    svm = write("a.svm.gz", f"1 3:1 10:1\n0 {2**64 - 1}:1 11:1\n" * 30)
    ffm = write("a.txt", f"1 0:3:1 1:10:1\n0 1:11:1 0:{2**64 - 1}:1\n" * 30)
    want = encode(rows, categorical=[{"name": f"field_{n}", "pooling": "mean"} for n in (0, 1)])
    assert_same(encode(svm), want)
    assert_same(encode(ffm, config={"format": "libffm"}), want)


def test_a_libffm_field_may_be_absent_or_repeated(write):
    batch = encode(write("a.ffm", "1 2:5:1 0:1:2 2:6:3\n0 1:4:1\n"), categorical=fields(3))
    assert bags(batch) == [[[(1, 2)], [], [(5, 1), (6, 3)]], [[], [(4, 1)], []]]


def test_a_libffm_field_that_only_some_files_have(write):
    paths = [write("a.ffm", "1 0:1:1\n"), write("b.ffm", "0 0:1:1 1:4:1\n")]
    assert [[len(bag) for bag in row] for row in bags(encode(paths))] == [[1, 0], [1, 1]]


def test_rows_without_labels_keep_their_first_entry(write):
    encoding = fitted(source(write("a.svm", "1 3:1 4:1\n")), categorical=fields(2))
    path = write("b.svm", "5:1 6:2\n")
    assert bags(encode(path, encoding, labelled=False)) == [[[(5, 1)], [(6, 2)]]]
    assert "line 1, column 'y': a missing value is not a label" in refusal(encode, path, encoding)


@pytest.mark.parametrize(
    ("suffix", "line", "problem"),
    [
        ("svm", "1 3:1 4", "'4' is not of the form id:value"),
        ("svm", "1 4:1 qid:1", "'qid:1' is not of the form id:value"),
        ("svm", "1 3:1 4:1e99", "'4:1e99' is not of the form id:value"),
        ("svm", "1 3:1", "1 entries where earlier rows have 2"),
        ("svm", "\t", "only tabs"),
        ("svm", "2 3:1 4:1", "'2' is not a label"),
        ("ffm", "1 3:1", "'3:1' is not of the form field:id:value"),
        ("ffm", "1 2:3:1", "field 2 is above every field at the start"),
    ],
)
def test_a_fault_far_into_a_file(small_chunks, write, suffix, line, problem):
    good = "1 3:1 4:1\r\n\r\n" if suffix == "svm" else "1 0:3:1 1:4:1\n\n"
    path = write(f"a.{suffix}", f"{good * 40}{line}\n{good}")
    message = refusal(encode, path)
    assert message.startswith(f"{path}, line 81")
    assert problem in message
