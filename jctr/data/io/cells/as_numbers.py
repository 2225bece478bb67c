"""A column as numbers."""

import contextlib
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jctr.data.io.cells.as_text import TRUTHS, cast, is_number, matching, respelt, text
from jctr.data.io.cells.as_times import times
from jctr.data.io.cells.column import Column

_DURATION = (
    r"(-?)(?:(-?\d+) days?,? \+?)?(\d+):(\d\d):(\d\d(?:\.\d+)?)"
    r"|(-?)p(?:(\d+)d)?t?(?:(\d+)h)?(?:(\d+)m)?(?:(\d+(?:\.\d+)?)s)?"
)
"""As a clock, Python or pandas shows one, or in ISO 8601."""
_NO_RULE = Column(type="number")


def numbers(column: pa.Array, rule: Column = _NO_RULE) -> np.ndarray:
    """The column in float64, with NaN for a missing value. A duration is its seconds."""
    if rule.type == "time":
        return times(column, rule)
    if pa.types.is_duration(column.type):
        column = pc.divide(column, pa.scalar(1, pa.duration("s")))
    if is_number(column.type) or pa.types.is_boolean(column.type):
        parsed = pc.cast(column, pa.float64(), safe=False)
    else:
        parsed = _of_words(text(column, rule.missing), rule)
    values = parsed.to_numpy(zero_copy_only=False)
    if rule.sentinels:
        marks = np.array(list(rule.sentinels.values()))
        with np.errstate(over="ignore"):
            narrow = marks[marks % 1 != 0].astype(np.float32)
        values = np.where(np.isin(values, [*marks, *narrow]), np.nan, values)
    if rule.fill is not None:
        values = np.where(np.isnan(values), numbers(pa.array([rule.fill])), values)
    return values


def _of_words(words: pa.Array, rule: Column) -> pa.Array:
    """Also reads booleans, as a typed column would have them, and `missing` in any letter case."""
    with contextlib.suppress(pa.ArrowInvalid):
        return pc.cast(words, pa.float64())
    words = text(pc.ascii_lower(words), [word.lower() for word in rule.missing])
    for word, number in TRUTHS.items():
        words = pc.if_else(pc.equal(words, word), number, words)
    if matching(words, _DURATION).any():
        words = respelt(words, _seconds)
    remedy = (
        "Write it without a unit, add it to features.missing, or list the column as categorical "
        "or under times."
    )
    return cast(words, pa.float64(), f"is not a number. {remedy}")


def _seconds(word: str) -> str:
    if not (found := re.fullmatch(_DURATION, word)) or not re.search(r"\d", word):
        return word
    sign, *parts = found.groups()[:5] if found[3] else found.groups()[5:]
    seconds = np.dot([float(part or 0) for part in parts], [86_400, 3600, 60, 1])
    return str(-seconds if sign else seconds)
