"""Recognises times, and the format that they are written in."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from jctr.data.features.config import Part, Time
from jctr.data.features.inference.sample import Words, named
from jctr.data.io import cells
from jctr.errors import Error, show

NEVER = "0", "-1", "NaT", "0000-00-00", "0000-00-00 00:00:00"
"""How logs write that there is no time."""
_TIME_NAME = r"time|date|stamp|epoch|(^|_)(ts|dt|ds|at|day|hour|month|created|updated)($|_)"
_DURATION_NAME = "watch|dwell|play|duration|elapsed|spent|wait"
_CLOCK, _COUNT = r"\d\d?:\d\d[:.\d]*", r"[1-9]\d{8,18}(?:\.\d+)?|[1-9]\.\d+[eE]\+?\d+"
_DAY = r"(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
_DIGITS = {
    rf"(?:19|20)\d\d{_DAY}": "%Y%m%d",
    rf"20\d\d{_DAY}[0-2]\d": "%Y%m%d%H",
    rf"20\d\d{_DAY}[0-2]\d[0-5]\d": "%Y%m%d%H%M",
    rf"20\d\d{_DAY}[0-2]\d[0-5]\d[0-5]\d": "%Y%m%d%H%M%S",
}
_SHORT_DIGITS = {rf"\d\d{_DAY}[0-2]\d": "%y%m%d%H", rf"\d\d{_DAY}": "%y%m%d"}
"""Too many other numbers look like these, so the column must be named like a time."""
_DATES = (
    *("%Y/%m/%d", "%Y-%m-%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y"),
)
_CLOCKS = "", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"
_WRITTEN = (
    *map("".join, itertools.product(_DATES, _CLOCKS)),
    "%d/%b/%Y:%H:%M:%S %z",
    "%Y-%m-%d-%H",
    "%H:%M",
)
_LIKE_WRITTEN = r"\w{1,4}[-/. ]\w{1,3}[-/., ]+\d{1,4}(?:[- :].*)?|\d\d?:\d\d"
_HOUR, _WHOLE_DAY = 3600e6, 86_400e6


def are_times(name: str, values: Words) -> bool:
    """Times of day are as likely to be durations, unless the column is named like a time."""
    values = values.without(NEVER)
    if values.are(_CLOCK):
        timed = named(name, _TIME_NAME) and not named(name, _DURATION_NAME)
        return timed and _read(values.words, _format(name, values)) is not None
    return values.are(cells.ISO) or any(_formats(name, values)) or _are_counts(name, values)


def _are_counts(name: str, values: Words) -> bool:
    """Large ids look the same, but they are spread thinly over years, and they recur."""
    if not values.are(_COUNT) or (clock := _read(values.words, cells.EPOCH)) is None:
        return False
    first, last = 1970 + np.array([clock.min(), clock.max()]) / (365.25 * _WHOLE_DAY)
    if named(name, _TIME_NAME):
        return last < 2040
    dense = 4 * len(clock) > min(values.counts.sum(), np.ptp(clock) / 1e6)
    recent = 2008 < first < last < min(first + 2, 2040) and np.ptp(clock) > _HOUR
    return recent and (dense or not (clock % 60e6).any())


def settled(time: Time, values: Words | None, missing: Sequence[str]) -> Time:
    """With its format and its parts."""
    values = (values or Words.none()).without([*missing, *time.missing, *NEVER])
    counted = cells.EPOCH if values.are(_COUNT) else None
    form = time.format or _format(time.source, values) or counted
    parts: tuple[Part, ...] = "hour", "weekday", "place"
    if values.are(_CLOCK):
        parts = parts[:1]
    elif len(values.words) and (clock := _read(values.words, form, time.zone)) is not None:
        parts = parts if (clock % _WHOLE_DAY).any() else parts[1:]
    return time.model_copy(update={"format": form, "parts": time.parts or parts})


def _format(name: str, values: Words) -> str | None:
    forms = iter(()) if values.are(cells.ISO) else _formats(name, values)
    first = next(forms, None)
    for other in (other for other in forms if other[:2] != "%y"):
        differing = values.words.filter(_read(values.words, first) != _read(values.words, other))
        if len(differing):
            raise Error(
                f"Column {name!r} holds {show(differing[0].as_py())}, and its values don't show "
                f"whether the day or the month comes first. List it under features.times with "
                f"`format: '{first}'` or `format: '{other}'`."
            )
    return first


def _formats(name: str, values: Words) -> Iterator[str]:
    """Those that fit every value."""
    digits = _DIGITS | (_SHORT_DIGITS if named(name, _TIME_NAME) else {})
    forms = [form for pattern, form in digits.items() if values.are(rf"{pattern}(?:\.0+)?")]
    for form in _WRITTEN if values.are(_LIKE_WRITTEN) else forms:
        # Arrow takes two digits for the year 24, where Python wants four.
        fits = "%Y" not in form or values.are(r".*\d{4}.*")
        if fits and all(_read(some, form) is not None for some in (values.words[:4], values.words)):
            yield form


def _read(words: pa.Array, form: str | None, zone: str = "UTC") -> np.ndarray | None:
    with contextlib.suppress(cells.BadCell):
        return cells.times(words, cells.Column(type="time", format=form, zone=zone))
    return None
