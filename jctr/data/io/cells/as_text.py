"""Any single value as text, which every other reading falls back on."""

import decimal
import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MIXED = pa.struct([("one", pa.large_binary()), ("many", pa.large_list(pa.large_binary()))])
"""A column of Python objects of which some are lists. Only those have `many`. A list of pairs is
written in `one` as JSON, and leaves `many` empty."""
WITH_DICTS = pa.json_(pa.large_string())
"""One of which some are dicts, as text. Those are written as JSON."""
NAME_A_FIELD = "is not a single value. Name one of its fields, as in `geo.city`."
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?"
TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


class BadCell(Exception):
    """A value that can't be read. The caller knows its file and column, and words the error."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


def refuse(bad: np.ndarray, problem: str) -> None:
    """Raises for the first row that `bad` marks."""
    if bad.any():
        raise BadCell(int(bad.argmax()), problem)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def nulls(column: pa.Array) -> np.ndarray:
    return column.is_null().to_numpy(zero_copy_only=False)


def decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def matching(words: pa.Array, pattern: str) -> np.ndarray:
    """Which are that pattern as a whole."""
    found = pc.match_substring_regex(words, f"^(?s:{pattern})$").fill_null(False)
    return found.to_numpy(zero_copy_only=False)


def text(column: pa.Array, missing: Sequence[str] = (), *, verbatim: bool = False) -> pa.Array:
    """The column in Unicode's composed form, trimmed. Empty and `missing` values are null."""
    if isinstance(column, pa.ExtensionArray):
        column = _uuid_text(column.storage) if column.type == pa.uuid() else column.storage
    if pa.types.is_nested(column.type):
        column = _single_values(column)
    if pa.types.is_boolean(column.type):
        column = pc.if_else(column, "True", "False")
    problem = "is not UTF-8 text. Save the file as UTF-8."
    if pa.types.is_temporal(column.type):
        problem = "can't be written as text. Store the column as text or as numbers."
    words = cast(column, pa.large_string(), problem)
    if pa.types.is_timestamp(column.type):
        # The same instant must give the same text whichever unit a file stores it in.
        words = pc.replace_substring_regex(words, r"(\.\d*[1-9])0*|\.0+", r"\1")
        if column.type.tz:  # as pandas writes an offset
            words = pc.replace_substring(words, "Z", "+0000")
            words = pc.replace_substring_regex(words, r"(\d\d)$", r":\1")
    words = pc.ascii_trim_whitespace(words)
    if pa.types.is_decimal(column.type) and not verbatim:
        words = respelt(words, plain_number)
    elif not (verbatim or bytes(words.buffers()[2] or b"").isascii()):
        words = respelt(words, _composed)
    absent = pc.is_in(words, pa.array(["", *missing], words.type))
    return pc.if_else(absent, None, words) if absent.true_count else words


def respelt(words: pa.Array, respell: Callable[[str], str]) -> pa.Array:
    """Calls Python once for each distinct word."""
    coded = words.dictionary_encode()
    return pa.array(map(respell, coded.dictionary.to_pylist()), words.type).take(coded.indices)


def _composed(word: str) -> str:
    return re.sub("[\u00a0\u202f]", " ", unicodedata.normalize("NFC", word)).strip()


def plain_number(word: str) -> str:
    """A number or a truth value in the one spelling that it has as an id. Other text stays."""
    word = re.sub(r"^(-?\d+),00?$", r"\1", word)  # a whole number under a decimal comma
    if not re.fullmatch(NUMBER, word, re.ASCII):
        return TRUTHS.get(word.lower(), word)
    if (exact := decimal.Decimal(word)) == exact.to_integral_value():
        return str(int(exact))
    # A float32 that has been widened is still the number that it was printed as.
    narrow = abs(value := float(exact)) < 2**24 and float(np.float32(value)) == value
    return str(pa.scalar(value, pa.float32() if narrow else pa.float64()).cast(pa.string()))


def cast(column: pa.Array, kind: pa.DataType, problem: str) -> pa.Array:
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


def _single_values(column: pa.Array) -> pa.Array:
    single, several = column.flatten() if column.type == MIXED else (pa.nulls(len(column)), column)
    no_list = "is not a single value. Give one, or train with lists in this column."
    refuse(~nulls(several), NAME_A_FIELD if pa.types.is_struct(several.type) else no_list)
    return single


def _uuid_text(column: pa.Array) -> pa.Array:
    """16-byte values as a CSV has them: in hex, with dashes."""
    data = column.buffers()[1].slice(16 * column.offset, 16 * len(column))
    digits = np.frombuffer(data.hex().lower(), np.uint8).reshape(-1, 32)
    dashed = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1))
    return pa.array(dashed.view("S36").ravel(), mask=nulls(column))
