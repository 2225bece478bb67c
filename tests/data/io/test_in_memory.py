"""A request of a few rows is read by a quicker way, which must agree with the usual one."""

from unittest import mock

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

import jctr
from jctr.data.io import in_memory
from jctr.data.io.cells import Column
from jctr.data.io.source import Source

ROWS = 2
KINDS = (
    st.integers(-5, 5),
    st.integers(-(2**64), 2**65),
    st.floats(),
    st.sampled_from(["7", " 7.0", "007", "-9", "1e3", "a", "é", "", "NA"]),
    st.booleans(),
)
COLUMN = st.one_of(
    st.lists(st.none() | kind, min_size=ROWS, max_size=ROWS) for kind in (*KINDS, st.one_of(KINDS))
)


def outcome(columns, reader, kind):
    names = list(columns)
    (part,) = in_memory.open_table(columns, "the table").parts
    block = next(part.read([0], names))()
    try:
        found = getattr(block, reader)([Column(name, kind, ("NA", "-9")) for name in names])
    except jctr.Error as error:
        return str(error)
    return (
        found if reader == "numbers" else (np.where(found.missing, 0, found.values), found.missing)
    )


@hypothesis.given(
    st.lists(COLUMN, min_size=1, max_size=5),
    st.sampled_from(["numbers", "keys"]),
    st.sampled_from(["text", "number"]),
)
@hypothesis.settings(max_examples=300)
def test_reading_columns_together_changes_nothing(values, reader, kind):
    columns = {f"c{at}": column for at, column in enumerate(values)}
    with mock.patch.object(in_memory, "_FEW_ROWS", 0):
        want = outcome(columns, reader, kind)
    np.testing.assert_equal(outcome(columns, reader, kind), want)


def test_items_that_each_have_their_own_key_are_refused_at_once():
    rows = [{"tags": [{f"key{n}": 1} for n in range(50_000)]}]
    with pytest.raises(jctr.Error, match="over 64 different keys"):
        Source.of([in_memory.open_table(rows, "given")]).first_block(["tags"]).column("tags")
