import struct
from collections import Counter

import numpy as np
import pytest
import xxhash

from jctr.data.features.config import USUAL_MISSING
from tests.data.helpers import (
    bags,
    dataset,
    encode,
    fitted,
    fmix64,
    held_out,
    identity,
    key,
    refusal,
    source,
)


def table(**columns):
    return {"y": [0] * len(next(iter(columns.values()))), **columns}


def test_a_vocabulary_orders_ids_by_count_then_has_missing_and_rare_rows():
    train = table(a=["x", "x", "z", "z", "z", "once", None])
    encoding = fitted(source(train), categorical=[{"name": "a", "min_count": 2}])
    batch = encode(table(a=["z", "x", None, "once", "new"]), encoding)
    assert batch.keys[:, 0].tolist() == [0, 1, 2, 3, 3]
    assert encoding.schema.tables[0].rows == 4
    assert encoding.count_unseen(batch).tolist() == [2]


@pytest.mark.parametrize("limit", [None, 20])
def test_counts_add_up_over_many_chunks(small_chunks, limit):
    ids = np.random.default_rng(0).zipf(1.2, 1000) % 300 * 2**33 - 2**35
    rows = source(table(a=ids))
    encoding = fitted(rows, categorical=[{"name": "a", "min_count": 2, "rows": limit}])
    counts = Counter(ids.tolist())
    want = sorted((i for i in counts if counts[i] >= 2), key=lambda i: (-counts[i], i))[:limit]
    assert encoding.vocabularies["a"].tolist() == want
    keys = dataset(rows, encoding, 1000).fullest_batch("train").keys[:, 0]
    assert keys.tolist() == [want.index(i) if i in want else len(want) + 1 for i in ids]


@pytest.mark.parametrize("ids", ["vocabulary", "hash", "identity"])
def test_every_spelling_of_missing_has_the_missing_row(ids):
    rows = table(a=[None, "", " ", *USUAL_MISSING])
    encoding = fitted(source(table(a=["0", *rows["a"]])), categorical=[{"name": "a", "ids": ids}])
    assert set(encode(rows, encoding).keys[:, 0]) == {encoding.schema.tables[0].id_rows}


def test_a_spelling_of_missing_can_be_an_id():
    batch = encode(table(a=["NA", ""]), categorical=[{"name": "a", "min_count": 1}], missing=[])
    assert batch.keys[:, 0].tolist() == [0, 1]


@pytest.mark.parametrize("bad", [14, -1, 2**32 + 5, "new", 1.5])
def test_identity_refuses_what_is_not_a_row(bad):
    encoding = fitted(source(table(a=range(14))), categorical=[identity("a")])
    assert encode(table(a=[13, 0]), encoding).keys[:, 0].tolist() == [13, 0]
    message = refusal(encode, table(a=[13, bad]), encoding)
    assert f"row 2, column 'a': {bad!r} is not an integer from 0 to 13" in message


@pytest.mark.parametrize("bad", [-1, 2**31, "text"])
def test_identity_cannot_be_sized_for_what_is_not_a_row(bad):
    message = refusal(fitted, source(table(a=[1, bad])), categorical=[identity("a")])
    assert f"row 2, column 'a': {bad!r} can't be a row number" in message


def test_identity_has_room_for_held_out_ids():
    train, valid = held_out(source(table(a=range(10))), share=0.2, by="last")
    encoding = fitted(train, categorical=[identity("a")])
    assert dataset(valid, encoding, 2).fullest_batch("train").keys[:, 0].tolist() == [8, 9]


