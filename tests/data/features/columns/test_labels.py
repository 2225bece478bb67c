import numpy as np
import pyarrow as pa
import pytest

from tests.data.helpers import encode, fitted, refusal, source


def table(labels, **columns):
    return {"y": labels, "a": list(range(len(labels))), **columns}


@pytest.mark.parametrize(
    "labels",
    [
        [1, 0],
        [1.0, -1.0],
        [True, False],
        ["+1", "-1"],
        [" 1.0", "0.00 "],
        ["Yes", "no"],
        ["TRUE", "false"],
        pa.array(["1", "0"]).dictionary_encode(),
    ],
)
def test_spellings(labels):
    assert encode(table(labels)).labels.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("labels", "shown"),
    [
        ([0, 0, 2], "2"),
        ([0, 0, 0.5], "0.5"),
        ([0, 0, None], "a missing value"),
        (["0", "0", "maybe"], "'maybe'"),
        (["0", "0", " "], "' '"),
    ],
)
def test_a_bad_label_is_named_while_fitting(labels, shown):
    message = refusal(fitted, source(table(labels)))
    assert message.startswith(f"the train table, row 3, column 'y': {shown} is not a label.")
    assert "features.label.positive" in message


@pytest.mark.parametrize(
    ("labels", "problem"),
    [
        ([b"0", b"0", b"\xff"], "row 3, column 'y': '\ufffd' is not UTF-8"),
        ([None, [1], [0]], "row 2, column 'y': [1] is not a single value"),
        ([None, None], "row 1, column 'y': a missing value is not a label"),
        ([-1, 0, 1], "holds -1, 0 and 1"),
    ],
)
def test_a_column_that_cannot_be_labels(labels, problem):
    assert problem in refusal(encode, table(labels))


@pytest.mark.parametrize(
    ("labels", "positive"), [([" >50K", "<=50K", ">50K"], ">50K"), ([2.0, 1.0, 2.0], 2)]
)
def test_a_named_positive(labels, positive):
    batch = encode(table(labels), label={"name": "y", "positive": positive})
    assert batch.labels.tolist() == [1, 0, 1]


def test_a_third_value_is_not_taken_for_a_negative():
    message = refusal(
        encode, table(["hi", "lo", "lo", "hi."]), label={"name": "y", "positive": "hi"}
    )
    assert "row 4, column 'y': 'hi.' is not one of the labels 'lo' and 'hi'" in message


def test_a_positive_that_never_occurs():
    message = refusal(encode, table(["hi", "lo"]), label={"name": "y", "positive": "Hi"})
    assert "doesn't hold 'Hi', but 'hi', 'lo'" in message


def test_weights_count_only_with_labels():
    rows = table([0, 1], w=["0", "2.5"])
    encoding = fitted(source(rows), weight="w")
    assert encode(rows, encoding).weights.tolist() == [0, 2.5]
    assert encode({"a": [1, 2]}, encoding, labelled=False).weights.tolist() == [1, 1]


@pytest.mark.parametrize("weight", ["-1", "inf", "1e30", "1e39", "", "NA"])
def test_a_bad_weight(weight):
    message = refusal(encode, table([0, 1], w=["1", weight]), weight="w")
    assert "row 2, column 'w'" in message
    assert "is not a weight" in message


@pytest.mark.parametrize(
    ("values", "label"),
    [
        ([1, 2, 3, 4, 5], {"positive": [4, 5]}),
        (
            ["view", "view", "skip", "buy", "cart"],
            {"positive": ["buy", "cart"], "negative": ["view", "skip"]},
        ),
        (["false", "False", "FALSE", "true", "True"], {"positive": True}),
    ],
)
def test_a_class_may_have_several_values(values, label):
    batch = encode({"y": values, "a": [0] * 5}, label={"name": "y", **label}, categorical="a")
    assert batch.labels.tolist() == [0, 0, 0, 1, 1]


def test_one_of_several_labels_may_be_missing():
    columns = {
        "text": ["yes", "NA", "", "no"],
        "named": ["None", "buy", None, "?"],
        "rate": [0.5, None, -1, 1],
        "amount": ["-1", "NA", "2.5", None],
    }
    label = [
        *("y", "text"),
        {"name": "named", "positive": "buy", "negative": "None"},
        {"name": "rate", "soft": True},
        {"name": "amount", "task": "regression"},
    ]
    batch = encode(table([1, None, -1, float("nan")], **columns), label=label)
    want = [[1, -1, 0, -1], [1, -1, -1, 0], [0, 1, -1, -1], [0.5, -1, -1, 1]]
    np.testing.assert_array_equal(batch.labels.T, [*want, [-1, np.nan, 2.5, np.nan]])


def test_a_label_is_0_wherever_any_that_it_is_given_is():
    rows = table([0, 1, 1, None], cart=[None, 0, None, 1], order=[None] * 3 + [1])
    label = [{"name": "order", "given": "cart"}, {"name": "cart", "given": "y"}, "y"]
    assert encode(rows, label=label).labels.T[:2].tolist() == [[0, 0, -1, 1], [0, 0, -1, 1]]
