"""Reads an Arrow column as numbers, keys, labels or lists, alike for every file format."""

import contextlib
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import uint64

from jctr._util.loops import compiled, inlined, read_only, word_at
from jctr.data.features.config import MAX_LIST_IDS
from jctr.data.hashing import xxh64

WEIGHTED_ID = pa.struct([("id", pa.int64()), ("weight", pa.float32())])
"""The items of a list whose ids carry weights, as libsvm's do."""
_LETTERS = uint64(0x4040404040404040)
"""In each byte, a bit that letters have and that digits, signs and points lack."""


class BadCell(Exception):
    """A value that can't be read. The caller knows its file and column, and words the error."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


class Keys(NamedTuple):
    """Ids as 64-bit patterns held in signed integers, and which of them are missing."""

    values: np.ndarray
    missing: np.ndarray


class KeyLists(NamedTuple):
    """The lists of one column, laid end to end."""

    keys: np.ndarray
    weights: np.ndarray
    rows: np.ndarray
    """The row that each key is in, ascending."""


def refuse(bad: np.ndarray, problem: str) -> None:
    """Raises for the first row that `bad` marks."""
    if bad.any():
        raise BadCell(int(bad.argmax()), problem)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


@functools.cache
def sentinels(*missing: str) -> dict[str, float]:
    """Those of `missing` that are numbers, such as -999, which a typed column can hold too."""
    found = {}
    for word in missing:
        with contextlib.suppress(ValueError):
            found[word] = float(word)
    return {word: value for word, value in found.items() if not np.isnan(value)}


def text(column: pa.Array, missing: Sequence[str]) -> pa.Array:
    """The column as text without surrounding spaces. Empty and `missing` values are null."""
    if isinstance(column, pa.ExtensionArray):
        column = _uuid_text(column.storage) if column.type == pa.uuid() else column.storage
    if pa.types.is_nested(column.type):
        remedy = "If it holds lists of ids, list it as categorical with a `pooling`."
        raise BadCell(int(_nulls(column).argmin()), f"is not a single value. {remedy}")
    if pa.types.is_boolean(column.type):
        column = pc.if_else(column, "True", "False")
    problem = "is not UTF-8 text. Save the file as UTF-8."
    if pa.types.is_temporal(column.type):
        problem = "can't be written as text. Store the column as text or as numbers."
    words = _cast(column, pa.large_string(), problem)
    if pa.types.is_timestamp(column.type):
        # The same instant must give the same text whichever unit a file stores it in.
        words = pc.replace_substring_regex(words, r"(\.\d*[1-9])0*|\.0+", r"\1")
        if column.type.tz:  # as pandas writes an offset
            words = pc.replace_substring(words, "Z", "+0000")
            words = pc.replace_substring_regex(words, r"(\d\d)$", r":\1")
    words = pc.ascii_trim_whitespace(words)
    absent = pc.is_in(words, pa.array(["", *missing], words.type))
    return pc.if_else(absent, None, words) if absent.true_count else words


def numbers(column: pa.Array, missing: Sequence[str]) -> np.ndarray:
    """The column in float64, with NaN for a missing value."""
    if is_number(column.type) or pa.types.is_boolean(column.type):
        parsed = pc.cast(column, pa.float64(), safe=False)
    else:
        parsed = _numbers_of_words(text(column, missing), missing)
    values = parsed.to_numpy(zero_copy_only=False)
    if marks := list(sentinels(*missing).values()):
        return np.where(np.isin(values, marks), np.nan, values)
    return values


def keys(column: pa.Array, missing: Sequence[str]) -> Keys:
    """The key of each id: an integer is itself, and any other text is its XXH64."""
    if pa.types.is_integer(column.type):
        values, absent = column.fill_null(0).to_numpy().astype(np.int64), _nulls(column)
    elif pa.types.is_floating(column.type):
        values, absent = _keys_of_floats(column)
    else:
        values, absent = _keys_of_words(text(column, missing))
    if marks := list(sentinels(*missing)):
        absent = absent | np.isin(values, keys(pa.array(marks), ()).values)
    return Keys(values, absent)


def key_lists(column: pa.Array, separator: str | None, missing: Sequence[str]) -> KeyLists:
    """The keys of a column of lists. Missing items are left out, so a missing list is empty."""
    if not is_list(column.type) and separator and not is_number(column.type):
        column = pc.split_pattern(text(column, missing), separator)
    if is_list(column.type):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        refuse(lengths > MAX_LIST_IDS, f"holds more than {MAX_LIST_IDS:,} ids. Shorten the list.")
        items, rows = pc.list_flatten(column), np.repeat(np.arange(len(column)), lengths)
    else:
        items, rows = column, np.arange(len(column))
    weights = np.ones(len(items), np.float32)
    if items.type == WEIGHTED_ID:
        items, weights = items.field("id"), items.field("weight").to_numpy()
    try:
        values, absent = keys(items, missing)
    except BadCell as bad:
        raise BadCell(int(rows[bad.row]) if len(rows) else 0, str(bad)) from None
    return KeyLists(values[~absent], weights[~absent], rows[~absent])


def _nulls(column: pa.Array) -> np.ndarray:
    return column.is_null().to_numpy(zero_copy_only=False)


def _numbers_of_words(words: pa.Array, missing: Sequence[str]) -> pa.Array:
    """Also reads booleans, as a typed column would have them, and `missing` in any letter case."""
    with contextlib.suppress(pa.ArrowInvalid):
        return pc.cast(words, pa.float64())
    words = text(pc.ascii_lower(words), [word.lower() for word in missing])
    for word, number in ("false", "0"), ("true", "1"):
        words = pc.if_else(pc.equal(words, word), number, words)
    remedy = (
        "Correct it (write 1234.5, with no decimal comma, thousands separator or unit), add it to "
        "features.missing, or list the column as categorical."
    )
    return _cast(words, pa.float64(), f"is not a number. {remedy}")


def _uuid_text(column: pa.Array) -> pa.Array:
    """16-byte values as a CSV has them: in hex, with dashes."""
    data = column.buffers()[1].slice(16 * column.offset, 16 * len(column))
    digits = np.frombuffer(data.hex().lower(), np.uint8).reshape(-1, 32)
    dashed = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1))
    return pa.array(dashed.view("S36").ravel(), mask=_nulls(column))


def _cast(column: pa.Array, kind: pa.DataType, problem: str) -> pa.Array:
    """Casts the column, or bisects it to name the first value that won't go."""
    try:
        return pc.cast(column, kind)
    except pa.ArrowNotImplementedError:
        raise BadCell(0, problem) from None
    except pa.ArrowInvalid:
        low, high = 0, len(column)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                pc.cast(column[low:middle], kind)
                low = middle
            except pa.ArrowInvalid:
                high = middle
        raise BadCell(low, problem) from None


