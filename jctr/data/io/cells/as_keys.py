"""A column of single ids as 64-bit keys."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy import uint64

from jctr._util.loops import compiled, inlined, read_only, word_at
from jctr.data.hashing import xxh64
from jctr.data.io.cells.as_text import (
    NAME_A_FIELD,
    WITH_DICTS,
    matching,
    nulls,
    plain_number,
    refuse,
    respelt,
    text,
)
from jctr.data.io.cells.as_times import times
from jctr.data.io.cells.column import Column, Type

INTEGER = r"(?:0|-?[1-9]\d*)(?:\.0+)?"
WHOLE = rf"{INTEGER}|-?\d+,00?"
_NO_INTEGERS = {
    r"-?\d(?:[.,]\d+)?[eE]\+?\d\d": "may have been rounded. Write the id with all its digits.",
    r"[\[{].*|\d+(?:[,|;^ ]+\d+)+": "is not one id. Write a list in brackets, as [1, 2].",
    r"(?i:(?:grand )?totals?|sum):?": "is not an id. Remove the row of totals.",
}
NUMERIC = "integer", "number", "boolean"
"""The types in which a number is one id however it is spelt."""
_TEXT = Column()
_ZERO, _NINE, _MINUS, _POINT = b"09-."
_LETTERS = uint64(0x4040404040404040)
"""In each byte, a bit that letters have and that digits, signs and points lack."""


class Keys(NamedTuple):
    """Ids as 64-bit patterns held in signed integers, and which of them are missing."""

    values: np.ndarray
    missing: np.ndarray


def keys(column: pa.Array, rule: Column = _TEXT) -> Keys:
    """An integer is itself, a time is its microseconds, and any other text is its XXH64."""
    if column.type == WITH_DICTS:
        refuse(matching(column.storage, r"\{.*\}"), NAME_A_FIELD)
    if rule.type == "time":
        found = times(column, rule)
        return Keys(np.nan_to_num(found).astype(np.int64), np.isnan(found))
    if pa.types.is_integer(column.type):
        values, absent = column.fill_null(0).to_numpy().astype(np.int64, copy=False), nulls(column)
    elif pa.types.is_floating(column.type):
        values, absent = _keys_of_floats(column, rule.type)
    else:
        words = text(column, rule.missing, verbatim=rule.type == "verbatim")
        values, absent = _keys_of_words(words, rule.type)
    if rule.sentinels:
        absent = absent | np.isin(values, _spelt(list(rule.sentinels), rule))
    if rule.type == "boolean":
        remedy = "Correct it, or train with `type: text` for this column."
        refuse(~absent & (values >> 1 != 0), f"is neither true nor false. {remedy}")
    if rule.fill is None:
        return Keys(values, absent)
    return Keys(np.where(absent, _spelt([rule.fill], rule), values), np.zeros_like(absent))


def _spelt(words: list[str], rule: Column) -> np.ndarray:
    """The keys of values that a config gives."""
    return keys(pa.array(map(plain_number, words) if rule.type in NUMERIC else words)).values


def _keys_of_floats(column: pa.Array, kind: Type) -> Keys:
    values = column.to_numpy(zero_copy_only=False)
    refuse(
        np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1),
        "is too large for a float to hold as an exact id. Store the column as integers or text.",
    )
    absent = np.isnan(values)
    found = np.where(absent, 0, values).astype(np.int64)
    if (fractions := ~absent & (found != values)).any():
        words = text(column.filter(fractions))
        found[fractions] = _keys_of_words(words, "number" if kind in NUMERIC else kind).values
    return Keys(found, absent)


def _keys_of_words(words: pa.Array, kind: Type = "text") -> Keys:
    _, offsets, data = words.buffers()
    bounds = np.frombuffer(offsets, np.int64)[words.offset :][: len(words) + 1]
    found, hashed, absent = np.empty(len(words), np.int64), np.empty(len(words), bool), nulls(words)
    _keys_of_text(read_only(data or b""), bounds, found, hashed)
    if kind in NUMERIC and (odd := hashed & ~absent).any():
        for pattern, problem in _NO_INTEGERS.items() if kind == "integer" else ():
            refuse(odd & matching(words, pattern) & ~matching(words, WHOLE), problem)
        found[odd] = _keys_of_words(respelt(words.filter(odd), plain_number)).values
    return Keys(found, absent)


@compiled
def _keys_of_text(
    data: np.ndarray, bounds: np.ndarray, keys: np.ndarray, hashed: np.ndarray
) -> None:
    for i in range(len(keys)):
        hashed[i], keys[i] = key_of(data, bounds[i], bounds[i + 1])


@inlined
def key_of(data: np.ndarray, start: int, stop: int) -> tuple[bool, uint64]:
    """Whether the text in `data[start:stop]` is hashed, and its key."""
    # Finding the first letter of a hexadecimal id one byte at a time would mispredict branches.
    if stop - start < 8 or not word_at(data, start, 8) & _LETTERS:
        is_integer, value = integer(data, start, stop)
        if is_integer:
            return False, value
    return True, xxh64(data, start, stop)


@inlined
def integer(data: np.ndarray, start: int, stop: int) -> tuple[bool, uint64]:
    """Matches `(0|-?[1-9][0-9]*)(\\.0+)?` within [-2^63, 2^64), giving the value modulo 2^64."""
    negative = start < stop and data[start] == _MINUS
    first = at = start + 1 if negative else start
    value = uint64(0)
    while at < stop and _ZERO <= data[at] <= _NINE:
        digit = uint64(data[at] - _ZERO)
        if at - first >= 19 and value > (uint64(0xFFFFFFFFFFFFFFFF) - digit) // uint64(10):
            return False, value
        value = value * uint64(10) + digit
        at += 1
    if at == first or (data[first] == _ZERO and (negative or at - first > 1)):
        return False, value
    if stop - at >= 2 and data[at] == _POINT:
        at += 1
        while at < stop and data[at] == _ZERO:
            at += 1
    if at < stop or (negative and value > uint64(1) << uint64(63)):
        return False, value
    return True, uint64(0) - value if negative else value
