import datetime
import decimal
import itertools
import re
import unicodedata
import uuid

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jctr.data.io import cells
from jctr.data.io.cells import Column
from jctr.data.io.cells.objects import to_arrow
from tests.data.helpers import key, signed

PINNED_KEYS = {
    "0": 0,
    "7": 7,
    " 7\t": 7,
    "7.00": 7,
    "-7": -7,
    "4294967301": 2**32 + 5,
    "18446744073709551615": 2**64 - 1,
    "-9223372036854775808": -(2**63),
    "007": 0xB19E5C56F2BCF864,
    "3e814130": 0x4D859489D34E6249,
    "-0": 0x8E56E730C4927269,
    "1.5": 0x7599CF6A858394DD,
    "+7": 0x91F5F62D8A663074,
    "7.": 0xE994FC2989645CBD,
    "café": 0x9A40A9B974D85A6A,
    "18446744073709551616": 0x06C54E6E2DE7459B,
    "-9223372036854775809": 0xE92554724122756B,
}


def keys(values, kind=None, **rule):
    found = cells.keys(pa.array(values, kind), Column(**rule))
    return [None if absent else int(value) for value, absent in zip(*found, strict=True)]


def test_pinned_keys():
    assert keys(list(PINNED_KEYS)) == list(map(signed, PINNED_KEYS.values()))


near_limits = st.builds(
    lambda limit, step, tail: f"{limit + step}{tail}",
    st.sampled_from([0, 2**63, -(2**63), 2**64, -(2**64), 10**19, 10**20, 2 * 10**19]),
    st.integers(-12, 12),
    st.sampled_from(["", ".0", ".000", ".", ".01", "0"]),
)


@given(st.lists(near_limits | st.text("-+0019. e") | st.text(max_size=80), min_size=1))
def test_keys_match_the_written_rule(texts):
    trimmed = [text.strip(" \t\n\r\v\f") for text in texts]
    assert keys(texts, type="verbatim") == [key(text) if text else None for text in trimmed]
    spaces = [text for text in texts if not text.isascii()]
    composed = [
        re.sub("[\xa0\u202f]", " ", unicodedata.normalize("NFC", text)).strip() for text in spaces
    ]
    assert keys(spaces, pa.string()) == [key(text) if text else None for text in composed]


@pytest.mark.parametrize("kind", ["int8", "uint32", "uint64", "float32", "float64"])
def test_an_integer_is_itself_in_any_type(kind):
    assert keys([7, None, 0], kind) == [7, None, 0]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1.5, "1.5"),
        (True, "True"),
        (b"news", "news"),
        (decimal.Decimal("7.00"), "7"),
        (datetime.date(2024, 2, 1), "2024-02-01"),
    ],
)
def test_a_typed_value_has_the_key_of_its_text(value, text):
    assert keys([value]) == [key(text)]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_a_timestamp_has_one_key_in_every_unit(unit):
    instant = datetime.datetime(2024, 2, 1, 10, 0, 30)
    assert keys([instant], pa.timestamp(unit)) == [key("2024-02-01 10:00:30")]


def test_a_uuid_has_the_key_of_its_text():
    ids = [uuid.UUID(int=7), uuid.UUID(int=2**127 + 0xABC), uuid.UUID(int=2**128 - 1)]
    found = cells.keys(pa.array([*(u.bytes for u in ids), None], pa.uuid())[1:])
    assert found.values[:2].tolist() == [key(str(u)) for u in ids[1:]]
    assert found.missing.tolist() == [False, False, True]


def test_the_top_half_of_uint64_is_kept():
    assert keys([2**63 + 5], "uint64") == keys([str(2**63 + 5)]) == [5 - 2**63]


@pytest.mark.parametrize(
    ("kind", "limit"), [("float32", 2.0**24), ("float64", -(2.0**53)), ("float64", np.inf)]
)
def test_a_float_that_may_have_been_rounded_is_refused(kind, limit):
    with pytest.raises(cells.BadCell, match="too large") as caught:
        keys([2.0**24 - 1, limit], kind)
    assert caught.value.row == 1


def test_a_slice_is_read_from_its_own_start():
    assert cells.keys(pa.array(["1", "2", "x"], pa.large_string())[1:]).values[0] == 2
    lists = cells.key_lists(pa.array([[1], [2, 3], [4]])[1:], Column())
    assert (lists.keys.tolist(), lists.rows.tolist()) == ([2, 3, 4], [0, 0, 1])


@pytest.mark.parametrize("column", [[-999, 3], [-999.0, 3.0], ["-999", "3"], ["-999.0", "3"]])
def test_a_number_that_means_missing_does_so_in_every_type(column):
    assert keys(column, missing=("NA", "-999")) == [None, 3]
    np.testing.assert_equal(
        cells.numbers(pa.array(column), Column(missing=("NA", "-999"))), [np.nan, 3]
    )


def test_numbers_in_text():
    column = pa.array(["1", " 2.5 ", "+3", "-1e3", ".5", "", "NA", None])
    np.testing.assert_equal(
        cells.numbers(column, Column(missing=("NA",))), [1, 2.5, 3, -1e3, 0.5, *[np.nan] * 3]
    )


