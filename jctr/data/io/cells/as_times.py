"""A column as times: typed, ISO 8601, counted from the epoch, or written in a stated format."""

import contextlib
import dataclasses
import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jctr.data.io.cells.as_text import (
    NUMBER,
    cast,
    is_number,
    matching,
    nulls,
    refuse,
    respelt,
    text,
)
from jctr.data.io.cells.column import Column

EPOCH = "%s"
"""The format of a count since 1970."""
_CLOCK = r"\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
_OFFSET = r" ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)"
ISO = rf"\d{{4}}-\d\d-\d\d(?:[ T]{_CLOCK}(?:{_OFFSET})?)?|\d\d:\d\d:\d\d(?:\.\d+)?"
_WITH_OFFSET = rf".*[ T]{_CLOCK}{_OFFSET}"
_LOCAL, _UTC = pa.timestamp("us"), pa.timestamp("us", "UTC")
_YEARS = -2_208_988_800e6, 9_214_646_400e6
"""1900 to 2262. Warehouses write the years 1 and 9999 for "never", which counts as these."""
_FIRST_EPOCH = 1e8
"""A smaller number is more likely a date's digits, or no time at all."""
_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1, "ns": 1e-3}


def times(column: pa.Array, rule: Column) -> np.ndarray:
    """`rule.part` of each time, or else its microseconds from 1970 on the clock of `rule.zone`.

    A time that has no zone of its own is taken to be in that one. A missing one is NaN.
    """
    clock = _clock(column, rule).clip(*_YEARS)
    if rule.fill is not None:
        filled = dataclasses.replace(rule, fill=None, part=None)
        clock = np.where(np.isnan(clock), times(pa.array([rule.fill]), filled), clock)
    if rule.part is None:
        return clock
    if rule.part == "place":
        return np.floor(clock / 1e6)
    part = pc.day_of_week if rule.part == "weekday" else getattr(pc, rule.part)
    return part(_stamps(clock, _LOCAL)).cast(pa.float64()).to_numpy(zero_copy_only=False)


def _clock(column: pa.Array, rule: Column) -> np.ndarray:
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _of_stamps(column, rule.zone)
    form = None if rule.format == EPOCH else rule.format
    if is_number(column.type) and not form:
        counts = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return _of_counts(counts, rule)
    words = text(column, rule.missing)
    if form:
        clock = _of_format(words, form, rule.zone)
    else:
        for kind in _LOCAL, _UTC:
            with contextlib.suppress(pa.ArrowInvalid):
                return _of_stamps(words.cast(kind), rule.zone)
        clock = np.full(len(words), np.nan)
    if not (left := np.isnan(clock) & ~nulls(words)).any():
        return clock
    aware, iso = matching(words, _WITH_OFFSET), matching(words, ISO)
    for chosen, kind in (left & iso & aware, _UTC), (left & iso & ~aware, _LOCAL):
        tidy = _tidy(pc.if_else(chosen, words, None))
        clock[chosen] = _of_stamps(cast(tidy, kind, _problem(rule)), rule.zone)[chosen]
    # In a column of digits such as 2024013109, other digits are a mistake and not the epoch's.
    counted = left & matching(words, NUMBER) & (not (form or "").replace("%", "").isalpha())
    refuse(left & ~iso & ~counted, _problem(rule))
    counts = pc.if_else(counted, words, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(counted, _of_counts(counts, rule), clock)


def _tidy(words: pa.Array) -> pa.Array:
    """ISO 8601 as Arrow takes it. A time of day falls on the epoch's first."""
    for pattern, new in (
        (r"(\.\d{6})\d+", r"\1"),
        (r" ?UTC$", "Z"),
        (r" ([-+Z])", r"\1"),
        (r"^(\d\d:)", r"1970-01-01 \1"),
    ):
        words = pc.replace_substring_regex(words, pattern, new)
    return words


def _of_stamps(stamps: pa.Array, zone: str) -> np.ndarray:
    if pa.types.is_date(stamps.type):
        stamps = stamps.cast(pa.timestamp("s"))
    if stamps.type.tz and zone != "UTC":
        stamps = pc.local_timestamp(stamps.cast(pa.timestamp(stamps.type.unit, zone)))
    counts, scale = stamps.cast(pa.int64()), _MICROSECONDS[stamps.type.unit]
    if scale < 1:
        counts, scale = pc.divide(counts, 1000), 1
    return counts.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) * scale


def _of_counts(counts: np.ndarray, rule: Column) -> np.ndarray:
    """From 1973 on, a count's size says whether it is of seconds or of some thousandths."""
    counts = np.where(np.isin(counts, list(rule.sentinels.values())), np.nan, counts)
    refuse((counts < _FIRST_EPOCH) | (counts >= 1e20), _problem(rule))
    if rule.format != EPOCH:
        hours = counts // np.select([counts < 1e11, counts < 1e13], [1, 100], 10_000)
        month, day = hours // 10_000 % 100, hours // 100 % 100
        dated = (hours // 1e8 == 20) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
        problem = "may be a date's digits, or a count since 1970. Write it as 2024-01-31 09:30:00."
        refuse(dated & (hours % 100 < 24), problem)
    scale = np.select([counts < 1e11, counts < 1e14, counts < 1e17], [1e6, 1e3, 1], 1e-3)
    return _of_stamps(_stamps(np.round(counts * scale), _UTC), rule.zone)


def _of_format(words: pa.Array, form: str, zone: str) -> np.ndarray:
    """NaN where a value doesn't fit."""
    words = pc.replace_substring_regex(words, r"^(\d+)\.0+$", r"\1")
    clock = _of_stamps(pc.strptime(words, form, "us", error_is_null=True), zone)
    # Arrow reads no fractions of a second, and takes 30 February, and 24 for a whole year.
    days = pc.day(_stamps(clock, _LOCAL)).fill_null(0).to_numpy()
    late = matching(words, ".*(?:29|30|31).*") & (days <= 3)
    doubtful = late | (clock < _YEARS[0]) | (np.isnan(clock) & ~nulls(words))

    def as_iso(word: str) -> str:
        with contextlib.suppress(ValueError):
            return datetime.datetime.strptime(word, form).isoformat()
        return ""

    again = text(respelt(words.filter(doubtful), as_iso))
    clock[doubtful] = _of_stamps(again.cast(_UTC if "%z" in form else _LOCAL), zone)
    return clock


def _stamps(microseconds: np.ndarray, kind: pa.DataType) -> pa.Array:
    absent = np.isnan(microseconds)
    return pa.array(np.where(absent, 0, microseconds).astype(np.int64), kind, mask=absent)


def _problem(rule: Column) -> str:
    own = f"as {rule.format}, " if rule.format not in (None, EPOCH) else ""
    return (
        f"is not a time. Write it {own}as 2024-01-31 09:30:00, or in seconds since 1970; or train "
        "with the column's `format`, or with this value among its `missing`."
    )