def _keys_of_floats(column: pa.Array) -> Keys:
    values = column.to_numpy(zero_copy_only=False)
    refuse(
        np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1),
        "is too large for a float to hold as an exact id. Store the column as integers or text.",
    )
    absent = np.isnan(values)
    found = np.where(absent, 0, values).astype(np.int64)
    if (fractions := ~absent & (found != values)).any():
        found[fractions] = _keys_of_words(text(column.filter(fractions), ())).values
    return Keys(found, absent)


def _keys_of_words(words: pa.Array) -> Keys:
    _, offsets, data = words.buffers()
    bounds = np.frombuffer(offsets, np.int64)[words.offset :][: len(words) + 1]
    return Keys(_keys_of_text(read_only(data or b""), bounds), _nulls(words))


@compiled
def _keys_of_text(data: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    found = np.empty(len(bounds) - 1, np.int64)
    for i in range(len(found)):
        found[i] = key_of(data, bounds[i], bounds[i + 1])
    return found


@inlined
def key_of(data: np.ndarray, start: int, stop: int) -> uint64:
    """The key of the text in `data[start:stop]`."""
    # Finding the first letter of a hexadecimal id one byte at a time would mispredict branches.
    if stop - start < 8 or not word_at(data, start, 8) & _LETTERS:
        is_integer, value = integer(data, start, stop)
        if is_integer:
            return value
    return xxh64(data, start, stop)


@inlined
def integer(data: np.ndarray, start: int, stop: int) -> tuple[bool, uint64]:
    """Matches `(0|-?[1-9][0-9]*)(\\.0+)?` within [-2^63, 2^64), giving the value modulo 2^64."""
    negative = start < stop and data[start] == ord("-")
    first = at = start + 1 if negative else start
    value = uint64(0)
    while at < stop and ord("0") <= data[at] <= ord("9"):
        digit = uint64(data[at] - ord("0"))
        if at - first >= 19 and value > (uint64(0xFFFFFFFFFFFFFFFF) - digit) // uint64(10):
            return False, value
        value = value * uint64(10) + digit
        at += 1
    if at == first or (data[first] == ord("0") and (negative or at - first > 1)):
        return False, value
    if stop - at >= 2 and data[at] == ord("."):
        at += 1
        while at < stop and data[at] == ord("0"):
            at += 1
    if at < stop or (negative and value > uint64(1) << uint64(63)):
        return False, value
    return True, uint64(0) - value if negative else value
