import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.data.helpers import bags, encode, fitted, key, refusal, source


def rows(**columns):
    return {"y": np.arange(len(next(iter(columns.values())))) % 2} | columns


def encoding_of(values, **settings):
    return fitted(source(rows(x=values)), categorical=[{"name": "x", "min_count": 1, **settings}])


def table_rows(encoding, values):
    return encode({"x": values}, encoding, labelled=False).keys[:, 0].tolist()


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["1", "-2", "NA"], "integer"),
        (["true", "FALSE"], "boolean"),
        (["1.5", "2"], "number"),
        (["1.1", "1.10"], "text"),
        (["007", "7"], "text"),
        (["2024-02-01", "2024-02-01T10:00:00Z"], "time"),
        ([None, None], "text"),
    ],
)
def test_a_type_follows_the_values(values, kind):
    assert encoding_of(values).schema.inputs["x"].type == kind


def test_na_is_an_id_beside_nulls():
    assert len(set(table_rows(encoding_of(["NA", "US", None]), ["NA", "US", None]))) == 3


@pytest.mark.parametrize("word", ["NA", "NULL", "\\N"])
def test_a_null_finds_the_row_of_the_word_that_training_had_for_it(word):
    encoding = encoding_of([word, "US", "EU"])
    spelt, null, unseen = table_rows(encoding, [word, None, "new"])
    assert spelt == null != unseen
    assert (key(word) in encoding.vocabularies["x"]) == (word == "NA")


def test_na_is_a_null_if_a_column_of_numbers_has_it_too():
    encoding = fitted(
        source(rows(x=["NA", "US"], price=["NA", "2.5"])), categorical="x", dense="price"
    )
    batch = encode({"x": ["NA"], "price": [1]}, encoding, labelled=False)
    assert batch.keys[0, 0] == encoding.schema.fields[0].missing_row


def test_one_column_may_have_missing_values_of_its_own():
    columns = [{"name": "a", "missing": [0], "min_count": 1}, {"name": "b", "min_count": 1}]
    encoding = fitted(source(rows(a=[0, 1], b=[0, 1])), categorical=columns)
    assert [sorted(keys) for keys in encoding.vocabularies.values()] == [[1], [0, 1]]


@pytest.mark.parametrize(
    ("lists", "want"),
    [
        ([[5, 6, 0], [7, 0, 0], [5, 6, 7]], [[5, 6], [7], [5, 6, 7]]),
        ([[-1, 5, 6], [-1, -1, 0], [5, 0, 7]], [[5, 6], [0], [5, 0, 7]]),
        ([[5, 0, 6], [7, 0, 0], [0, 6, 7]], [[5, 0, 6], [7, 0, 0], [0, 6, 7]]),
    ],
)
def test_padding_is_left_out_but_an_id_of_zero_is_not(lists, want):
    batch = encode(rows(x=np.array(lists)), categorical=[{"name": "x", "ids": "identity"}])
    assert [[item for item, _ in bag] for (bag,) in bags(batch)] == want


