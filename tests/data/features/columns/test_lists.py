import numpy as np
import pyarrow as pa
import pydantic
import pytest

from jctr.data.features.config import FeaturesConfig
from jctr.data.io import cells
from tests.data.helpers import bags, encode, fitted, identity, refusal, source

HISTORY = identity("history", separator="|", pooling="gru")


def table(**columns):
    return pa.table({"y": [1] * len(next(iter(columns.values()))), **columns})


@pytest.mark.parametrize("length", [1, 3, 9])
def test_a_sequence_keeps_its_last_ids_in_order(length):
    rng = np.random.default_rng(0)
    lists = [rng.integers(0, 9, n).tolist() for n in rng.integers(0, 7, 50)]
    rows = table(history=lists, tags=lists, item=list(range(50)))
    columns = [HISTORY | {"max_length": length}, identity("tags", pooling="sum"), identity("item")]

    batch = encode(rows, categorical=columns)

    want = [[item, *(ids[-length:] + [-1] * length)[:length]] for item, ids in enumerate(lists)]
    assert batch.keys.tolist() == want
    assert [[key for key, _ in bag] for (bag,) in bags(batch)] == lists


def test_missing_items_leave_no_gap():
    batch = encode(table(history=["3||4|NA|5", "", None]), categorical=[HISTORY])
    assert batch.keys.tolist() == [[3, 4, 5], [-1] * 3, [-1] * 3]


@pytest.mark.parametrize(("longest", "length"), [(0, 1), (7, 7), (150, 100)])
def test_the_default_length_is_the_longest_list_within_bounds(longest, length):
    rows = table(history=["|".join("1" * longest), ""])
    (field,) = fitted(source(rows), categorical=[HISTORY]).schema.fields
    assert (field.longest, field.length) == (longest, length)


@pytest.mark.parametrize("link", [{"candidate": "item"}, {"table": "goods"}])
def test_a_history_reads_its_candidates_rows_and_counts_unseen_ids_as_one_column(link):
    history = {"name": "history", "separator": " ", "pooling": "attention", "min_count": 1}
    columns = [{"name": "item", "table": "goods"}, history | link]
    encoding = fitted(source(table(item=["a", "b"], history=["b a", "c"])), categorical=columns)

    batch = encode(table(item=["a", "b"], history=["x a", "b y"]), encoding)

    assert [(f.table, f.candidate) for f in encoding.schema.fields] == [
        ("goods", None),
        ("goods", "item"),
    ]
    assert (batch.keys[0, 2], batch.keys[1, 1]) == tuple(batch.keys[:, 0])
    assert encoding.count_unseen(batch).tolist() == [0, 2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pooling": "attention"}, "needs a `candidate`"),
        ({"candidate": "itme"}, "Did you mean 'item'"),
        ({"candidate": "history"}, "not a categorical column of single ids"),
        ({"candidate": "item", "table": "other"}, "Remove its `table`"),
        ({"pooling": "mean", "max_length": 3}, "only applies with `pooling` attention"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(pydantic.ValidationError, match=message):
        FeaturesConfig(label="y", categorical=["item", HISTORY | settings])


def test_a_candidate_that_holds_lists_is_refused():
    rows, columns = table(item=[[1]], history=["1"]), ["item", HISTORY | {"candidate": "item"}]
    assert "the candidate single ids" in refusal(fitted, source(rows), categorical=columns)


def test_weights_in_a_sequence_are_refused():
    rows = table(history=pa.array([[{"id": 1, "weight": 2.0}]], pa.list_(cells.WEIGHTED_ID)))
    assert "gru pooling can't use" in refusal(encode, rows, categorical=[HISTORY])


def aligned(items, kinds, *, separator=None, **own):
    """Each row's items and their kinds. The kinds' missing row is 9."""
    columns = [
        identity("kinds", rows=9, separator=separator),
        identity("items", rows=9, separator=separator, along="kinds", **own),
    ]
    batch = encode({"y": [0] * len(items), "items": items, "kinds": kinds}, categorical=columns)
    return [half.tolist() for half in np.split(batch.keys, 2, axis=1)][::-1]


def test_aligned_lists_stay_so_through_missing_items_and_max_length():
    items = [[1, None, 2, 3, None], [4, 0, 5], [], None, [None, 6]]
    kinds = [[5, 6, 7, None, 8], [1, 2, 3], None, [], [4, None]]
    assert aligned(items, kinds, max_length=2, missing=0) == [
        [[2, 3], [4, 5], [-1, -1], [-1, -1], [6, -1]],
        [[7, 9], [1, 3], [-1, -1], [-1, -1], [9, -1]],
    ]


def test_an_empty_cell_may_be_one_missing_item_between_separators():
    found = aligned(["1", "", "2||3", "4"], ["", "5", "|6|7", "8"], separator="|")
    assert found == [[[1, -1], [-1, -1], [2, 3], [4, -1]], [[9, -1], [-1, -1], [9, 7], [8, -1]]]


@pytest.mark.parametrize("kinds", [[], None, [1, 2], [None, 1]])
def test_aligned_lists_of_unequal_lengths_are_refused(kinds):
    message = refusal(aligned, [[1, 2], [3]], [[1, 2], kinds])
    assert "row 2, column 'kinds'" in message and "is along 'items', which has 1" in message


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        ([{"name": "a", "along": "b"}], "not listed as categorical"),
        ([{"name": "a", "along": "a"}], "nor have its own"),
        (["c", {"name": "a", "along": "c"}, {"name": "b", "along": "c"}], "another `along`"),
        ([{"name": "a", "along": "b"}, {"name": "b", "pooling": "gru", "max_length": 2}], "is cut"),
        (
            [{"name": "a", "along": "b", "candidate": "b"}, "b"],
            "not a categorical column of single",
        ),
    ],
)
def test_lists_that_cannot_be_aligned_are_refused(columns, problem):
    with pytest.raises(ValueError, match=problem):
        FeaturesConfig(label="y", categorical=columns)