def test_columns_that_share_a_table_share_ids_and_counts_but_not_missing_rows():
    rows = table(a=["x", "p", None], b=[None, "q", "x"], c=["x|r", "", "x"])
    columns = [{"name": name, "table": "t", "min_count": 4} for name in "abc"]
    columns[2]["separator"] = "|"
    encoding = fitted(source(rows), categorical=columns)
    batch = encode(rows, encoding)
    assert [(t.name, t.id_rows, t.rows) for t in encoding.schema.tables] == [("t", 1, 7)]
    assert batch.keys.tolist() == [[0, 3], [2, 4], [1, 0]]
    assert bags(batch) == [[[(0, 0.5), (6, 0.5)]], [[]], [[(0, 1)]]]
    assert encoding.count_unseen(batch).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "lists",
    [
        ["4|0| 4|2", "2", "", None, "|NA|"],
        [[4, 0, 4, 2], [2], [], None, [None]],
        [["4", "0", 4.0, 2], 2, [], np.nan, [""]],
    ],
)
def test_lists_are_summed_or_averaged_and_may_be_empty(lists):
    columns = [identity("s", separator="|", pooling="sum"), identity("m", separator="|")]
    assert bags(encode(table(s=lists, m=lists), categorical=columns)) == [
        [[(4, 1), (0, 1), (4, 1), (2, 1)], [(4, 0.25), (0, 0.25), (4, 0.25), (2, 0.25)]],
        [[(2, 1)], [(2, 1)]],
        *[[[], []]] * 3,
    ]


@pytest.mark.parametrize("nothing", [[], None, ""])
def test_a_column_of_nothing_but_empty_lists(nothing):
    batch = encode(table(a=[nothing] * 2), categorical=[{"name": "a", "pooling": "sum"}])
    assert bags(batch) == [[[]], [[]]]
    assert set(batch.lists.ids) == {-1}
    assert batch.lists.weights is None


def test_an_id_out_of_range_in_a_list_names_its_row():
    message = refusal(encode, table(a=[[1, 2, 3], [4, 9]]), categorical=[identity("a", rows=5)])
    assert "row 2, column 'a': [4, 9] holds an id that is not an integer from 0 to 4" in message


def test_weights_on_ids_are_never_dropped(write):
    encoding = fitted(
        source(table(features=[[3]])), categorical=[identity("features", pooling="sum")]
    )
    message = refusal(encode, write("a.libsvm", "1 3:1\n1 3:2\n"), encoding)
    assert "line 2, column 'features'" in message
    assert "has weights" in message


def test_a_cross_is_hashed_from_its_columns_keys():
    rows = table(a=["x", "x", None], b=[1, 2, 2])
    cross = {"columns": ["a", "b"], "ids": "hash", "rows": 1000}
    pairs = [struct.pack("<2q", key(a or ""), b) for a, b in zip(rows["a"], rows["b"], strict=True)]
    want = [[fmix64(xxhash.xxh64_intdigest(pair)) % 1000] for pair in pairs]
    assert encode(rows, categorical=[], crosses=[cross]).keys.tolist() == want


def test_a_number_is_crossed_by_its_bucket():
    rows = table(a=["p", "q"] * 500, x=np.linspace(0, 1, 1000))
    number = {"name": "x", "transform": "bucket", "buckets": 4}
    keys = encode(rows, dense=[number], categorical=["a"], crosses=[["a", "x"]]).keys
    assert (
        len(set(keys[:, 2])) == len(np.unique(keys[:, :2], axis=0)) == len(np.unique(keys, axis=0))
    )
    assert 4 <= len(set(keys[:, 2])) < 100


@pytest.mark.parametrize(
    ("features", "problem"),
    [
        ({"dense": [{"name": "x", "transform": "log"}], "crosses": [["a", "x"]]}, "can't use 'x'"),
        ({"categorical": [{"name": "a", "separator": "|"}], "crosses": [["a", "x"]]}, "use 'a'"),
        ({"categorical": ["a", "Y"]}, "'Y' is the label of the train table"),
        ({"categorical": []}, "nothing to learn from"),
    ],
)
def test_features_that_cannot_be_made(features, problem):
    assert problem in refusal(encode, table(a=["p"], x=[1.0]), **features)
