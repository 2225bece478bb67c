"""The reader of bare cells, against Arrow's parser on the same text."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jctr.data.features.columns import labels
from jctr.data.io import bare_text, lines
from jctr.data.io.cells import Column
from jctr.data.io.text import delimited, layout, numerals
from jctr.errors import Error

NAMES = ["c", "a"]
WORDS = ["", "0", "1", "9", "-", "+", ".", "e", "NA", "na", "true", "68fd1e64", "12345678", "?"]
CELL = st.lists(st.sampled_from(WORDS), max_size=3).map("".join)
quick = settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])


def outcomes(content, missing=("NA", "?"), kind="text"):
    """What each way of reading a chunk gives, or its error."""
    chunk = lines.Lines("a.csv", content.encode(), 1)
    rows = len(list(chunk.numbered()))

    columns = [Column(name, kind, missing) for name in NAMES]

    def keys(block):
        values, absent = block.keys(columns)
        return np.where(absent, 0, values), absent

    def outcome(read):
        try:
            found = layout.Layout(tuple("abc"), ","), numerals.Marks()
            return read(delimited.parse(*found, chunk, rows, NAMES).take(np.arange(rows)[::-1]))
        except Error as error:
            return str(error)

    def clicks(block):
        plain = block.zeros_and_ones("a")
        return block.read("a", labels.labels, None) if plain is None else plain

    readers = keys, lambda b: b.numbers(columns), lambda b: b.column("c").to_pylist(), clicks
    return list(map(outcome, readers))


def assert_as_arrow(content, *rule):
    got = outcomes(content, *rule)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bare_text, "parse", lambda *_: None)
        np.testing.assert_equal(got, outcomes(content, *rule))


@quick
@given(
    st.lists(st.tuples(CELL, CELL, CELL), min_size=1, max_size=3),
    st.sampled_from([(), ("NA", "?"), ("-1", "NA")]),
    st.sampled_from(["text", "integer", "number", "boolean", "time", "verbatim"]),
)
def test_bare_cells_read_as_arrow_reads_them(rows, missing, kind):
    content = "".join(",".join(row) + "\n" for row in rows)
    assert bare_text.parse(lines.Lines("", content.encode(), 1), ",", (len(rows), 3), {})
    assert_as_arrow(content, missing, kind)


@quick
@given(
    st.lists(
        st.sampled_from(["1,2,3\n", "1,2\n", "1,", ",", "\n", "\r", " ", '"', "é"]), min_size=1
    )
)
def test_any_other_text_is_left_to_arrow(pieces):
    assert_as_arrow("4,5,6\n" + "".join(pieces))


def test_counts_are_exact_and_decimals_are_rounded_correctly():
    rng = np.random.default_rng(0)
    digits = [str(rng.integers(10**n)) for n in rng.integers(1, 16, 3000)]
    words = [f"-{d[:1]}.{d[1:]}" if n % 2 else f"{d[:5]}.{d[5:]}" for n, d in enumerate(digits)]
    words += digits
    numbers = outcomes("".join(f"{word},,{word}\n" for word in words))[1]
    assert numbers[::-1, 0].tolist() == list(map(float, words))


@pytest.mark.parametrize("odd", ["/", ":", "2", "10", "01", "-1", "", "1/", ":1"])
def test_the_neighbours_of_digits_and_of_labels_are_told_from_them(odd):
    assert_as_arrow(f"0,,1\n{odd},,{odd}\n1,,1234567\n")