@pytest.mark.parametrize(("settings", "ids"), [({}, 2), ({"weight_separator": False}, 3)])
def test_weights_are_recognised_unless_turned_off(settings, ids):
    encoding = encoding_of(["a:0.5|b:2", "a:0.25"], separator="|", **settings)
    assert len(encoding.vocabularies["x"]) == ids


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
def test_the_parts_of_a_time_match_pandas(zone):
    seconds = np.random.default_rng(0).integers(1.6e9, 1.8e9, 3000)
    instants = pd.to_datetime(seconds, unit="s", utc=True)
    local, parts = instants.tz_convert(zone), ["hour", "weekday", "minute", "day", "month"]
    want = np.stack(
        [getattr(local, part.replace("weekday", "day_of_week")) for part in parts], axis=1
    )
    forms = instants, local.astype(str), seconds, seconds * 1000, local.tz_localize(None)
    written = [
        local.strftime(form) for form in ("%Y%m%d%H%M", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p")
    ]
    for values in *forms, *written:
        encoding = fitted(source(rows(t=values)), times={"name": "t", "parts": parts, "zone": zone})
        found = zip(parts, encode(rows(t=values), encoding).keys.T, strict=True)
        got = [encoding.vocabularies[f"t.{part}"][own] for part, own in found]
        np.testing.assert_array_equal(np.stack(got, axis=1), want)


def test_a_day_that_could_be_a_month_asks_for_the_format():
    dates = rows(t=["01/02/2024", "03/02/2024"])
    assert "`format: '%d/%m/%Y'` or `format: '%m/%d/%Y'`" in refusal(fitted, source(dates))
    encoding = fitted(source(dates), times={"name": "t", "format": "%d/%m/%Y"})
    assert [field.name for field in encoding.schema.fields] == ["t.weekday", "t.place"]
    assert sorted(encoding.vocabularies["t.weekday"]) == [3, 5]


def test_a_later_time_takes_the_last_place():
    encoding = fitted(source(rows(t=pd.date_range("2024-01-01", periods=28 * 24, freq="h"))))
    times = ["2024-01-01 00:00", "2024-01-28 23:00", "2030-01-06 23:00"]
    batch = encode({"t": times}, encoding, labelled=False)
    assert batch.keys[:, -1].tolist() == [0, 3, 3]
    np.testing.assert_array_equal(batch.keys[1], batch.keys[2])
    np.testing.assert_allclose(batch.dense[:, 0], [-1, 1, 1])


@pytest.mark.parametrize("pooling", ["mean", "gru"])
@pytest.mark.parametrize("mark", "|^;, ")
def test_lists_without_their_separator_are_refused(mark, pooling):
    lists = [mark.join(ids) for ids in ("abc", "ab", "bc", "a", "cab", "abc")]
    problem = refusal(encoding_of, lists, pooling=pooling)
    assert f"{lists[0]!r} would be one id. Give it `separator: {mark!r}`" in problem


def test_one_list_among_single_ids_needs_the_separator_too():
    assert "'a|b' would be" in refusal(encoding_of, [*"abcdefghijklm", "a|b"], pooling="gru")


@pytest.mark.parametrize("values", [["New York", "Oslo"], ["[1, 2]", "3"], ["[a, b]", "[c]"]])
def test_brackets_and_single_ids_need_no_separator(values):
    assert encoding_of(values, pooling="mean").schema.inputs["x"].listed


@pytest.mark.parametrize("others", [0, 1, 300])
@pytest.mark.parametrize(
    ("value", "shown"),
    [({"a": 1}, """'{"a": 1}'"""), (["é", 2], "['é', '2']")],
)
def test_a_dict_or_a_list_is_no_single_id(value, shown, others):
    problem = refusal(table_rows, encoding_of(["a", "b"]), ["a"] * others + [value])
    assert f"row {others + 1}, column 'x': {shown} is not a single value" in problem


def test_a_list_of_uuids_is_named_in_an_error():
    column = pa.ListArray.from_arrays([0, 1], pa.array([bytes(16)], pa.uuid()))
    assert "row 1, column 'x': [UUID(" in refusal(table_rows, encoding_of(["a", "b"]), column)


def test_a_list_within_a_list_is_shown_as_it_was_given():
    assert "'x': ['a', ['b']] is not" in refusal(
        table_rows, encoding_of(["a", "b"]), [["a", ["b"]]]
    )


@pytest.mark.parametrize("pair", [("b", 0.5), {"id": "b", "weight": 0.5}], ids=str)
def test_a_single_id_in_another_row_leaves_pairs_as_they_are(pair):
    encoding = encoding_of([[("a", 1.5)], [("b", 2.0)]])
    a, b = (encoding.vocabularies["x"].tolist().index(key(word)) for word in "ab")
    batch = encode({"x": [[pair], "a", None, ["b"]]}, encoding, labelled=False)
    assert bags(batch) == [[[(b, 0.5)]], [[(a, 1)]], [[]], [[(b, 1)]]]


def test_text_that_looks_like_a_dict_is_an_id():
    values = ['{"a": 1}', '{"a": 2}']
    assert sorted(table_rows(encoding_of(values, type="text"), values)) == [0, 1]


def test_large_integers_are_bucketed_exactly():
    hours = rows(x=2024010100 + np.arange(2400) % 24)
    assert len(np.unique(encode(hours, dense={"name": "x", "transform": "bucket"}).keys)) == 24


@pytest.mark.parametrize(
    ("features", "problem"),
    [
        ({"categorical": "geo.cty"}, "has no field 'geo.cty'. Did you mean 'geo.city'"),
        ({"dense": {"name": "n", "serve_as": "top"}}, "`serve_as` of column 'n', 'top', is not a"),
        ({"categorical": {"name": "n", "pooling": "sum", "serve_as": 1}}, "`serve_as: ''`"),
    ],
)
def test_a_setting_that_cannot_be_meant_is_refused(features, problem):
    assert problem in refusal(fitted, source(rows(geo=[{"city": "a"}] * 2, n=[1, 2])), **features)
