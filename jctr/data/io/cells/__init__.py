"""Reads an Arrow column as text, numbers, keys, lists or times, alike for every file format.

What a value becomes depends on the value and on its `Column` alone, never on its neighbours.
"""

from jctr.data.io.cells.as_keys import INTEGER, NUMERIC, WHOLE, Keys, key_of, keys
from jctr.data.io.cells.as_lists import (
    BRACKETED,
    WEIGHT_NAMES,
    WEIGHTED_ID,
    Entries,
    Items,
    KeyLists,
    entries,
    field,
    items,
    key_lists,
    vectors,
)
from jctr.data.io.cells.as_numbers import numbers
from jctr.data.io.cells.as_text import (
    MIXED,
    NUMBER,
    WITH_DICTS,
    BadCell,
    decoded,
    is_list,
    is_number,
    matching,
    nulls,
    refuse,
    text,
)
from jctr.data.io.cells.as_times import EPOCH, ISO, times
from jctr.data.io.cells.column import Column

__all__ = [
    "BRACKETED",
    "EPOCH",
    "INTEGER",
    "ISO",
    "MIXED",
    "NUMBER",
    "NUMERIC",
    "WEIGHTED_ID",
    "WEIGHT_NAMES",
    "WHOLE",
    "WITH_DICTS",
    "BadCell",
    "Column",
    "Entries",
    "Items",
    "KeyLists",
    "Keys",
    "decoded",
    "entries",
    "field",
    "is_list",
    "is_number",
    "items",
    "key_lists",
    "key_of",
    "keys",
    "matching",
    "nulls",
    "numbers",
    "refuse",
    "text",
    "times",
    "vectors",
]
