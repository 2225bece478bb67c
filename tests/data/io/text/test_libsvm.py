import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from jctr.data.config import DataConfig
from jctr.data.io import readers
from tests.data.helpers import (
    assert_same,
    bags,
    cells_of,
    encode,
    fitted,
    identity,
    refusal,
    source,
)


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


def test_what_scikit_learn_writes_with_queries_and_a_comment(small_chunks, tmp_path):
    rng = np.random.default_rng(0)
    matrix = rng.integers(0, 3, (50, 6)) * (rng.random((50, 6)) < 0.5)
    labels, queries, path = rng.integers(0, 2, 50), np.arange(50) // 5, str(tmp_path / "a.svm")
    dump_svmlight_file(matrix, labels, path, query_id=queries, comment="two\nlines")
    batch = encode(path, categorical=[identity("features", rows=6), identity("qid", rows=10)])
    assert bags(batch) == [[[(at, v) for at, v in enumerate(row) if v]] for row in matrix]
    assert_same((batch.labels, batch.keys[:, 0]), (labels, queries))


def test_comments_count_as_lines(small_chunks, write):
    path = write("a.svm", "1 3:1\n# one\n  # two\n" * 40 + "1 x\n")
    assert refusal(encode, path).startswith(f"{path}, line 121")


def rows_of(kind):
    """Three fields, whose ids are numbered one field after another, or aren't."""
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 4, (100, 3)) + np.arange(0, 12, 4)
    return {
        "ascending": rows,
        "by field": rows[:, [2, 0, 1]],
        "shuffled": rng.permuted(rows, axis=1),
        "hashed": (3 * (rows % 4) + rows // 4)[:, ::-1],
    }[kind].tolist()


REWRITES = {
    "same": lambda row: [(at, 1) for at in row],
    "zeros": lambda row: [(at, int(at in row)) for at in range(12)],
    "sorted": lambda row: [(at, 1) for at in sorted(row)],
    "reversed": lambda row: [(at, 1) for at in reversed(row)],
}


@pytest.mark.parametrize("kind", ["ascending", "by field", "shuffled", "hashed"])
@pytest.mark.parametrize("rewrite", ["zeros", "sorted", "reversed"])
def test_later_files_are_read_as_the_training_rows_were(write, kind, rewrite):
    def file(how):
        rows = (" ".join(f"{at}:{v}" for at, v in REWRITES[how](row)) for row in rows_of(kind))
        return write(f"{how}.svm", "".join(f"{at % 2} {row}\n" for at, row in enumerate(rows)))

    config = readers.settled(DataConfig(), train := file("same")).model_dump(mode="json")
    encoding = fitted(source(train, **config))
    want = encode(train, encoding, config=config)
    if kind != "shuffled":
        assert cells_of(source(train, **config)) == cells_of(source(train))
    if kind == "hashed":
        assert "in another order" in refusal(encode, file(rewrite), encoding, config=config)
    else:
        assert_same(encode(file(rewrite), encoding, config=config), want)


def test_fields_that_each_count_from_zero_stay_in_their_places(write):
    rows = np.random.default_rng(0).integers(0, 5, (100, 2)).tolist()
    path = write("a.svm", "".join(f"1 {user}:1 {ad}:1\n" for user, ad in rows))
    layout = readers.settled(DataConfig(), path).libsvm
    found = cells_of(source(path, libsvm=layout), ["field_0", "field_1"])
    assert [[items[0]["id"] for items in row] for row in found] == rows


def test_a_row_with_an_entry_more_than_in_training_is_refused(write):
    layout = readers.settled(DataConfig(), write("a.svm", "1 3:1 7:1\n")).libsvm
    message = refusal(encode, write("b.svm", "1 1:1 3:1 7:1\n"), config={"libsvm": layout})
    assert "line 1: 3 entries where the training rows have 2" in message