@pytest.mark.parametrize("row", range(5))
def test_the_first_bad_number_is_named(row):
    with pytest.raises(cells.BadCell, match="not a number") as caught:
        cells.numbers(pa.array(["1"] * row + ["1,5", "2", "x"]))
    assert caught.value.row == row


def test_items_hidden_behind_a_null_list_are_not_read():
    column = pa.ListArray.from_arrays(
        [0, 1, 3, 4], [1, 2, 3, 4], mask=pa.array([False, True, False])
    )
    lists = cells.key_lists(column, Column())
    assert (lists.keys.tolist(), lists.rows.tolist()) == ([1, 4], [0, 2])


@pytest.mark.parametrize(
    ("kind", "spellings"),
    [
        ("boolean", [True, 1, 1.0, "true", "TRUE", "True", "1", "yes"]),
        ("integer", [0, 0.0, "0", "0.00", "0,0", decimal.Decimal("0E-10"), False]),
        ("number", [7.5, "7.50", "+7.5", "0.75e1", decimal.Decimal("7.500"), np.float32(7.5)]),
        ("number", [0.1, np.float32(0.1), float(np.float32(0.1)), "0.10000000149011612"]),
        ("text", ["New York", "New\u00a0York"]),
        ("text", ["Malm\u00f6", "Malmo\u0308", "Malm\u00f6\u00a0", "Malm\u00f6".encode()]),
        (
            "time",
            [
                *(datetime.date(2024, 2, 1), datetime.datetime(2024, 2, 1), 1_706_745_600),
                *("2024-02-01", "2024-02-01T00:00:00.000000000", "2024-02-01 01:00:00+01:00"),
                "1706745600000",
            ],
        ),
    ],
)
def test_a_value_has_one_key_however_it_is_spelt(kind, spellings):
    (found,) = {keys([value], type=kind)[0] for value in spellings}
    assert found is not None


@pytest.mark.parametrize(
    ("kind", "value", "problem"),
    [
        ("boolean", "maybe", "neither true"),
        ("time", "soon", "not a time"),
        ("time", "7", "a time"),
        ("time", "2024030510", "a date's digits"),
        ("integer", "1.15e+18", "rounded"),
        ("integer", "[1, 2", "not one id"),
        ("integer", "Total", "row of totals"),
    ],
)
def test_a_value_of_another_type_is_refused(kind, value, problem):
    with pytest.raises(cells.BadCell, match=problem) as caught:
        keys([None, value], type=kind)
    assert caught.value.row == 1


@pytest.mark.parametrize(
    ("cell", "want"),
    [
        *((text, {1: 1, 22: 1}) for text in ("[1, 22]", "[ 1 22]", "(1, 22)", "{1,22}", "1|22")),
        ("[np.int64(1), np.int64(22)]", {1: 1, 22: 1}),
        ("[1.0, nan, None]", {1: 1}),
        *(
            (text, {"a": 1, "b c": 1})
            for text in ("['a', 'b c']", "['a' 'b c']", "[a, b c]", '{a,"b c"}')
        ),
        ('["a,b", "it\'s"]', {"a,b": 1, "it's": 1}),
        *((text, {"a": 0.5, "b": 2}) for text in ("a:0.5|b:2", "{'a': 0.5, 'b': 2}")),
        ("[('a', 0.5), ('b', 2)]", {"a": 0.5, "b": 2}),
        ({"a": 0.5, "b": 2.0}, {"a": 0.5, "b": 2}),
        *((cell, {7: 2}) for cell in ([{"weight": 2, "id": 7}], "[{'weight': 2, 'id': 7}]")),
        ("[]", {}),
        (7, {7: 1}),
    ],
)
def test_lists_as_programs_write_them(cell, want):
    separator = "|" if "|" in str(cell) else None
    rule = Column(listed=True, separator=separator, weight_separator=":")
    found = cells.key_lists(pa.array([None, cell]), rule)
    assert dict(zip(found.keys, found.weights, strict=True)) == {
        key(str(k)): w for k, w in want.items()
    }
    assert set(found.rows) <= {1}


def test_a_python_list_reads_the_same_whatever_its_neighbours_hold():
    pair, entry = ("b", 2), {"id": "b", "weight": 2}
    weighted = [[pair], [entry], [pair, None], [entry, None], [None, entry, float("nan")]]
    cases = [(row, {"b": 2}) for row in weighted] + [(["a"], {"a": 1}), ([], {})]
    cases += [([item, "a"], {"b": 2, "a": 1}) for item in (pair, entry)]
    for (first, want), (second, _) in itertools.product(cases, repeat=2):
        found = cells.key_lists(to_arrow([first, second]), Column(listed=True))
        keys, weights = (own[found.rows == 0].tolist() for own in found[:2])
        assert (keys, weights) == (list(map(key, want)), list(want.values())), (first, second)
    assert not len(cells.key_lists(to_arrow([[{}]]), Column(listed=True)).keys)


def test_a_list_that_numpy_cut_short_is_refused():
    with pytest.raises(cells.BadCell, match="cut short"):
        cells.key_lists(pa.array([str(np.arange(2000))]), Column(listed=True))


def test_a_duration_is_its_seconds_however_it_is_written():
    words = ["26:02:00.5", "1 days 02:02:00.5", "1 day, 2:02:00.5", "PT93720.5S", "P1DT2H2M0.5S"]
    assert cells.numbers(pa.array(words)).tolist() == [93_720.5] * 5
